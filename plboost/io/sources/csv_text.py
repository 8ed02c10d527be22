"""The text of CSV files as one plain local file, which is all that DuckDB is given."""

import codecs
import io
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from plboost.io.storage.files import open_file
from plboost.io.storage.locations import StorageOptions, is_remote, suffix

#: Where files are joined, this row stands in place of each later one's header.
NEXT_FILE = "plboost5c1e0a7d94b34f6e8d2next"

_CODECS = {".gz": "gzip", ".zst": "zstd"}
#: Reading this much takes about as long as opening a file does.
_SMALL_BYTES = 1 << 18
_WHOLE_ROW = re.compile(rb'(?:[^"\r\n]|"[^"\r\n]*")+\r?\n')


class CsvText:
    """One file, in place or as a copy: fetched, unpacked, with one kind of line end, less the lines to skip."""

    def __init__(self, location: str, skip_rows: int, options: StorageOptions) -> None:
        self.location, self.options, self._skip_rows = location, options, skip_rows
        self.needs_copy = is_remote(location) or suffix(location) in _CODECS or skip_rows > 0
        self._copy: TemporaryDirectory[str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_copy": None}

    def path(self) -> str:
        import pyarrow as pa

        if not self.needs_copy:
            return self.location
        if self._copy is None:
            copy = TemporaryDirectory(prefix="plboost-")
            with (
                open_file(self.location, self.options) as stored,
                pa.input_stream(stored, compression=_CODECS.get(suffix(self.location))) as unpacked,
                open(os.path.join(copy.name, "rows.csv"), "w", encoding="utf-8", newline="") as plain,
            ):
                text = io.TextIOWrapper(unpacked, encoding="utf-8")
                for _ in islice(text, self._skip_rows):  # DuckDB would heed a quote in them.
                    pass
                shutil.copyfileobj(text, plain)
            self._copy = copy
        return os.path.join(self._copy.name, "rows.csv")

    def content(self) -> bytes:
        return Path(self.path()).read_bytes().removeprefix(codecs.BOM_UTF8)

    @cached_property
    def first_line(self) -> bytes | None:
        """Of a small file, which can be joined to others that start with the same one."""
        found = os.path.getsize(self.path()) <= _SMALL_BYTES and _WHOLE_ROW.match(self.content())
        return found[0] if found else None


@contextmanager
def as_one_file(texts: Sequence[CsvText]) -> Iterator[str]:
    """Several texts must share their `first_line`."""
    if len(texts) == 1:
        yield texts[0].path()
        return
    header = texts[0].first_line or b""
    line_end = header[len(header.rstrip(b"\r\n")) :]
    with TemporaryDirectory(prefix="plboost-") as folder:
        with open(path := os.path.join(folder, "rows.csv"), "wb") as joined:
            for at, text in enumerate(texts):
                rows = text.content().removeprefix(header)
                joined.write(NEXT_FILE.encode() + line_end if at else header)
                joined.write(rows if not rows or rows.endswith(b"\n") else rows + line_end)
        yield path

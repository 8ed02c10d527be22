"""Partition values as folder names, `day=2025-03-10`, and what readers make of those."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import TypeAlias
from urllib.parse import quote, unquote

import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources.partitions import NULL_PARTITION, parse_folder_values

#: A partition's value for each partition column, as text.
Values: TypeAlias = tuple[str | None, ...]

#: The types that readers get back from folder names, under the names that a footer records.
KINDS: dict[str, pl.DataType] = {
    "text": pl.String(),
    "integer": pl.Int64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
    "instant": pl.Datetime("us", "UTC"),
}
_LONGEST_NAME = 255
_UNSAFE_IN_KEY = re.compile(r"""^\.|[\x00-\x1f"#%*/:<=>?\[\\\]{|}]""")
# Text that Polars, PyArrow, DuckDB or Spark takes for a number, a truth value, a date or a time.
_LOOKS_TYPED = re.compile(
    r"\s*([+-]?((\d[\d_]*[.,]?\d*|[.,]\d+)(e[+-]?\d+)?[df]?|0[xb][\da-f_]+|inf(inity)?|nan|epoch)|true|false"
    r"|[+-]?\d+[-/. ]\d\d?[-/. ]\d+([ T].*)?|\d\d?:\d\d?(:[\d.]+)?|\d{8}T\d.*)\s*",
    re.IGNORECASE,
)


def kind_of(dtype: pl.DataType) -> str | None:
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return "text"
    return "integer" if dtype.is_integer() else next((kind for kind in KINDS if KINDS[kind] == dtype), None)


def is_misread(texts: Iterable[str | None]) -> bool:
    """Whether a reader would give these values of a text column another type. One word prevents that."""
    found = False
    for text in filter(None, texts):
        if not _LOOKS_TYPED.fullmatch(text):
            return False
        found = True
    return found


def key_name(key: str) -> str:
    """Polars does not decode this part of a name, so as little as possible is escaped."""
    return _UNSAFE_IN_KEY.sub(lambda found: f"%{ord(found[0]):02X}", key)


def folder_name(key: str, value: str | None) -> str:
    name = f"{key_name(key)}={NULL_PARTITION if value is None else _escaped(value)}"
    if len(os.fsencode(name)) > _LONGEST_NAME or value == NULL_PARTITION:
        raise PlboostError(f"Column {key!r} holds {(value or '')[:40]!r}..., which cannot name a folder.")
    return name


def _escaped(text: str) -> str:
    """Only ASCII is escaped, because Spark decodes each %XX as a character of its own."""
    return re.sub(r"[\x00-\x7f]+", lambda ascii_run: quote(ascii_run[0], safe=""), text)


def keys_of(partition: PurePath) -> tuple[str, ...]:
    return tuple(unquote(name.partition("=")[0]) for name in partition.parts)


def value_of(name: str) -> str | None:
    text = name.partition("=")[2]
    return None if text == NULL_PARTITION else unquote(text)


def parsed(texts: Sequence[str | None], dtype: pl.DataType) -> pl.Series | None:
    """The values that these stand for, or None if one of them is not of this type."""
    cells = pl.Series(texts, dtype=pl.String)
    if kind_of(dtype) == "text":
        return cells
    values = parse_folder_values(cells, dtype)
    return values if values.null_count() == cells.null_count() else None

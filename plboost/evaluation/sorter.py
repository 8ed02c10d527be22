"""Sorting more rows than memory should hold."""

import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import polars as pl

from plboost.errors import PlboostError

RUN_ROWS, BLOCK_ROWS = 1 << 19, 1 << 12


class Sorter:
    """Takes rows in any order, and gives them back in sorted pieces that never part rows with equal keys.

    Beyond RUN_ROWS, sorted runs wait in a temporary file. `condense` may merge the equal rows of a sorted frame.
    Keys hold no null.
    """

    def __init__(self, *keys: str, condense: Callable[[pl.DataFrame], pl.DataFrame] | None = None) -> None:
        self._keys, self._condense = keys, condense
        self._held: list[pl.DataFrame] = []
        self._held_rows = 0
        self._file: IO[bytes] | None = None
        self._blocks: list[pl.DataFrame] = []  # each block's first keys, and where it lies in the file

    def add(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        self._held_rows += rows.height
        if self._held_rows > RUN_ROWS:
            self._set_aside()

    def pieces(self) -> Iterator[pl.DataFrame]:
        if self._file is None:
            yield self._sorted(self._held)
            return
        with self._file as file:
            if self._held_rows:
                self._set_aside()
            # Once every block that starts before some key is read, so is every row before that key.
            blocks = pl.concat(self._blocks).sort(self._keys, maintain_order=True)
            waiting: list[pl.DataFrame] = []
            rows, enough = 0, RUN_ROWS
            for index, (start, size) in enumerate(blocks.select("start", "size").iter_rows()):
                if rows >= enough:
                    ordered = self._sorted(waiting)
                    complete = ordered.select(self._is_before(blocks[index]).sum()).item()
                    if complete:
                        yield ordered[:complete]
                    waiting, rows = [ordered[complete:]], 0
                    enough = max(RUN_ROWS, waiting[0].height)
                file.seek(start)
                waiting.append(pl.read_ipc(file.read(size)))
                rows += waiting[-1].height
            yield self._sorted(waiting)

    def _sorted(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        rows = pl.concat(frames, rechunk=True).sort(self._keys, maintain_order=True)
        return rows if self._condense is None else self._condense(rows)

    def _set_aside(self) -> None:
        run, starts, sizes = self._sorted(self._held), [], []
        self._held, self._held_rows = [], 0
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for block in run.iter_slices(BLOCK_ROWS):
                starts.append(self._file.tell())
                sizes.append(self._file.write(block.write_ipc(None, compression="lz4").getbuffer()))
            self._file.flush()
        except OSError as error:
            raise PlboostError(
                f"Ordering these rows needs a temporary file: {error}. Set TMPDIR to a folder with room."
            ) from None
        firsts = run.select(self._keys).gather_every(BLOCK_ROWS)
        self._blocks.append(firsts.with_columns(start=pl.Series(starts), size=pl.Series(sizes)))

    def _is_before(self, first: pl.DataFrame) -> pl.Expr:
        is_before = pl.lit(False)
        for name in reversed(self._keys):
            key = pl.lit(first[name]).first()  # a Python value would lose its exact dtype
            is_before = (pl.col(name) < key) | ((pl.col(name) == key) & is_before)
        return is_before

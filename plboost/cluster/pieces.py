"""Cutting a source into pieces of consecutive rows, which workers read for themselves."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from plboost.cluster.workers import run_tasks
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.io.sources.base import Dataset, Framed, Query
from plboost.io.sources.csv import CsvFiles
from plboost.runtime.threads import even_ranges

# Steps of a query plan that may give other rows, or another order, each time that they run.
_UNREPEATABLE = re.compile(
    r"^\s*(?:\w+ )?(JOIN|AGGREGATE|UNIQUE|SORT|PIVOT)\b|\.(shuffle|sample|unique)\(|(maintain_order: false)",
    re.M,
)
_SPANS_PER_PIECE = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Slice(Framed):
    #: What it was cut from, if that can name a damaged file.
    whole: Dataset | None

    def blame(self, error: BaseException) -> PlboostError | None:
        return None if self.whole is None else self.whole.blame(error)


class Cutter:
    """Slices a source by row number, which Polars turns into the files and row groups to read."""

    def __init__(self, client: Any, source: Source) -> None:
        self._client, self._dataset = client, source.dataset
        self._frame, self._where, self._in_memory = source.frame, None, False
        #: Whether a slice can be read without reading the rows before it.
        self.can_seek = not isinstance(source.dataset, CsvFiles)
        with source.reading():
            if isinstance(source.dataset, Query):
                self._take_query(source)
            elif source.where is not None and self.can_seek:
                # A slice after the filter would read every row before it.
                filtered = frozenset(pl.sql_expr(source.where).meta.root_names())
                self._frame, self._where = source.dataset.read(source.dtypes, filtered), source.where

    def _take_query(self, source: Source) -> None:
        plan = source.frame.explain(optimized=False)
        if " SCAN " not in plan:
            self._frame, self._in_memory = source.frame.collect().lazy(), True
        elif step := _UNREPEATABLE.search(plan):
            raise PlboostError(
                f"Workers cannot share a query that has this step: {step[step.lastindex or 0]}. Each would see "
                "the rows in another order. Write it out with sink_parquet, and give the files."
            )
        else:
            self.can_seek = "FILTER" not in plan and "Csv SCAN" not in plan

    def _slice(self, start: int, stop: int | None, where: str | None) -> Source:
        dataset, frame = self._dataset, self._frame.slice(start, None if stop is None else stop - start)
        if self._in_memory:
            frame = frame.collect().lazy()  # or each piece would carry the whole frame
        whole = dataset if dataset.files else None
        return Source(_Slice(name=dataset.name, options=dataset.options, frame=frame, whole=whole), where)

    def count(
        self, pieces: Sequence[Source], narrow: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
    ) -> list[int]:
        """The rows of each piece that `narrow` keeps."""
        calls = [partial(_count, piece, narrow) for piece in pieces]
        if self._in_memory:
            return [call() for call in calls]
        return [rows for _, rows in sorted(run_tasks(self._client, calls))]

    def cut(self, pieces_for: Callable[[int], int]) -> list[Source]:
        """About `pieces_for(rows)` pieces of about equal size, in order. There is at least one."""
        (stored,) = self.count([self._slice(0, None, None)])
        if self._where is None:
            spans = even_ranges(stored, max(1, min(pieces_for(stored), stored)))
        else:
            spans = self._balanced_spans(stored, pieces_for)
        return [self._slice(*span, self._where) for span in spans]

    def _balanced_spans(self, stored: int, pieces_for: Callable[[int], int]) -> list[tuple[int, int]]:
        """A filter may keep rows of one corner only. Count them in ever finer spans, then join those up."""
        kept: dict[tuple[int, int], int] = {}
        spans = even_ranges(stored, pieces_for(0) * _SPANS_PER_PIECE)
        while spans:
            counts = self.count([self._slice(*span, self._where) for span in spans])
            kept |= {span: rows for span, rows in zip(spans, counts, strict=True) if rows}
            total = sum(kept.values())
            n_pieces = pieces_for(total)
            crowded = [
                span for span, rows in kept.items() if rows > max(1, 4 * total / n_pieces / _SPANS_PER_PIECE)
            ]
            spans = []
            for start, stop in crowded:
                del kept[start, stop]
                spans += [
                    (start + a, start + b) for a, b in even_ranges(stop - start, _SPANS_PER_PIECE) if a < b
                ]
        piece_of, before = {}, 0
        for span in sorted(kept):
            piece_of[span] = (2 * before + kept[span]) * n_pieces // (2 * total)
            before += kept[span]
        runs = [list(run) for _, run in groupby(piece_of, piece_of.get)]
        return [(run[0][0], run[-1][1]) for run in runs] or [(0, 0)]


def _count(piece: Source, narrow: Callable[[pl.LazyFrame], pl.LazyFrame]) -> int:
    with piece.reading():
        return int(narrow(piece.frame).select(pl.len()).collect().item())

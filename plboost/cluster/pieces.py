"""Cutting a source into pieces of consecutive rows, which workers read for themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from plboost.cluster.workers import run_tasks
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.io.sources.base import Dataset, Request
from plboost.io.sources.csv import CsvFiles
from plboost.io.sources.frames import Query
from plboost.io.sources.plans import scans_table
from plboost.runtime.threads import even_ranges

_SPANS_PER_PIECE = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Slice(Dataset):
    rows: Dataset
    request: Request
    start: int
    length: int | None
    declared: Sequence[pl.Expr]
    #: What it was cut from, if that can name a damaged file.
    whole: Dataset | None

    def read(self, request: Request) -> pl.LazyFrame:
        return self.rows.read(self.request).slice(self.start, self.length)

    def categories(self, rows: pl.LazyFrame) -> Sequence[pl.Expr]:
        return self.declared

    def blame(self, error: BaseException) -> PlboostError | None:
        return None if self.whole is None else self.whole.blame(error)


class Cutter:
    """Slices a source by row number, which Polars turns into the files and row groups to read."""

    def __init__(self, client: Any, source: Source) -> None:
        self._client, self._dataset, self._request = client, source.dataset, source.request
        self._rows = replace(source.unfiltered, frame=source.frame, declared=())
        self._where, self._in_memory = None, False
        #: Whether a slice can be read without reading the rows before it.
        self.can_seek = not isinstance(source.dataset, CsvFiles)
        with source.reading():
            if isinstance(source.dataset, Query):
                self._take_query(source, source.dataset)
            elif self.can_seek:
                # A slice after the filter would read every row before it.
                self._rows, self._where = source.unfiltered, source.where

    def _take_query(self, source: Source, query: Query) -> None:
        steps = list(query.plan.walk())
        if all(step.inputs or step.kind == "DataFrameScan" for step in steps):
            self._rows, self._in_memory = replace(self._rows, frame=source.frame.collect().lazy()), True
            return
        source.require_fixed_order(
            "Workers cannot share it: write it out with sink_parquet and give the files"
        )
        if scans_table(query.frame) and not any(step.format == "iceberg" for step in steps):
            raise PlboostError(
                "Workers cannot share a query over scan_delta, since each would list the table's files anew. "
                "Give the table itself, with pb.scan(table, where=...), or write the query out with sink_parquet."
            )
        seekable = ("Scan", "Select", "HStack", "SimpleProjection", "Union", "Slice")
        self.can_seek = source.where is None and all(
            step.kind in seekable and step.format != "csv" for step in steps
        )

    def _slice(self, start: int, stop: int | None, where: str | None) -> Source:
        dataset, length = self._dataset, None if stop is None else stop - start
        rows = self._rows if dataset.query_travels else dataset
        if self._in_memory:  # or each piece would carry the whole frame
            rows, start = replace(self._rows, frame=self._rows.frame.slice(start, length).collect().lazy()), 0
        piece = _Slice(
            name=dataset.name,
            options=dataset.options,
            rows=rows,
            request=self._request,
            start=start,
            length=length,
            declared=self._rows.declared,
            whole=dataset if dataset.files else None,
        )
        return Source(piece, where)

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

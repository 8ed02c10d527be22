"""Counting a column's values in the cells of its training profile, and comparing the two."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.ordered import Domain, store
from plboost.data.profile import MISSING, OTHER, UNSEEN, Summary
from plboost.data.schema import Feature, count_missing
from plboost.runtime.arrays import Array, Bytes, Floats, Ints

Role = Literal["feature", "offset", "exposure", "prediction"]

#: Stands for any smaller share in a population stability index, which is infinite for an empty cell.
_LEAST_SHARE = 1e-4
_KERNEL_PAYS_FROM_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Gauge:
    """Tells only missing values from the others. Without a `summary` there is nothing to compare them with."""

    feature: Feature
    role: Role
    summary: Summary | None

    @property
    def size(self) -> int:
        """The number of cells."""
        return 2

    def cells(self, values: pl.Series) -> Bytes:
        """The cell of each value."""
        return (
            (values.fill_nan(None) if values.dtype.is_float() else values).is_not_null().to_numpy().view("u1")
        )

    def count(self, values: pl.Series) -> Ints:
        return np.array([missing := count_missing(values), len(values) - missing])

    def unseen(self, counts: Ints) -> Floats:
        """From [group, cell], as are the next two. NaN where that cannot be known."""
        return np.zeros(len(counts))

    def out_of_range(self, counts: Ints) -> Floats:
        return np.full(len(counts), np.nan)

    def psi(self, counts: Ints) -> Floats:
        if self.summary is None:
            return np.full(len(counts), np.nan)
        with np.errstate(invalid="ignore"):
            now, then = (
                np.maximum(each / each.sum(axis=-1, keepdims=True), _LEAST_SHARE)
                for each in (counts, np.array(self.summary["counts"]))
            )
        psi: Floats = ((now - then) * np.log(now / then)).sum(axis=1)
        return psi


@dataclass(frozen=True, eq=False)
class OrderedGauge(Gauge):
    bins: OrderedBins
    _edges: dict[Domain, Array] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return self.bins.count + 1

    def cells(self, values: pl.Series) -> Bytes:
        cells = np.empty(len(values), np.uint8)
        self.bins.binner(self.feature.conform(values))(0, cells)
        return cells

    def count(self, values: pl.Series) -> Ints:
        if len(values) < _KERNEL_PAYS_FROM_ROWS:
            return np.bincount(self.cells(values), minlength=self.size)
        from plboost.evaluation.counting import count_up_to

        values = self.feature.conform(values)
        domain, stored, _ = store(values.drop_nulls() if values.has_nulls() else values)
        if (edges := self._edges.get(domain)) is None:
            greatest = np.iinfo(np.int64).max if domain.storage is np.int64 else np.inf
            edges = self._edges[domain] = np.append(domain.floor(self.bins.edges), domain.storage(greatest))
        counts = np.zeros(self.size, np.int64)
        count_up_to(stored, edges, counts[-len(edges) :])
        missing = len(values) - counts[-1]
        counts[1:] -= counts[:-1].copy()
        counts[MISSING] = missing
        return counts

    def out_of_range(self, counts: Ints) -> Floats:
        return (counts[:, 1] + counts[:, -1]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TextGauge(Gauge):
    #: Every name that the model holds, and those of them that have a cell each.
    known: CategoryBins
    names: Sequence[str]

    @property
    def size(self) -> int:
        return OTHER + 1 + len(self.names)

    @cached_property
    def _cell_of_position(self) -> Bytes:
        known = len(self.known.categories)
        table = np.full(known + 1, OTHER, np.uint8)
        named = self.known.of(pl.Series(self.names, dtype=pl.String), np.arange(known + 1))
        table[named] = range(OTHER + 1, self.size)
        table[known] = UNSEEN if known else OTHER
        return table

    def cells(self, values: pl.Series) -> Bytes:
        values = self.feature.conform(values)
        cells: Bytes = self.known.of(values, self._cell_of_position)
        return cells * super().cells(values) if values.has_nulls() else cells

    def count(self, values: pl.Series) -> Ints:
        from plboost.evaluation.counting import count_cells

        table, missing = self._cell_of_position, count_missing(values)
        cells, tallies = (
            self.known.of(self.feature.conform(values), table),
            np.zeros((4, self.size), np.int64),
        )
        count_cells(cells, tallies)
        counts: Ints = tallies.sum(axis=0)
        counts[table[-1]] -= missing
        counts[MISSING] = missing
        return counts

    def unseen(self, counts: Ints) -> Floats:
        return counts[:, UNSEEN].astype(np.float64) if self.known.categories else np.full(len(counts), np.nan)


def figures(gauges: Sequence[Gauge], counts: Sequence[Ints]) -> pl.DataFrame:
    """A row for each group and gauge, in that order, from each gauge's counts by [group, cell]."""
    pairs, groups = list(zip(gauges, counts, strict=True)), len(counts[0])

    def gathered(each_gauges: list[Array]) -> Array:
        return np.stack(each_gauges, axis=1).ravel()

    rows = counts[0].sum(axis=1).repeat(len(gauges))
    counted = {
        "missing": gathered([each[:, MISSING] for each in counts]),
        "unseen": gathered([gauge.unseen(each) for gauge, each in pairs]),
        "out_of_range": gathered([gauge.out_of_range(each) for gauge, each in pairs]),
    }
    shares = {f"{name}_share": count / np.where(rows, rows, np.nan) for name, count in counted.items()}
    shares["psi"] = gathered([gauge.psi(each) for gauge, each in pairs])
    return pl.DataFrame(
        [
            pl.Series("feature", [gauge.feature.name for gauge in gauges] * groups, pl.String),
            pl.Series("role", [gauge.role for gauge in gauges] * groups, pl.String),
            pl.Series("rows", rows),
            *(pl.Series(name, count, nan_to_null=True).cast(pl.Int64) for name, count in counted.items()),
            *(pl.Series(name, share, nan_to_null=True) for name, share in shares.items()),
        ]
    )

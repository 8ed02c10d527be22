"""A table that is streamed: to survey it, and then into one-byte bins."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import polars as pl

from plboost.data.batches import batches
from plboost.data.binning import binners, write_bins
from plboost.data.category_groups import out_of_fold_bins
from plboost.data.choose_bins import Binned
from plboost.data.derived import Derived, derived_expressions
from plboost.data.roles import Roles
from plboost.data.schema import Feature
from plboost.data.survey import Batch
from plboost.data.trend import Trend, time_as_float
from plboost.data.units import Units, sampling_keys
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.hashing import KEY_RANGE, random_stream, row_keys
from plboost.scoring.scorer import Scorer
from plboost.training.growth.bundles import bundle
from plboost.training.holdouts import Selection
from plboost.training.options import MAX_ROWS_PER_MACHINE, Settings
from plboost.training.rows.classes import ClassShard
from plboost.training.rows.shard import LocalShard, Rows, Shard
from plboost.trees.booster import Booster

_Result = TypeVar("_Result")

_LEAST_WEIGHT = 1e-150  # so that no weight, nor its square, rounds to zero
_KEPT_BYTES = 32 << 20  # a table this small is read only once


@dataclass(frozen=True, eq=False)
class Reading:
    """What a pass makes of the stored columns: classes as codes, and derived features beside them."""

    roles: Roles
    derived: tuple[Derived, ...] = ()

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        schema = rows.schema
        if others := [each for each in self.roles.features if not each.accepts(schema[each.name])]:
            rows = rows.with_columns(each.conform(rows[each.name]).alias(each.name) for each in others)
        if not self.derived and self.roles.classes is None:
            return rows
        made = derived_expressions(self.roles.features, self.derived)
        query = self.roles.with_codes(rows.lazy()).with_columns(
            each.alias(name) for name, each in made.items()
        )
        return query.collect(engine="in-memory")


@dataclass(frozen=True, eq=False)
class Loading:
    """All that turns a table into arrays."""

    reading: Reading
    usable: tuple[Binned, ...]
    units: Units
    earlier: Booster | None  # the model being continued
    weighted: bool  # equal weights are no weights
    by_query: bool


class Cut(NamedTuple):
    """Which part of a loaded table a shard is."""

    outputs: range
    settings: Settings
    selection: Selection | None = None
    n_features: int | None = None  # the first of the usable ones
    trend: Trend | None = None


class Table(Protocol):
    """Training or validation rows, on one machine or on a cluster."""

    def scan(self, reading: Reading, visit: Callable[[Iterator[Batch]], _Result]) -> list[_Result]:
        """What `visit` makes of each piece's rows."""

    @property
    def known_rows(self) -> int | None:
        """The rows of all the pieces, where there are several."""

    def load(self, loading: Loading) -> float:
        """After a scan: bin the rows, and score them with any earlier model. Returns their summed weight."""

    def scale_weights(self, divisor: float) -> None: ...

    def digest(self) -> int:
        """A 64-bit checksum of the loaded rows. Those of a table's pieces add up to the table's."""

    def shard(self, cut: Cut) -> Shard: ...


class LocalTable:
    known_rows = None

    def __init__(
        self, source: Source, roles: Roles, first_row: int = 0, share: tuple[int, int] | None = None
    ) -> None:
        """`first_row` is its first row's number. With `share` (i, n) it has the i-th of n shares of the groups."""
        self._source, self._frame, self._group = source, roles.read(source.frame), roles.group
        self._first_row, self._share = first_row, share
        self._kept: list[Batch] | None = None
        self.rows: int | None = None

    def _stream(self) -> Iterator[Batch]:
        end = self._first_row
        with self._source.reading():
            for rows in batches(self._frame):
                numbers = np.arange(end, end := end + rows.height)
                if self._share is not None and self._group is not None:
                    keys = Units(0, ((self._group, None),)).keys(rows, numbers)
                    is_own = (keys * self._share[1]).astype(np.intp) == self._share[0]
                    rows, numbers = rows.filter(pl.Series(is_own)), numbers[is_own]
                yield Batch(rows, numbers)
            if end == self._first_row:
                yield Batch(self._frame.collect_schema().to_frame(), np.arange(0))

    def _batches(self, reading: Reading) -> Iterator[Batch]:
        # Passes are matched by row number, so a query that may reorder its rows is run only once.
        room = _KEPT_BYTES if self._source.has_fixed_order else np.inf
        kept, count = list[Batch](), 0
        for batch in self._stream() if self._kept is None else self._kept:
            room, count = room - batch.rows.estimated_size(), count + len(batch.numbers)
            kept = [*kept, batch] if room >= 0 else []
            if count > MAX_ROWS_PER_MACHINE:
                raise PlboostError(
                    f"One machine trains on at most {MAX_ROWS_PER_MACHINE:,} rows. Use `client`."
                )
            if self.rows is not None and count > self.rows:
                break
            with self._source.reading():
                rows = reading(batch.rows)
            yield Batch(rows, batch.numbers)
        if self.rows not in (None, count):
            raise PlboostError(
                "The data gave different rows when read twice. Collect it, or write it to a file."
            )
        self.rows, self._kept = count, kept or None

    def scan(self, reading: Reading, visit: Callable[[Iterator[Batch]], _Result]) -> list[_Result]:
        return [visit(self._batches(reading))]

    def load(self, loading: Loading) -> float:
        assert self.rows is not None
        roles, earlier, units, count = loading.reading.roles, loading.earlier, loading.units, self.rows
        scorer = None if earlier is None else Scorer(earlier)
        wanted = {
            "target": True,
            "weight": loading.weighted,
            "unit": units.columns,
            "time": roles.time is not None,
        }
        wanted["offset"] = (roles.offset, roles.exposure) != (None, None)
        self._columns = columns = {name: np.empty(count) for name, is_wanted in wanted.items() if is_wanted}
        self._bins, self._raw = np.empty((0, 0), np.uint8), None  # those of an earlier load go first
        self._bins, self._keys = np.empty((len(loading.usable), count), np.uint8), np.empty(count, np.uint32)
        self._raw = None if earlier is None else np.empty((len(earlier.starts), count))
        self._by_query, end = loading.by_query, 0
        for rows, numbers in self._batches(loading.reading):
            span = slice(end, end := end + rows.height)
            self._keys[span] = sampling_keys(units.seed, numbers)
            if units.columns:
                columns["unit"][span] = units.keys(rows, numbers)
            plain = [(each.feature, each.bins) for each in loading.usable if each.out_of_fold is None]
            outs = [
                out[span]
                for each, out in zip(loading.usable, self._bins, strict=True)
                if each.out_of_fold is None
            ]
            write_bins(binners(plain, rows), outs)
            for each, out in zip(loading.usable, self._bins, strict=True):
                if each.out_of_fold is not None:
                    out[span] = out_of_fold_bins(
                        each, each.feature.conform(rows[each.feature.name]), self._units(span)
                    )
            columns["target"][span] = _floats(rows[roles.target])
            if roles.weight is not None and loading.weighted:
                columns["weight"][span] = _floats(rows[roles.weight])
            if roles.time is not None:
                time = Feature.of(roles.time, rows.schema[roles.time])
                columns["time"][span] = rows.select(time_as_float(time)).to_series().to_numpy()
            if "offset" in columns:
                columns["offset"][span] = _offsets(rows, roles)
            if self._raw is not None and scorer is not None:
                self._raw[:, span] = scorer.before_trend(rows)
        self._bundles = bundle(
            self._bins, np.array([each.bins.count + 1 for each in loading.usable], np.int64)
        )
        self._weight = columns.get("weight")
        return float(count if self._weight is None else self._weight.sum())

    def _units(self, rows: slice) -> Floats:
        return self._columns["unit"][rows] if "unit" in self._columns else self._keys[rows] / KEY_RANGE

    def scale_weights(self, divisor: float) -> None:
        if self._weight is not None:
            self._weight = np.maximum(self._columns["weight"] / divisor, _LEAST_WEIGHT)

    def digest(self) -> int:
        keys = row_keys(random_stream(6), self._keys.astype(np.int64)).astype(np.uint64) * 2 + 1
        floats = [*self._columns.values(), *([] if self._raw is None else self._raw)]
        words = (bits ^ (bits >> 32) for bits in (values.view(np.uint64) for values in floats))
        homes = zip(self._bundles.bin_of, self._bundles.column_of, strict=True)
        bins = (bin_of.take(self._bins[column]) for bin_of, column in homes)
        sums = (int((keys * values).sum()) for values in chain(bins, words))
        return sum((2 * position + 1) * total for position, total in enumerate(sums)) % 2**64

    def shard(self, cut: Cut) -> LocalShard:
        columns, keys, query = self._columns, self._keys, None
        chosen: Array | slice = slice(None)
        if cut.selection is not None:
            chosen = np.flatnonzero(cut.selection.holds(self._units(slice(None)), columns.get("time")))
        if self._by_query:
            chosen = np.arange(len(keys))[chosen][columns["unit"][chosen].argsort(stable=True)]
            query = columns["unit"][chosen]
            keys = (
                (columns["unit"] * 2.0**53).astype(np.uint64).astype(np.uint32)
            )  # a sample has whole queries
        bundles = self._bundles.first(cut.n_features)
        codes = self._bins[: len(bundles.sizes)]
        codes = codes if isinstance(chosen, slice) else codes.take(chosen, axis=1)
        target, scale = columns["target"][chosen], None
        raw = np.zeros((len(cut.outputs), len(target)))
        offset = columns["offset"][chosen] if "offset" in columns else None
        if self._raw is not None:
            raw += self._raw[cut.outputs.start : cut.outputs.stop, chosen]
        elif offset is not None:
            raw += offset
        if cut.trend is not None:
            level = cut.trend.level_of(pl.lit(pl.Series(columns["time"][chosen])))
            if cut.trend.multiplies:
                target = target / (scale := pl.select(level.exp()).to_series().to_numpy())
            else:
                raw += pl.select(level).to_series().to_numpy()
        weight = None if self._weight is None else self._weight[chosen]
        rows = Rows(codes, bundles, target, raw, weight, query, offset, keys[chosen], scale)
        return (LocalShard if len(raw) == 1 else ClassShard)(rows, cut.settings)


def _floats(values: pl.Series) -> Floats:
    return values.cast(pl.Float64).to_numpy()


def _offsets(rows: pl.DataFrame, roles: Roles) -> Floats | float:
    offset = 0.0 if roles.offset is None else _floats(rows[roles.offset])
    return offset + (
        0.0 if roles.exposure is None else _floats(rows[roles.exposure].alias("").cast(pl.Float64).log())
    )

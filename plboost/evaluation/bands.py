"""Actual against predicted, in bands of a column or of the disagreement with another prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import (
    count_missing,
    feature_type,
    refuse_not_finite,
    require_columns,
    require_numbers,
    unnamed,
)
from plboost.errors import PlboostError, require_whole
from plboost.evaluation.evaluate import kind_of
from plboost.evaluation.judged import Judged
from plboost.evaluation.labelled import Labelled, floats, judged, labelled_batches, open_labelled
from plboost.evaluation.sorter import Sorter
from plboost.evaluation.tables import class_code, require_kind
from plboost.io.storage.locations import StorageOptions
from plboost.losses.links import IDENTITY
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer

_MAX_BINS = 1000
_OTHER, _MISSING = "(other)", "(missing)"
_SUMS = pl.exclude("key", "band", "low", "high").sum()


def actual_vs_predicted(
    scorer: Scorer,
    record: Record,
    data: Any,
    column: str,
    *,
    bins: int = 20,
    label: Any = None,
    storage_options: StorageOptions = None,
) -> pl.DataFrame:
    """For each `band` of a column, from `low` to `high`: its `rows` and `exposure`, and the rates in it.

    Numbers and times are cut into bands of equal exposure. Categories with the most exposure get a band each.
    """
    source, schema = _opened(scorer, record, data, column, storage_options)
    require_columns([column], schema, "`by`")
    if schema[column].is_nested():
        raise PlboostError(
            f"Column {column!r} has dtype {schema[column]}, which has no bands. Unpack a part of it."
        )
    is_named = feature_type(column, schema[column]) in ("category", "boolean")
    bands = _Bands(bins)
    for values, rows in _compared(scorer, record, source, column, label):
        bands.add(values.fill_nan(None) if values.dtype.is_float() else values, rows)
    table = bands.commonest() if is_named else bands.equal()
    ranges = table.drop_nulls("low").select("low", "high")
    names = _range_names(ranges["low"], ranges["high"])
    for rest in [_OTHER] * (table.height - len(names)) + [_MISSING] * len(bands.missing):
        while rest in names:
            rest = f"({rest})"
        names.append(rest)
    table = pl.concat([table, *bands.missing], how="diagonal")
    return _rates(table.insert_column(0, pl.Series("band", names)))


def double_lift(
    scorer: Scorer,
    record: Record,
    data: Any,
    other: str,
    *,
    bins: int = 10,
    label: Any = None,
    storage_options: StorageOptions = None,
) -> pl.DataFrame:
    """Bands of equal exposure by the prediction over that in the column `other`, with the rates of both.

    Where predictions may be negative, as with the identity link, the bands are by their difference.
    """
    source, schema = _opened(scorer, record, data, other, storage_options)
    require_numbers(other, schema, "`other`")
    bands, faults, negative = _Bands(bins), 0, 0
    for values, rows in _compared(scorer, record, source, other, label):
        theirs = floats(values)
        faults += int(np.count_nonzero(~np.isfinite(theirs)))
        with np.errstate(all="ignore"):
            if rows.outputs.link == IDENTITY and kind_of(scorer.booster.outputs, record) != "classes":
                gap = rows.prediction - theirs
            else:
                negative += int(np.count_nonzero(theirs < 0))
                # In single precision, rows with the same two rates tie whatever their exposure.
                gap = np.where(rows.prediction == theirs, 1, rows.prediction / theirs).astype(np.float32)
        bands.add(pl.Series(gap, dtype=pl.Float64), rows, other=theirs)
    refuse_not_finite(other, "`other`", faults)
    if negative:
        raise PlboostError(
            f"The `other` column {other!r} is negative in {negative:,} of the rows. "
            "Give predictions on the target's scale, not raw outputs."
        )
    return _rates(bands.equal().with_row_index("band", 1).cast({"band": pl.Int64}))


def _opened(
    scorer: Scorer, record: Record, data: Any, column: object, storage_options: StorageOptions
) -> tuple[Labelled, pl.Schema]:
    require_kind(scorer, record, "Comparing means", "amounts", "classes", "numbers")
    if not isinstance(column, str):
        raise PlboostError(f"Give the name of a column, not {type(column).__name__}.")
    opened = open_labelled(scorer, record, data, storage_options, column)
    return opened, opened.frame.collect_schema()


def _compared(
    scorer: Scorer, record: Record, source: Labelled, column: str, label: Any
) -> Iterator[tuple[pl.Series, Judged]]:
    outputs = scorer.booster.outputs
    code, has_classes = class_code(outputs, label), kind_of(outputs, record) == "classes"
    for batch in labelled_batches(scorer, record, source, keep=[column]):
        rows = judged(scorer, record, batch)
        yield unnamed(batch[column]), rows.of_class(code) if has_classes else rows


class _Bands:
    """Sums for each value of a key, however many there are, and then for bands of values."""

    def __init__(self, bins: int) -> None:
        self._bins = require_whole("bins", bins, 1, _MAX_BINS)
        self._sorter, self._exposure = Sorter("key", condense=_merged), 0.0
        #: The sums of the rows that have no key, if there are any.
        self.missing: list[pl.DataFrame] = []

    def add(self, key: pl.Series, rows: Judged, **more: Floats) -> None:
        terms = {"exposure": rows.exposure, "actual": rows.y, "predicted": rows.prediction} | more
        sums = {name: values * rows.weight for name, values in terms.items()}
        table = pl.DataFrame({"key": key, "rows": np.ones(len(key), np.int64)} | sums)
        if count_missing(key):
            absent = table.filter(pl.col("key").is_null()).drop("key")
            self.missing = [pl.concat([*self.missing, absent]).select(_SUMS)]
        self._sorter.add(present := table.drop_nulls("key"))
        self._exposure += present["exposure"].to_numpy().sum()

    def equal(self) -> pl.DataFrame:
        """Bands of nearly equal exposure that never part equal keys. A few keys get a band each."""
        banded, first, before = [], [], 0.0
        for piece in self._sorter.pieces():
            exposure = piece["exposure"].to_numpy()
            middle = before + exposure.cumsum() - exposure / 2
            band = pl.Series((middle / self._exposure * self._bins).astype(np.int64).clip(0, self._bins - 1))
            first.append(_ranges(piece.head(self._bins + 1)))
            banded.append(_joined(_ranges(piece).with_columns(band=band)))
            before += exposure.sum()
        keys = pl.concat(first)
        return keys if keys.height <= self._bins else _joined(pl.concat(banded)).drop("band")

    def commonest(self) -> pl.DataFrame:
        """The keys with the most exposure, in their own order, and then one band for all the others."""
        kept: list[pl.DataFrame] = []
        others: list[pl.DataFrame] = []
        for piece in self._sorter.pieces():
            ranked = pl.concat([*kept, piece]).sort("exposure", descending=True, maintain_order=True)
            kept = [ranked[: self._bins]]
            if ranked.height > self._bins:
                others = [pl.concat([*others, ranked[self._bins :].drop("key")]).select(_SUMS)]
        return pl.concat([_ranges(kept[0].sort("key")), *others], how="diagonal")


def _merged(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("key", maintain_order=True).agg(_SUMS)


def _ranges(keys: pl.DataFrame) -> pl.DataFrame:
    return keys.select(pl.col("key").alias("low"), pl.col("key").alias("high"), pl.exclude("key"))


def _joined(ranges: pl.DataFrame) -> pl.DataFrame:
    return ranges.group_by("band", maintain_order=True).agg(
        pl.col("low").first(), pl.col("high").last(), _SUMS
    )


def _rates(table: pl.DataFrame) -> pl.DataFrame:
    totals = [name for name in ("actual", "predicted", "other") if name in table.columns]
    return table.with_columns(pl.col(totals) / pl.col("exposure"))


def _range_names(low: pl.Series, high: pl.Series) -> list[str]:
    """With as few digits as tell the bands apart."""
    for digits in range(3, 18):
        rounded = (ends.round_sig_figs(digits) if ends.dtype.is_float() else ends for ends in (low, high))
        starts, ends = ([_text(value) for value in values] for values in rounded)
        names = [
            start if start == end else f"{start} to {end}" for start, end in zip(starts, ends, strict=True)
        ]
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({place})" for place, name in enumerate(names, 1)]


def _text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)

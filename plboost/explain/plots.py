"""`Model.plot`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.data.schema import column
from plboost.errors import PlboostError, require_whole
from plboost.evaluation.evaluate import kind_of
from plboost.explain.charts.contributions import beeswarm_chart, waterfall_chart
from plboost.explain.charts.dependence import one_feature_chart, two_feature_chart
from plboost.explain.charts.style import MAX_MARKS, Chart, few_series
from plboost.explain.charts.style import label as text
from plboost.explain.charts.training import history_chart, importance_chart
from plboost.explain.charts.tree import tree_chart
from plboost.explain.contributions import Explainer
from plboost.explain.dependence import AVERAGED_ROWS, Grid, partial_dependence
from plboost.explain.importance import PERMUTED_ROWS, REPEATS, importance
from plboost.explain.measures import Measures
from plboost.explain.nodes import node_table
from plboost.explain.outputs import Field, field_labels, fields_of
from plboost.explain.plots_of_fit import CLASSES_DRAWN, PlotsOfFit
from plboost.explain.rows import Sample, row_at, rows_at_once
from plboost.explain.words import CALENDAR_NAMES
from plboost.io.storage.locations import StorageOptions
from plboost.losses.links import SOFTMAX
from plboost.losses.outputs import Classes
from plboost.trees.booster import Booster

SWARM_ROWS = 2000


class Plots(PlotsOfFit):
    """Altair charts of one model. All but `waterfall` hold summaries, never the rows.

    `data` is anything that `pb.fit` takes, read with `storage_options`. A chart that has `max_rows` reads at most
    that many, drawn at random with `seed`, and one that has `min_rows` leaves out smaller groups. `quantile` picks
    one of a quantile set, by default that nearest the median, and `label` picks a class.
    """

    def history(self) -> Chart:
        """The training and validation loss after each round, any metric, and Huber's adaptive delta."""
        return history_chart(self._booster, self._record)

    def importance(
        self,
        data: Any = None,
        *,
        top: int = 20,
        repeats: int = REPEATS,
        max_rows: int | None = PERMUTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """The `top` features by gain or, given data, by permutation."""
        top, sample = require_whole("top", top, 1, MAX_MARKS), Sample(max_rows, seed, storage_options)
        table = importance(self._scorer, self._record, data, repeats, sample)
        return importance_chart(table, top, kind_of(self._outputs, self._record))

    def partial_dependence(
        self,
        data: Any,
        features: str | Sequence[str],
        *,
        grid: Grid = None,
        quantile: float | None = None,
        label: Any = None,
        max_rows: int | None = AVERAGED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """`Model.partial_dependence`, drawn. One feature shows every quantile or class, unless one is picked."""
        field, sample = Field.asked(self._outputs, quantile, label), Sample(max_rows, seed, storage_options)
        table = partial_dependence(self._scorer, self._record, data, features, grid, sample)
        return effect_chart(table, field, self._measures)

    def waterfall(
        self,
        data: Any,
        row: int = 0,
        *,
        top: int = 10,
        quantile: float | None = None,
        label: Any = None,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """The `top` contributions for one `row`, counted from 0; by default to its likeliest class."""
        top, values = require_whole("top", top, 1, 100), row_at(self._scorer, data, row, storage_options)
        field = self._field_for(values, quantile, label)
        contributions = Explainer(self._scorer).of_field(values, field)
        if not np.isfinite(contributions.row(0)).all():
            raise PlboostError(
                f"Row {row} has no exposure, so its prediction is 0 whatever its features are."
            )
        prediction = fields_of(self._scorer.predict(values)).item(0, field.place)
        return waterfall_chart(values, contributions, prediction, field, self._measures, top)

    def beeswarm(
        self,
        data: Any,
        *,
        top: int = 12,
        quantile: float | None = None,
        label: Any = None,
        max_rows: int | None = SWARM_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """The spread of the `top` features' contributions; by default to the class that is predicted most."""
        top = require_whole("top", top, 1, 100)
        rows = Sample(max_rows, seed, storage_options).unlabelled(self._scorer, data)
        field = self._field_for(rows, quantile, label)
        contributions = Explainer(self._scorer).of_field(rows, field)
        return beeswarm_chart(rows, contributions, self._booster.features, field, self._record.target, top)

    def tree(
        self, index: int = 0, *, quantile: float | None = None, label: Any = None, max_depth: int = 4
    ) -> Chart:
        """The tree with this number in `Model.trees`, down to `max_depth`."""
        field = Field.asked(self._outputs, quantile, label) or Field.usual(self._outputs)
        return numbered_tree_chart(self._booster, index, field, require_whole("max_depth", max_depth, 1, 11))

    def _field_for(self, rows: pl.DataFrame, quantile: float | None, label: Any) -> Field:
        field = Field.asked(self._outputs, quantile, label)
        if field is None and self._outputs.link == SOFTMAX:
            raw = self._scorer.raw(rows.head(rows_at_once(self._scorer, rows)))
            return Field(self._outputs, int(np.bincount(raw.argmax(axis=0)).argmax()))
        return field or Field.usual(self._outputs)


def effect_chart(table: pl.DataFrame, field: Field | None, measures: Measures) -> Chart:
    """Of a table of partial dependence."""
    outputs, note = measures.booster.outputs, ""
    count, is_pair = len(field_labels(outputs)), table.width - (outputs.label is not None) == 3
    has_classes, points = isinstance(outputs, Classes), table.height // count
    if field is None and (is_pair or (has_classes and count == 2)):
        field = Field.usual(outputs)
    if field is not None:
        table = table.slice(field.place * points, points).drop(cs.by_name(table.columns[1 + is_pair : -1]))
    elif has_classes and count > CLASSES_DRAWN:
        moves = np.ptp(table.to_series(-1).to_numpy().reshape(count, points), axis=1)
        drawn = np.sort(np.argsort(-moves, stable=True)[:CLASSES_DRAWN])
        table = pl.concat(table.slice(place * points, points) for place in drawn)
        note = f"The {CLASSES_DRAWN} classes that move most"
    elif count > 1:
        table = few_series(table, table.columns[1])
    if table.height > MAX_MARKS:
        raise PlboostError(
            f"A chart holds {MAX_MARKS:,} points, not {table.height:,}. Give a smaller `grid`."
        )
    measure, table = measures.mean_prediction(field), _in_calendar_terms(table, measures.booster)
    return two_feature_chart(table, measure) if is_pair else one_feature_chart(table, measure, note)


def _in_calendar_terms(table: pl.DataFrame, booster: Booster) -> pl.DataFrame:
    for each in booster.derived:
        if (name := each.feature.name) in table.columns[:2]:
            if each.recipe == "time_of_day":
                table = table.with_columns(
                    (column(name).cast(pl.Int64).clip(0, 86_399) * 10**9).cast(pl.Time)
                )
            elif names := CALENDAR_NAMES.get(each.recipe):
                numbers = column(name).cast(pl.Int64).clip(1, len(names))
                table = table.with_columns(
                    (numbers - 1).replace_strict(range(len(names)), names).cast(pl.Enum(names))
                )
    return table


def numbered_tree_chart(
    booster: Booster,
    index: int,
    field: Field,
    max_depth: int,
    nameable: Mapping[str, pl.Series] | None = None,
) -> Chart:
    ensembles = [ensemble for ensemble in booster.ensembles if field.output in ensemble.outputs]
    ends = np.cumsum([0, *map(len, ensembles)])
    if not ends[-1]:
        raise PlboostError(
            "The model is a constant, with no tree to draw. Fit it with `n_estimators` above 0."
        )
    run = int(np.searchsorted(ends, require_whole("index", index, 0, int(ends[-1]) - 1), side="right")) - 1
    alone = ensembles[run].only(np.arange(ends[run], ends[run + 1]) == index).of_output(field.output)
    nodes = node_table(replace(booster, ensembles=(alone,)), nameable).with_columns(
        pl.col("value") * field.sign
    )
    of = "" if booster.outputs.label is None else f", for {booster.outputs.label} {text(field.label)}"
    return tree_chart(nodes, f"Tree {index}{of}", max_depth)

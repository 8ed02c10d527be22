"""The whole of a report: its fit, then what the model has learnt, its worst rows and its training."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import polars as pl

from plboost.explain.charts.training import importance_chart
from plboost.explain.dependence import partial_dependence
from plboost.explain.diagnostics import huber_delta
from plboost.explain.importance import REPEATS, importance
from plboost.explain.markup import facts_html
from plboost.explain.measures import Measures
from plboost.explain.moves import movables
from plboost.explain.outputs import Field
from plboost.explain.plots import effect_chart, numbered_tree_chart
from plboost.explain.plots_of_fit import CHARTED_ROWS
from plboost.explain.report import layout
from plboost.explain.report.fit import SectionsOfFit, those_possible
from plboost.explain.report.privacy import FEWEST_ROWS, rounded_grid
from plboost.explain.summary import summary_rows
from plboost.explain.words import readable
from plboost.explain.worst import worst_rows
from plboost.trees import model_file

_EFFECTS_SHOWN, _FEATURES_RANKED, _CATEGORIES_SHOWN, _WORST_SHOWN = 6, 12, 16, 25
_PERMUTED_ROWS, _AVERAGED_ROWS = 20_000, 2000
_FULL_WIDTH = 820


class Sections(SectionsOfFit):
    def all(self, keep: list[str], other: str | None) -> list[str]:
        # These two come first, as they check what the user gave.
        lift = [] if other is None else [self._plot.double_lift(self._source, other, min_rows=FEWEST_ROWS)]
        worst, fit = self._worst(keep), self._fit(lift)
        loss = dict(summary_rows(self._booster, self._record))["loss"]
        weighted = "" if self._record.weight is None else f", weighted by {self._record.weight}"
        parts = [
            layout.paragraph(
                f"Loss: {loss}. Measured on {self._total:,} rows of {self._source.name}{weighted}."
            )
        ]
        parts += fit
        if self._used:
            ranked = importance(self._scorer, self._record, self._rows, REPEATS, self._sample(_PERMUTED_ROWS))
            leading = [name for name in ranked["feature"] if name in self._used]
            parts += [self._matters(ranked), self._effects(leading), self._by_feature(leading)]
        return [*parts, worst, self._training()]

    def _matters(self, ranked: pl.DataFrame) -> str:
        charts = (
            []
            if ranked["permutation"].has_nulls()
            else [importance_chart(ranked, _FEATURES_RANKED, self._kind)]
        )
        if ranked["gain"].sum():
            charts.insert(0, self._plot.importance(top=_FEATURES_RANKED))
        swarm = self._plot.beeswarm(self._rows, top=_FEATURES_RANKED, label=self._label)
        html = layout.grid(*charts) + layout.wide(swarm.properties(width=_FULL_WIDTH))
        words = "Gain is what the trees found in training. Permutation is what helps on this data."
        return layout.section("What matters", words + self._using(_PERMUTED_ROWS), html)

    def _drawable(self, names: list[str]) -> Iterator[str]:
        """Each column whole, or by its part of most gain, such as the time of day. None has only rare names."""
        booster = self._booster
        gain = dict(zip((each.name for each in booster.inputs), booster.split_totals()[0], strict=True))
        parts = [each for each in movables(booster).values() if each.feature.type != "nested"]
        for name in names:
            own = [each.feature for each in parts if each.source.name == name]
            if own and (best := max(own, key=lambda each: gain[each.name])).type != "category":
                yield from dict.fromkeys(
                    [*[name] * bool(booster.trend and booster.trend.time.name == name), best.name]
                )
            elif own and len(self._common.get(best.name, ())):
                yield best.name

    def _effects(self, leading: list[str]) -> str:
        charts, measures = [], Measures(self._booster, self._record)
        names = list(islice(self._drawable(leading), _EFFECTS_SHOWN))
        for name in names:
            grid = {name: self._common[name].head(_CATEGORIES_SHOWN)} if name in self._common else None
            sample = self._sample(_AVERAGED_ROWS)
            table = partial_dependence(self._scorer, self._record, self._rows, name, grid, sample)
            charts.append(
                effect_chart(rounded_grid(table), Field.asked(self._outputs, label=self._label), measures)
            )
        words = (
            "The mean prediction when every row is given one value of a feature, for those that help most."
            " Each has its own scale."
        )
        if self._common.keys() & names:
            words += f" Of categories, at most the {_CATEGORIES_SHOWN} commonest are shown."
        return layout.section("Effects", words + self._using(_AVERAGED_ROWS), layout.grid(*charts))

    def _worst(self, keep: list[str]) -> str:
        delta, words = huber_delta(self._record), ""
        if not keep and delta is None:
            return ""
        worst = worst_rows(
            self._scorer, self._record, self._source, keep, _WORST_SHOWN, self._sample(CHARTED_ROWS)
        )
        if delta is not None:
            words = (
                f"{worst.beyond_delta:,} of the rows ({worst.beyond_delta / self._total:.1%}) miss by more than"
                f" δ = {readable(delta)}. Huber loss treats those as outliers: however far off, none pulls harder"
                " than a miss of δ. "
            )
        if not keep or worst.shown.is_empty():
            return layout.section("Outliers", "", layout.paragraph(words) if words else "")
        total = "take most from NDCG" if self._kind == "ranking" else "add most to the loss"
        words += f"These {worst.shown.height} {total}" + ", counting their weight" * bool(self._record.weight)
        if self._kind == "quantiles" and self._outputs.label:
            words += f". The prediction is at the {Field.usual(self._outputs).label} quantile"
        words += f". Rows are numbered from 0, and the chart is of row {worst.shown.item(0, 0)}."
        first = those_possible(partial(self._plot.waterfall, worst.rows, label=self._label))
        return layout.section(
            "Worst rows" if delta is None else "Outliers",
            words,
            "".join(map(layout.wide, [worst.shown, *first])),
        )

    def _training(self) -> str:
        booster, record, field = (
            self._booster,
            self._record,
            Field.asked(self._outputs, label=self._label) or Field.usual(self._outputs),
        )
        facts = [*summary_rows(booster, record), ("fingerprint", model_file.fingerprint(booster, record))]
        html = layout.grid(*([self._plot.history()] if record.history.height else []), facts_html(facts))
        if any(
            ensemble.is_split[:1].any() for ensemble in booster.ensembles if field.output in ensemble.outputs
        ):
            html += layout.wide(numbered_tree_chart(booster, 0, field, 4, self._common))
        return layout.section("Training", "", html)

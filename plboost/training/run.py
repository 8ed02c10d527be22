"""A whole fit: survey and bin the data, choose what was not given, and boost each output."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from plboost.data.category_groups import group_rare_categories
from plboost.data.choose_bins import Binning, choose_bins
from plboost.data.roles import Roles
from plboost.data.survey import Survey
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.losses.catalogue import describe_loss, loss_per_output, quantile_levels
from plboost.losses.links import LINKS
from plboost.losses.outputs import Outputs, Quantiles
from plboost.record import history_frame
from plboost.runtime.progress import progress_bar
from plboost.training.checkpoint import Checkpoint
from plboost.training.collector import TreeCollector
from plboost.training.defaults import (
    HOLDOUT_SHARE,
    PROGRESS_TOLERANCE,
    REFIT_GROWTH,
    choose_settings,
    holdout_count,
)
from plboost.training.growth.nodes import FittedTree
from plboost.training.loop import Boosting
from plboost.training.options import MAX_TREES, Options, Settings
from plboost.training.rounds import repeat_while
from plboost.training.rows.columns import F, Y, expressions_of
from plboost.training.stopping import Validated, boost_with_validation, holdout
from plboost.training.table import Selection, Table
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble


@dataclass(frozen=True)
class Request:
    """A checked call of `fit`."""

    source: Source
    table: Table
    roles: Roles
    loss: Loss
    options: Options
    init: float | Booster | None
    validation: Table | float | None
    progress: bool | None
    checkpoint: Path | None


class Trained(NamedTuple):
    booster: Booster
    settings: Settings
    rows: int
    history: pl.DataFrame


class _Output(NamedTuple):
    start: float
    ensemble: Ensemble
    history: pl.DataFrame
    rows: int


def train(request: Request) -> Trained:
    run = _Fit(request)
    outputs = [run.boost(output, loss) for output, loss in enumerate(loss_per_output(request.loss))]
    ensembles = tuple(output.ensemble for output in outputs)
    if isinstance(earlier := request.init, Booster):
        booster = replace(earlier, features=run.binning.features, ensembles=earlier.ensembles + ensembles)
    else:
        starts, quantiles = tuple(output.start for output in outputs), quantile_levels(request.loss)
        booster = Booster(
            run.binning.features,
            request.roles.offset,
            Outputs(LINKS[request.loss.link]) if quantiles is None else Quantiles.of(quantiles),
            starts,
            ensembles,
        )
    settings = replace(run.settings, n_estimators=max(map(len, ensembles)))
    return Trained(booster, settings, outputs[0].rows, pl.concat(output.history for output in outputs))


class _Fit:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._earlier = request.init if isinstance(request.init, Booster) else None
        self._start = 0.0 if isinstance(request.init, Booster) else request.init
        survey, weighted = self._survey(request.table, "data")
        self.rows = survey.rows
        leaves_count_open = request.validation is None and request.options.n_estimators is None
        self._chooses_count = leaves_count_open and holdout_count(self.rows) > 0
        stops_early = self._chooses_count or request.validation is not None
        self.settings = choose_settings(
            request.options, self.rows, len(request.roles.features), stops_early=stops_early
        )
        self.binning = self._choose_bins(survey, weighted)
        del survey
        if isinstance(request.validation, float):
            if self.rows < 2:
                raise PlboostError(
                    "One row cannot be split for `validation`. Give more rows, or leave it out."
                )
        elif request.validation is not None:
            held_out, weighted_validation = self._survey(request.validation, "validation data")
            self._load(request.validation, held_out.rows, weighted_validation)
        self._load(request.table, self.rows, weighted)
        self._checkpoint = (
            None if request.checkpoint is None else Checkpoint(request.checkpoint, self._identity())
        )

    def _identity(self) -> object:
        """Whatever could change a tree."""
        request, validation = self._request, self._request.validation
        held_out = validation if validation is None or isinstance(validation, float) else validation.digest()
        formulas = [list(map(str, expressions_of(loss))) for loss in loss_per_output(request.loss)]
        options = self.settings.record(), request.options.n_estimators, self._start
        return request.table.digest(), held_out, self.binning, options, describe_loss(request.loss), formulas

    def _survey(self, table: Table, what: str) -> tuple[Survey, bool]:
        """The survey, and whether weights differ: equal weights are no weights."""
        request = self._request
        survey, audit = table.survey(request.loss, features=table is request.table)
        with request.source.reading() if table is request.table else nullcontext():  # names the file
            audit.require_clean(survey.rows, request.roles, request.loss, what)
        return survey, audit.least_weight < audit.greatest_weight

    def _choose_bins(self, survey: Survey, weighted: bool) -> Binning:
        roles = self._request.roles
        weight = roles.weight if weighted else None
        binning = choose_bins(survey, roles.features, weight, self.settings.max_bins)
        binning = group_rare_categories(binning, survey, roles.target, weight, self.settings.category_groups)
        if self._earlier is None:
            return binning
        pairs = list(zip(self._earlier.features, binning.features, strict=True))
        for old, new in pairs:
            if "empty" not in (old.type, new.type) and not old.accepts(new.dtype):
                raise PlboostError(
                    f"Column {old.name!r} is {new.type} here, but {old.type} in `init`. Cast it."
                )
        return binning._replace(features=tuple(new if old.type == "empty" else old for old, new in pairs))

    def _load(self, table: Table, rows: int, weighted: bool) -> None:
        binning = self.binning if table is self._request.table else self.binning._replace(out_of_fold={})
        table.scale_weights(table.load(binning, self._earlier, weighted=weighted) / rows)

    def boost(self, output: int, loss: Loss) -> _Output:
        settings, validation = self.settings, self._request.validation
        validated, held_out = None, None
        if self._chooses_count:
            validated = self._try_on_holdouts(output, loss)
            count = round(validated.best_rounds * REFIT_GROWTH)
            settings = replace(settings, n_estimators=min(count, MAX_TREES))
        if isinstance(validation, float):
            held_out = holdout(self.rows, validation, settings.seed)
            validation = self._request.table

        boosting = self._begin(output, loss, settings, held_out)
        trees = TreeCollector(self.binning)
        with self._progress("Fitting", settings.n_estimators) as advance:

            def step(boosting: Boosting) -> FittedTree:
                trees.append(fitted := boosting.step())
                advance(1)
                return fitted

            def play_round() -> bool:
                if goes_on := boosting.rounds < settings.n_estimators:
                    step(boosting)
                return goes_on

            if validation is None:
                repeat_while(play_round, on_polars_thread=boosting.shard.is_small)
                kept = settings.n_estimators
            else:
                validated = boost_with_validation(
                    [(boosting, validation.shard(output, settings, held_out))], step
                )
                kept = validated.best_rounds

        ensemble = trees.ensemble(output).first(kept).without_unused_edges()
        rounds_before = 0 if self._earlier is None else sum(map(len, self._earlier.ensembles_of(output)))
        measures = boosting.losses(), boosting.deltas, [] if validated is None else validated.losses
        history = history_frame(output, rounds_before, kept, *measures)
        return _Output(boosting.start, ensemble, history, boosting.shard.rows)

    def _begin(self, output: int, loss: Loss, settings: Settings, held_out: Selection | None) -> Boosting:
        shard = self._request.table.shard(output, settings, held_out and held_out._replace(inside=False))
        start = self._start
        if start is None and held_out is not None:
            try:
                start = loss.start(Y, F, shard)
            except PlboostError:  # as when the only claim, or the only row of a class, was held out
                start = loss.start(Y, F, self._request.table.shard(output, settings))
        return Boosting(shard, loss, settings, self.binning, start, self._checkpoint)

    def _progress(self, label: str, total: int | None) -> AbstractContextManager[Callable[[int], object]]:
        return progress_bar(label, total=total, unit="trees", show=self._request.progress)

    def _try_on_holdouts(self, output: int, loss: Loss) -> Validated:
        table, settings = self._request.table, self.settings
        holdouts = [
            holdout(self.rows, HOLDOUT_SHARE, settings.seed, fold) for fold in range(holdout_count(self.rows))
        ]
        folds = [
            (self._begin(output, loss, settings, rows), table.shard(output, settings, rows))
            for rows in holdouts
        ]
        with self._progress("Choosing the tree count", None) as advance:

            def step(boosting: Boosting) -> FittedTree:
                advance(1)
                return boosting.step(keep_history=False)

            return boost_with_validation(folds, step, PROGRESS_TOLERANCE)

"""A whole fit: prepare the data, choose what was not given, boost each part, and finish the model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.data.derived import inputs_of
from plboost.data.recipes import calendar_parts
from plboost.evaluation.calibration import shifted
from plboost.evaluation.levels import adjustments
from plboost.evaluation.named import Named
from plboost.losses.base import Loss
from plboost.losses.catalogue import describe_loss
from plboost.losses.outputs import Adjustment, Outputs, Quantiles
from plboost.losses.regression import Quantile
from plboost.runtime.arrays import Floats
from plboost.training.boosting import Boosting, Part
from plboost.training.checkpoint import Checkpoint
from plboost.training.collector import TreeCollector
from plboost.training.defaults import adds_extras, choose_settings, hessian_of_a_row
from plboost.training.holdouts import Holdout
from plboost.training.leaves.plan import LeafPlan
from plboost.training.options import Settings
from plboost.training.preparing import Prepared
from plboost.training.round import Round
from plboost.training.rows.columns import F, Y
from plboost.training.rows.shard import Outcomes
from plboost.training.search import Search
from plboost.training.settling import settled, tree_count
from plboost.training.trials import Trial, averaged
from plboost.training.watching import History
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble


@dataclass(frozen=True)
class Request:
    """A checked call of `fit`."""

    data: Prepared
    loss: Loss
    given: Mapping[str, Any]  # of the settings
    init: float | None
    validation_share: float | None
    metric: Named | None
    callbacks: Sequence[Callable[[Round], object]]
    progress: bool | None
    checkpoint: Path | None


class Trained(NamedTuple):
    booster: Booster
    settings: Settings
    rows: int
    history: pl.DataFrame


class _Fitted(NamedTuple):
    """One part of the model."""

    start: Floats
    ensemble: Ensemble
    history: pl.DataFrame
    rows: int
    shortfall: float = 0.0  # the log of the training total over the predicted one


def train(request: Request) -> Trained:
    data, outputs = request.data, request.loss.outputs(request.data.roles.classes)
    losses = request.loss.parts()
    width = len(outputs) // len(losses)
    parts = [Part(loss, range(at * width, (at + 1) * width)) for at, loss in enumerate(losses)]
    has_validation = request.validation_share is not None or data.validation is not None
    holdouts = [] if has_validation or "n_estimators" in request.given else data.splitter.for_trials()
    validation = (
        None if request.validation_share is None else data.splitter.for_validation(request.validation_share)
    )

    is_feature = any(each.name == data.roles.time for each in data.roles.features)
    is_free = is_feature and not request.given.get("monotone", {}).get(data.roles.time)
    fits_trend = is_free and "trend" not in request.given and data.earlier is None
    boosting = Boosting(data, request.init, request.metric, request.callbacks, request.progress, fits_trend)
    settings = _first_settings(request, boosting, parts[0], stops_early=has_validation or bool(holdouts))
    if request.checkpoint is not None:
        boosting.log = Checkpoint(request.checkpoint, _identity(request, settings), width)
    counts = np.broadcast_to(settings.n_estimators, len(parts)).tolist()
    histories = [boosting.history(part, watched=True) for part in parts]
    if holdouts:
        settings, counts, histories = _choose(request, boosting, parts, settings, holdouts)

    fitted = [
        _fit(boosting, part, replace(settings, n_estimators=count), validation, history)
        for part, count, history in zip(parts, counts, histories, strict=True)
    ]
    counts = [len(each.ensemble) for each in fitted]
    settings = replace(settings, n_estimators=counts if len(set(counts)) > 1 else counts[0])
    history = pl.concat([each.history for each in fitted], how="diagonal")
    return Trained(_booster(boosting, parts[0], settings, outputs, fitted), settings, fitted[0].rows, history)


def _first_settings(request: Request, boosting: Boosting, part: Part, *, stops_early: bool) -> Settings:
    """Those that need no trial. It loads the data."""
    data, given = request.data, request.given
    inputs = inputs_of(data.roles.features, data.given)
    settings = choose_settings(
        given, request.loss, data.rows, len(inputs), len(part.outputs), stops_early=stops_early
    )
    if "derived" not in given and data.earlier is None and adds_extras(given):
        free = [each for each in inputs if not settings.monotone.get(each.name)]
        settings = replace(settings, derived=calendar_parts(data.sample, free))
    data.load(settings)
    if "l2_regularization" in given:
        return settings
    unit = hessian_of_a_row(
        part.loss,
        lambda: data.table.shard(boosting.cut(part, settings)),
        lambda rows: boosting.start(part, rows)[0],
    )
    return replace(settings, l2_regularization=settings.l2_regularization * unit)


def _identity(request: Request, settings: Settings) -> object:
    """Whatever could change a tree."""
    data, loss = request.data, request.loss
    digests = [table.digest() for table in (data.table, data.validation) if table is not None]
    plain = {
        name: value for name, value in vars(loss).items() if isinstance(value, int | float | str | tuple)
    }
    formulas = [
        list(
            map(
                str,
                [
                    part.value(Y, F),
                    part.negative_gradient(Y, F),
                    plan.value,
                    *(s.values for s in plan.statistics),
                ],
            )
        )
        + [statistic.level for statistic in plan.statistics]
        for part in loss.parts()
        for plan in [LeafPlan(part, weighted=True)]
    ]
    # A chosen λ is a float sum, whose last bits depend on how the rows are shared out.
    options = (
        replace(settings, l2_regularization=0).record(),
        {**request.given, "histograms": None},
        request.init,
    )
    metric = request.metric and (request.metric.name, request.metric.higher_is_better)
    bins = [each.bins for each in data.inputs(settings)]
    return digests, request.validation_share, bins, options, metric, describe_loss(loss), plain, formulas


def _choose(
    request: Request, boosting: Boosting, parts: list[Part], settings: Settings, holdouts: list[Holdout]
) -> tuple[Settings, list[int], list[History]]:
    """The middle part decides the settings. Then each finds its own tree count."""
    middle = parts[len(parts) // 2]
    chosen = Search(boosting, middle, holdouts, request.given).run(settings)
    settings = settled(chosen, request.given)
    calibrates = (
        isinstance(request.loss, Quantile)
        and "calibration" not in request.given
        and adds_extras(request.given)
    )
    counts, histories, held_out = [], [], []
    for part in parts:
        trials = chosen if part is middle else [Trial(boosting, part, settings, holdouts, watched=True)]
        counts.append(tree_count(settings, trials, calibrates=calibrates))
        measures = trials[0].measures(counts[-1])
        histories.append(boosting.history(part, watched=not trials[0].history.was_stopped, of_trial=measures))
        if calibrates:
            held_out.append(averaged(trials))
    if calibrates:
        settings = replace(settings, calibration=_calibration(request, settings, held_out))
    return settings, counts, histories


def _calibration(request: Request, settings: Settings, held_out: list[list[Outcomes]]) -> list[list[float]]:
    """From each level's outcomes on each holdout."""
    levels = [loss.level for loss in request.loss.parts() if isinstance(loss, Quantile)]
    joined = list(map(Outcomes.joined, held_out))
    if len(levels) > 1:  # a lone level's shift goes in a tree, where a trend multiplies it
        joined = [each.in_own_units() for each in joined]
    sizes = [len(each.target) for each in held_out[0]]
    moves = adjustments(
        levels,
        np.concatenate([each.raw for each in joined]),
        joined[0].target,
        joined[0].weight,
        monotone=any(settings.monotone.values()),
        conformal=False,
        windows=None if request.data.time is None else np.arange(len(sizes)).repeat(sizes),
    )
    return list(map(list, moves))


def _fit(
    boosting: Boosting, part: Part, settings: Settings, validation: Holdout | None, history: History
) -> _Fitted:
    fold, trees = boosting.fold(part, settings, validation), TreeCollector(boosting.data.inputs(settings))
    total = fold.rows.mean(Y) if settings.balance else 0.0
    stopping = [] if fold.held_out is None else [boosting.stopping([fold])]
    boosting.run(
        "Fitting", [fold], settings.n_estimators, lambda _: trees.append(fold.latest), history, *stopping
    )
    kept = stopping[0].best_round if stopping else fold.rounds
    fitted = _Fitted(
        fold.start,
        trees.ensemble(part.outputs.start, kept),
        history.frame(part.outputs.start, kept),
        fold.rows.rows,
    )
    if total <= 0:
        return fitted
    for each in stopping:
        each.rewind(training_rows=True)
    return fitted._replace(shortfall=math.log(total / fold.rows.mean(F.exp())))


def _booster(
    boosting: Boosting, part: Part, settings: Settings, outputs: Outputs, fitted: list[_Fitted]
) -> Booster:
    data, earlier, shift = boosting.data, boosting.data.earlier, fitted[0].shortfall
    moves = tuple(
        Adjustment(int(start), int(end), share, by) for start, end, share, by in settings.calibration
    )
    if moves and isinstance(outputs, Quantiles):
        outputs = replace(outputs, adjustments=moves)
    elif moves:
        shift = moves[0].shift
    starts = np.concatenate([each.start for each in fitted]) + (0.0 if earlier is None else earlier.starts)
    booster = Booster(
        data.features(),
        data.roles.offset,
        outputs,
        tuple(starts.tolist()),
        (*(() if earlier is None else earlier.ensembles), *(each.ensemble for each in fitted)),
        data.roles.exposure,
        data.with_recipes(settings.derived),
        boosting.trend(part, settings),
    )
    return shifted(booster, shift) if shift else booster

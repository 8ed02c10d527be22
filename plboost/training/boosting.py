"""Setting folds up on a fit's tables, and running the loop on them with its callbacks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plboost.data.trend import Trend
from plboost.errors import PlboostError
from plboost.evaluation.metrics import measure, resolve_metric
from plboost.evaluation.named import Named
from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.runtime.progress import progress_bar
from plboost.training.averaging import Average
from plboost.training.checkpoint import Checkpoint
from plboost.training.fold import Fold
from plboost.training.holdouts import Holdout
from plboost.training.loop import Callback, boost
from plboost.training.options import Settings
from plboost.training.preparing import Prepared
from plboost.training.round import Round
from plboost.training.rows.columns import F, Y
from plboost.training.rows.shard import Outcomes, Shard
from plboost.training.stopping import Stopping
from plboost.training.table import Cut
from plboost.training.trends import fit_trend
from plboost.training.watching import History


class Part(NamedTuple):
    """A loss and the outputs that its rounds move. A quantile set has one for each level, and other models one."""

    loss: Loss
    outputs: range


@dataclass
class Boosting:
    """What all the trials and the final model of one fit share."""

    data: Prepared
    init: float | None
    metric: Named | None
    callbacks: Sequence[Callable[[Round], object]]
    progress: bool | None
    fits_trend: bool  # whether a trend is plboost's to choose
    log: Checkpoint | None = None

    def trend(self, part: Part, settings: Settings, holdout: Holdout | None = None) -> Trend | None:
        if self.data.earlier is not None:
            return self.data.earlier.trend
        if not (trend := settings.trend) or (time := self.data.time) is None:
            return None
        if self.fits_trend and holdout is not None:  # it must not have seen the window
            trend = fit_trend(self.data, part.loss, trend["multiplies"], holdout.training.times[1])
        return Trend(time, tuple(trend["knots"]), tuple(trend["levels"]), trend["multiplies"])

    def cut(self, part: Part, settings: Settings, holdout: Holdout | None = None) -> Cut:
        n_features = sum(each.is_usable for each in self.data.inputs(settings))
        return Cut(part.outputs, settings, None, n_features, self.trend(part, settings, holdout))

    def start(self, part: Part, rows: Shard) -> Floats:
        if self.data.earlier is not None or self.init is not None:
            return np.full(len(part.outputs), self.init or 0.0)
        if len(part.outputs) == 1:
            return np.array([part.loss.start(Y, F, rows)])
        # Each class's log share. One that a holdout took counts as half a row.
        return np.array([math.log(rows.mean(Y.eq(code)) or 0.5 / rows.rows) for code in part.outputs])

    def fold(self, part: Part, settings: Settings, holdout: Holdout | None, *, judged: bool = True) -> Fold:
        """Without a `holdout` it learns from all the rows, and is judged on any validation table."""
        data, cut = self.data, self.cut(part, settings, holdout)
        own, others = holdout or (None, None)
        rows, judges = (
            data.table.shard(cut._replace(selection=own)),
            data.table if holdout else data.validation,
        )
        held_out = judges.shard(cut._replace(selection=others)) if judged and judges is not None else None
        try:
            start = self.start(part, rows)
        except PlboostError:  # as when the only claim, or the only row of a class, was held out
            if holdout is None:
                raise
            start = self.start(part, data.table.shard(cut))
        fold = (Average if settings.members else Fold)(
            part.loss,
            settings,
            [each for each in data.inputs(settings) if each.is_usable],
            data.origins(settings),
            rows,
            held_out,
            start,
            self.earlier_rounds(part),
            self.metric and partial(self._measure, self.metric, part),
        )
        if isinstance(fold, Average):
            fold.members = [self.fold(part, each, holdout, judged=False) for each in settings.of_members()]
        return fold

    def _measure(self, metric: Named, part: Part, outcomes: Outcomes) -> float:
        rows, outputs = outcomes.in_own_units(), part.loss.outputs(self.data.roles.classes)
        query = None if rows.query is None else rows.query.view(np.int64)
        loss = part.loss.for_validation()
        return measure(metric, outputs, loss, rows.target, rows.raw, rows.weight, query, rows.offset)

    def score(self, part: Part, rows: Outcomes) -> float:
        """The metric or else the loss, signed so that lower is better. NaN where the rows do not define it."""
        metric = self.metric or resolve_metric("loss", part.loss.outputs(self.data.roles.classes), part.loss)
        return self._measure(metric, part, rows) * (-1 if metric.higher_is_better else 1)

    def earlier_rounds(self, part: Part) -> int:
        ensembles = () if self.data.earlier is None else self.data.earlier.ensembles
        return sum(len(each) for each in ensembles if part.outputs.start in each.outputs)

    def stopping(self, folds: Sequence[Fold], tolerance: float = 0.0) -> Stopping:
        return Stopping(
            folds, None if self.metric is None else -1 if self.metric.higher_is_better else 1, tolerance
        )

    def history(self, part: Part, *, watched: bool, **more: Any) -> History:
        name = None if self.metric is None else self.metric.name
        return History(self.earlier_rounds(part), name, self.callbacks if watched else (), **more)

    def run(self, label: str, folds: Sequence[Fold], rounds: int, *callbacks: Callback) -> None:
        total = rounds if folds[0].held_out is None else None
        with progress_bar(label, total=total, unit="trees", show=self.progress) as advance:

            def show(_: object) -> None:
                advance(1)

            saving = [] if self.log is None else [self.log.after_round]
            boost(folds, rounds, [*saving, show, *callbacks], self.log)

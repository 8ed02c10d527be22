"""Choosing metrics, by name or as a user's own, and measuring them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from plboost.errors import PlboostError, suggest
from plboost.evaluation.judged import Judged, response
from plboost.evaluation.named import Named, named_metrics, ndcg
from plboost.evaluation.sorter import Sorter
from plboost.evaluation.tallies import Tally
from plboost.losses.base import Loss
from plboost.losses.links import LOG
from plboost.losses.outputs import Classes, Outputs
from plboost.losses.softmax import Ranking
from plboost.runtime.arrays import Array, Floats

# Our metrics, each with what LightGBM, XGBoost, CatBoost and scikit-learn call it or its nearest kin.
_OTHER_NAMES = {
    "loss": "huber quantile pinball mean_pinball_loss poisson gamma tweedie deviance gamma_deviance "
    "gamma_nloglik tweedie_nloglik mean_poisson_deviance mean_gamma_deviance mean_tweedie_deviance "
    "poisson_nloglik",
    "rmse": "l2 mse l2_root regression regression_l2 squared_error mean_squared_error root_mean_squared_error",
    "mae": "l1 regression_l1 absolute_error mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "r2": "rsquared r_squared",
    "log_loss": "logloss mlogloss binary binary_logloss multi_logloss multiclass cross_entropy crossentropy",
    "auc": "roc_auc roc_auc_ovr auc_mu auroc",
    "average_precision": "aucpr prauc pr_auc ap",
    "brier": "brier_score brierscore brier_score_loss",
    "accuracy": "error merror binary_error multi_error",
    "gini": "normalizedgini normalized_gini",
    "deviance_explained": "d2 d2_tweedie d2_log_loss",
    "ndcg": "lambdarank rank_xendcg map",
}
_OUR_NAME = {other: ours for ours, others in _OTHER_NAMES.items() for other in (ours, *others.split())}


@dataclass(frozen=True)
class Metric:
    """A measure of your own, for early stopping, `Model.evaluate` and `pb.cross_validate`.

    `name` heads its column. `function` takes three Polars expressions, the target, the prediction and the weight,
    and returns an aggregation to one number. The weight is 1 where there is none. For classes the target is the
    label as text and the prediction a struct of probabilities, and a quantile set is measured a quantile at a time.
    `higher_is_better` tells early stopping which way is up.

    >>> Metric("worst", lambda y, prediction, weight: (y - prediction).abs().max(), higher_is_better=False).name
    'worst'
    """

    name: str
    function: Callable[[pl.Expr, pl.Expr, pl.Expr], pl.Expr]
    higher_is_better: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise PlboostError(f"A Metric's `name` must be some text, not {self.name!r}.")
        if not callable(self.function):
            raise PlboostError(f"Metric {self.name!r} needs a function of (y, prediction, weight).")
        if not isinstance(self.higher_is_better, bool):
            raise PlboostError(f"`higher_is_better` must be True or False, not {self.higher_is_better!r}.")


def resolve_metric(metric: object, outputs: Outputs, loss: Loss | None, *, stopping: bool = True) -> Named:
    """A name or a Metric, ready to measure. For `stopping` it must have a better direction."""
    if isinstance(metric, Metric):
        return Named(metric.name, metric.higher_is_better, (partial(_Own, metric),), np.asarray)
    if isinstance(metric, dict) and "metric" in metric:  # as `Model.options` has it
        raise PlboostError(
            f"The model was stopped by your own metric, {metric['metric']!r}. Pass it again as `metric`."
        )
    if not isinstance(metric, str):
        raise PlboostError(
            f"A metric is a name or a pb.Metric(name, function, higher_is_better=...), not {metric!r}."
        )
    if isinstance(loss, Ranking) and (depth := re.fullmatch(r"ndcg@([1-9][0-9]{0,8})", metric)):
        return ndcg(int(depth[1]), metric)
    suitable = named_metrics(outputs, loss)
    usable = [name for name, named in suitable.items() if not stopping or named.higher_is_better is not None]
    if metric in usable:
        return suitable[metric]
    plain = re.sub(r"^neg_|_score$|[@:].*", "", metric.casefold().replace("-", "_"))
    ours = _OUR_NAME.get(plain, plain)
    if ours in usable:
        raise PlboostError(f"There is no metric {metric!r}. Use {ours!r}.")
    choices = f"Choose from: {', '.join(map(repr, usable))}."
    if ours in suitable:
        raise PlboostError(f"The metric {metric!r} has no better direction to stop on. {choices}")
    if ours in _OTHER_NAMES or ours == "coverage":
        raise PlboostError(f"The metric {metric!r} does not suit this model's loss and target. {choices}")
    raise PlboostError(f"There is no metric {metric!r}. {suggest(metric, usable)}")


class Meter:
    """Measures several metrics at once, on rows that come in batches."""

    def __init__(self, metrics: Sequence[Named]) -> None:
        self._metrics = metrics
        self._tallies: dict[object, Tally] = {make: make() for metric in metrics for make in metric.tallies}

    def add(self, rows: Judged) -> None:
        with np.errstate(all="ignore"):
            for tally in self._tallies.values():
                tally.add(rows)

    def values(self) -> dict[str, Floats]:
        """For each metric, a value for each part. It is not finite where the rows do not define one."""
        with np.errstate(all="ignore"):
            results = {make: tally.result() for make, tally in self._tallies.items()}
            return {each.name: each.formula(*map(results.get, each.tallies)) for each in self._metrics}


def measure(
    metric: Named,
    outputs: Outputs,
    loss: Loss | None,
    y: Array,
    raw: Floats,
    weight: Floats | None = None,
    group: Array | None = None,
    log_exposure: Floats | None = None,
) -> float:
    """A metric on one or more rows in memory, or NaN if they do not define it. For a quantile set, its mean.

    `y` has codes for classes, `raw` is [output, row], and `log_exposure` is the part of it that the offset and the
    exposure make up.
    """
    weight = None if weight is None else np.asarray(weight, np.float64)
    log_exposure = log_exposure if outputs.link == LOG else None
    values = []
    for rows in Judged(
        outputs, loss, np.asarray(y, np.float64), raw, weight, log_exposure, group
    ).each_quantile():
        meter = Meter([metric])
        meter.add(rows)
        values.append(float(meter.values()[metric.name][0]))
    mean = sum(values) / len(values)
    return mean if np.isfinite(mean) else np.nan


class _Own:
    """A user's metric, which may need all the rows of a part at once."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._sorter = metric, Sorter("part")

    def add(self, rows: Judged) -> None:
        y = (
            pl.Series(rows.outputs.classes).gather(rows.codes)
            if isinstance(rows.outputs, Classes)
            else rows.y
        )
        prediction = (
            response(rows.outputs, rows.raw) if isinstance(rows.outputs, Classes) else rows.prediction
        )
        columns = {"part": rows.part_of_row, "y": y, "prediction": prediction, "weight": rows.weight}
        self._sorter.add(pl.DataFrame(columns))

    def result(self) -> Floats:
        return np.concatenate([self._of(piece) for piece in self._sorter.pieces()])

    def _of(self, rows: pl.DataFrame) -> Floats:
        rule = f"Metric {self._metric.name!r} must turn three Polars expressions into an aggregation to one number"
        try:
            value = self._metric.function(pl.col("y"), pl.col("prediction"), pl.col("weight"))
            # Polars adds up a sorted group in one order, and a whole column in an order that threads decide.
            query = rows.lazy().set_sorted("part").group_by("part", maintain_order=True).agg(value=value)
            values = query.collect(engine="in-memory")["value"]
        except (pl.exceptions.PolarsError, TypeError, AttributeError) as error:
            raise PlboostError(f"{rule}, but: {(str(error) or repr(error)).splitlines()[0]}") from error
        if not isinstance(value, pl.Expr) or not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            found = values.dtype if isinstance(value, pl.Expr) else type(value).__name__
            raise PlboostError(f"{rule}, but it gives {found}. End it with .mean() or the like.")
        return values.cast(pl.Float64).to_numpy()

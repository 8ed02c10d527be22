"""The metrics that have names: what each needs, which models it suits, and how it is worked out."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from plboost.evaluation.judged import Judged
from plboost.evaluation.tallies import ClassWeights, Curves, Queries, Sums, Tally
from plboost.losses.base import Loss
from plboost.losses.likelihood import Tweedie
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Classes, Outputs
from plboost.losses.regression import Quantile, SquaredError
from plboost.losses.softmax import Ranking
from plboost.runtime.arrays import Array, Floats

NDCG_DEPTH = 10
# A variance this far below the mean square that it was taken from is rounding error.
_NO_VARIANCE = 1e-14


class Named(NamedTuple):
    name: str
    #: None for a figure that describes the rows or the model, and has no better direction.
    higher_is_better: bool | None
    #: What it is gathered in. Metrics that name the same one share it.
    tallies: tuple[Callable[[], Tally], ...]
    #: From the result of each tally, to a value for each part.
    formula: Callable[..., Floats]


def named_metrics(outputs: Outputs, loss: Loss | None) -> dict[str, Named]:
    """Those that suit a model. `loss` is None for a user's own that is no longer at hand."""
    if isinstance(loss, Ranking):
        return {"ndcg": ndcg(NDCG_DEPTH)}
    metrics = [] if loss is None else [_LOSS]
    if not isinstance(outputs, Classes):
        metrics += _OF_NUMBERS
    if outputs.link in (LOGIT, SOFTMAX):
        metrics += _of_classes(max(len(outputs), 2))
    elif isinstance(loss, Quantile):
        metrics.append(_mean("coverage", None, lambda rows: rows.y <= rows.prediction))
    elif isinstance(loss, SquaredError):
        metrics.append(_R2._replace(name="deviance_explained"))
    elif isinstance(loss, Tweedie) and outputs.link == LOG:
        metrics.append(_tweedie_explained(loss.power))
    return {metric.name: metric for metric in metrics}


def ndcg(depth: int, name: str = "ndcg") -> Named:
    return Named(name, True, (partial(Queries, depth),), np.asarray)


def _sums(term: Callable[[Judged], Array]) -> Callable[[], Tally]:
    return partial(Sums, term)


def _mean(name: str, higher_is_better: bool | None, term: Callable[[Judged], Array]) -> Named:
    return Named(name, higher_is_better, (_sums(term), WEIGHT), np.divide)


def _variance(centred: Floats, squares: Floats, weight: Floats) -> Floats:
    variance = squares / weight - (centred / weight) ** 2
    return np.where(variance > _NO_VARIANCE * squares / weight, variance, 0.0)


WEIGHT = _sums(lambda rows: np.broadcast_to(1.0, len(rows.y)))
EXPOSURE = _sums(lambda rows: rows.exposure)
_TARGET, _PREDICTION = _sums(lambda rows: rows.y), _sums(lambda rows: rows.prediction)
_SQUARES = _sums(lambda rows: rows.residual**2)
_SPREAD = (_sums(lambda rows: rows.centred), _sums(lambda rows: rows.centred**2), WEIGHT)
_LOSS = _mean("loss", False, lambda rows: rows.losses)
_R2 = Named(
    "r2", True, (_SQUARES, *_SPREAD), lambda errors, *spread: 1 - errors / spread[2] / _variance(*spread)
)
_OF_NUMBERS = [
    Named("rmse", False, (_SQUARES, WEIGHT), lambda errors, weight: np.sqrt(errors / weight)),
    _mean("mae", False, lambda rows: abs(rows.residual)),
    _mean("mape", False, lambda rows: abs(rows.residual) / np.maximum(abs(rows.y), np.finfo(float).eps)),
    Named("mean_target", None, (_TARGET, WEIGHT), np.divide),
    Named("mean_prediction", None, (_PREDICTION, WEIGHT), np.divide),
    Named("predicted_over_actual", None, (_PREDICTION, _TARGET), np.divide),
    _R2,
    Named("gini", True, (Curves,), lambda areas: 2 * areas[2, :, 0] - 1),
]


def _tweedie_explained(power: float) -> Named:
    """Against the best constant rate. Its loss follows from that at a typical rate, and from two sums there."""

    def typical(rows: Judged) -> Floats:
        log_exposure = np.zeros(len(rows.y)) if rows.log_exposure is None else rows.log_exposure
        return log_exposure + rows.centre("rate", rows.raw[0] - log_exposure)

    def explained(loss: Floats, typical_loss: Floats, observed: Floats, expected: Floats) -> Floats:
        move = np.log(observed / expected)
        lower, upper = (np.expm1(move * order) / order if order else move for order in (1 - power, 2 - power))
        constant_loss = typical_loss + expected * upper - observed * lower
        return np.where(constant_loss > _NO_VARIANCE * 100 * expected, 1 - loss / constant_loss, np.nan)

    terms: list[Callable[[Judged], Floats]] = [
        lambda rows: rows.losses_at(typical(rows)),
        lambda rows: rows.y * np.exp(typical(rows) * (1 - power)),
        lambda rows: np.exp(typical(rows) * (2 - power)),
    ]
    return Named("deviance_explained", True, (_LOSS.tallies[0], *map(_sums, terms)), explained)


def _is_right(rows: Judged) -> Array:
    if rows.outputs.link == SOFTMAX:
        return np.asarray(rows.raw.argmax(axis=0) == rows.codes)
    return np.where(rows.raw[0] > 0, rows.y, 1 - rows.y)


def _log_losses(rows: Judged) -> Floats:
    if rows.outputs.link == SOFTMAX:
        return rows.losses
    return np.asarray(np.logaddexp(0, rows.raw[0]) - rows.y * rows.raw[0])


def _brier(rows: Judged) -> Floats:
    if rows.outputs.link == LOGIT:
        return rows.residual**2
    squares = (rows.chances**2).sum(axis=0) - 2 * np.exp(-rows.losses) + 1
    return np.asarray(squares / 2 if len(rows.raw) == 2 else squares)


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _entropy(weights: Floats) -> Floats:
    return np.asarray(np.nansum(_shares(weights) * -np.log(_shares(weights)), axis=1) + 0.0)


def _over_classes(values: Floats) -> Floats:
    """The plain mean over the classes for which there is a value."""
    return np.asarray(np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1))


def _of_classes(classes: int) -> list[Named]:
    """Two classes are judged by the second. More are judged each against the rest, and then averaged."""

    def constant(name: str, formula: Callable[[Floats], Floats]) -> Named:
        return Named(f"constant_{name}", None, (ClassWeights,), lambda weights: formula(_shares(weights)))

    judged = slice(1 if classes == 2 else 0, None)
    log_loss = _mean("log_loss", False, _log_losses)
    return [
        log_loss,
        Named("auc", True, (Curves,), lambda areas: _over_classes(areas[0])),
        Named("gini", True, (Curves,), lambda areas: 2 * _over_classes(areas[0]) - 1),
        Named("average_precision", True, (Curves,), lambda areas: _over_classes(areas[1])),
        _mean("brier", False, _brier),
        _mean("accuracy", True, _is_right),
        Named(
            "deviance_explained",
            True,
            (*log_loss.tallies, ClassWeights),
            lambda loss, weight, weights: 1 - loss / weight / _entropy(weights),
        ),
        constant("loss", _entropy),
        constant("auc", lambda shares: np.where(shares.max(axis=1) < 1, 0.5, np.nan)),
        constant(
            "average_precision", lambda shares: _over_classes(np.where(shares, shares, np.nan)[:, judged])
        ),
        Named("constant_brier", None, _SPREAD, _variance)
        if classes == 2
        else constant("brier", lambda shares: 1 - (shares**2).sum(axis=1)),
        constant("accuracy", lambda shares: shares.max(axis=1)),
    ]

"""The built-in losses by name, and how a model records the loss that it was trained with."""

from collections.abc import Mapping
from dataclasses import fields
from inspect import signature
from typing import Any, cast

from plboost.errors import PlboostError, suggest
from plboost.losses.base import Loss
from plboost.losses.likelihood import Gamma, LogLoss, Poisson, Tweedie
from plboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from plboost.losses.softmax import Ranking, Softmax

LOSSES: dict[str, Any] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "huber": Huber,
    "quantile": Quantile,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "log_loss": LogLoss,
    "softmax": Softmax,
    "ranking": Ranking,
}
CUSTOM = "custom"
# What LightGBM, XGBoost, CatBoost and scikit-learn call them.
_ELSEWHERE = {
    "squared_error": "l2 mse rmse regression regression_l2 mean_squared_error reg:squarederror ls",
    "absolute_error": "l1 mae regression_l1 mean_absolute_error reg:absoluteerror lad",
    "huber": "reg:pseudohubererror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "log_loss": "binary logloss binary_logloss binary:logistic reg:logistic cross_entropy xentropy",
    "softmax": "multiclass multi_logloss multi:softprob multi:softmax mlogloss",
    "ranking": "lambdarank rank_xendcg rank:ndcg rank:pairwise yetirank",
}


def resolve_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, Mapping) and loss.get("name") == CUSTOM:
        raise PlboostError(
            f"The model was trained with your own loss, {loss.get('class')}. Pass it again as `loss`."
        )
    if isinstance(loss, Mapping) and loss.get("name") in list(LOSSES):  # as `Model.options` has it
        try:
            return cast(Loss, rebuild_loss(loss))
        except TypeError:
            takes = ", ".join(signature(LOSSES[loss["name"]]).parameters) or "no parameters"
            raise PlboostError(f"The `loss` {loss['name']!r} takes {takes}, not {dict(loss)!r}.") from None
    if not isinstance(loss, str):
        raise PlboostError(
            f"`loss` must be a name or an instance of pb.Loss, such as pb.Huber(), not {loss!r}."
        )
    if loss == "quantile":
        raise PlboostError("The quantile loss needs its level: give loss=pb.Quantile(0.9).")
    if loss not in LOSSES:
        raise PlboostError(f"There is no `loss` {loss!r}. {suggest(loss, LOSSES, _ELSEWHERE)}")
    return LOSSES[loss]()  # type: ignore[no-any-return]


def describe_loss(loss: Loss) -> dict[str, Any]:
    """JSON for a loss. A user's own is recorded by its class name alone."""
    for name, built_in in LOSSES.items():
        if type(loss) is built_in:
            given = {field.name: getattr(loss, field.name) for field in fields(LOSSES[name]) if field.init}
            plain = {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}
            return {"name": name} | {key: value for key, value in plain.items() if value is not None}
    return {"name": CUSTOM, "class": type(loss).__name__}


def rebuild_loss(description: Mapping[str, Any]) -> Loss | None:
    """The loss that `describe_loss` described, or None for a user's own."""
    if description["name"] == CUSTOM:
        return None
    parameters = {key: value for key, value in description.items() if key != "name"}
    return LOSSES[description["name"]](**parameters)  # type: ignore[no-any-return]

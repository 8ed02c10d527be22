"""Refusing options that do not suit the columns, the loss or each other, before any long work."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from plboost.data.derived import Derived, origins, require_parts
from plboost.data.recipes import as_listed, derive, nested_parts
from plboost.data.roles import Roles
from plboost.errors import PlboostError, is_number, suggest
from plboost.losses.base import Loss
from plboost.losses.links import LINKS
from plboost.losses.regression import Quantile
from plboost.training.options import ELSEWHERE
from plboost.trees.booster import Booster

#: What to do in place of other libraries' options that have no counterpart.
_INSTEAD = {
    "categorical_feature categorical_features cat_features enable_categorical": (
        "Text, Categorical and Enum columns are categories. Cast integer codes to one of those."
    ),
    "class_weight class_weights scale_pos_weight is_unbalance auto_class_weights": (
        "Give `weight` an expression of the target, or use PlboostClassifier(class_weight=...)."
    ),
    "num_class num_classes classes_count": 'The classes are found in the target. For codes, give loss="softmax".',
    "n_jobs num_threads nthread thread_count": "Threads follow Polars: set POLARS_MAX_THREADS.",
    "alpha quantile quantile_alpha tweedie_variance_power huber_slope": (
        "It belongs to the loss, as in loss=pb.Quantile(0.9), pb.Huber(delta=2.0) or pb.Tweedie(1.5)."
    ),
    "reg_alpha lambda_l1 min_split_gain min_gain_to_split gamma min_split_loss": (
        "Regularise with `l2_regularization` or `min_samples_leaf`."
    ),
    "device device_type task_type boosting boosting_type booster tree_method": "Leave it out.",
}


def refuse_unknown(
    given: Iterable[str], known: Collection[str], caller: str = "`fit`", elsewhere: Mapping[str, str] = {}
) -> None:
    """`elsewhere` has other libraries' names for those options that are the caller's own."""
    for name in (name for name in given if name not in known):
        names = {ours: theirs for ours, theirs in (ELSEWHERE | dict(elsewhere)).items() if ours in known}
        instead = (advice for theirs, advice in _INSTEAD.items() if name in theirs.split())
        raise PlboostError(f"{caller} has no option `{name}`. {next(instead, suggest(name, known, names))}")


def check_stopping(given: Mapping[str, Any], validation: Any) -> None:
    if isinstance(validation, bool) or (is_number(validation) and not 0 < validation < 1):
        raise PlboostError(
            f"`validation` must be a table, or a fraction above 0 and below 1, not {validation!r}."
        )
    if validation is None and given.keys() >= {"early_stopping_rounds", "n_estimators"}:
        raise PlboostError(
            "`early_stopping_rounds` has nothing to watch when `n_estimators` is fixed. "
            "Give `validation`, or leave `n_estimators` out."
        )


def check_columns(given: Mapping[str, Any], roles: Roles, schema: pl.Schema, earlier: Booster | None) -> None:
    by_name = {feature.name: feature for feature in roles.features}
    monotone, grouped = (
        given.get("monotone", {}),
        [name for group in given.get("interactions", ()) for name in group],
    )
    for option, names in (("monotone", monotone), ("interactions", grouped)):
        for name in names:
            if name not in by_name:
                raise PlboostError(
                    f"`{option}` names {name!r}, which is not a feature. {suggest(name, by_name)}"
                )
    require_parts(present := _given_derived(roles, schema, earlier), schema)
    derived = derive(roles.features, present, given.get("derived", ()), schema)
    if earlier is not None and (new := derived[len(present) :]):
        raise PlboostError(
            f"`derived` must be that of `init`, which lacks {as_listed(new[0])}. Leave it out."
        )
    sources = origins(roles.features, derived)
    for name in filter(monotone.get, monotone):
        if by_name[name].type in ("category", "nested") and schema[name] != pl.Enum:
            raise PlboostError(
                f"`monotone` names {name!r}, whose values have no order. Make it an Enum or a number."
            )
        if made := [each.feature.name for each in derived if name in sources[each.feature.name]]:
            raise PlboostError(f"`monotone` cannot hold for {name!r} beside the derived feature {made[0]!r}.")
    if given.get("trend") and (roles.time not in by_name or monotone.get(roles.time)):
        raise PlboostError("A `trend` needs `time`, which must be a feature and not `monotone`.")


def check_validation(roles: Roles, own: pl.Schema, training: pl.Schema, earlier: Booster | None) -> None:
    roles.check_present(own)
    require_parts(_given_derived(roles, training, earlier), own)


def _given_derived(roles: Roles, schema: pl.Schema, earlier: Booster | None) -> tuple[Derived, ...]:
    return nested_parts(roles.features, schema) if earlier is None else earlier.derived


def check_loss(given: Mapping[str, Any], roles: Roles, loss: Loss) -> None:
    name, parts = type(loss).__name__, len(loss.parts())
    if loss.link not in LINKS:
        raise PlboostError(f"The `link` of {name} cannot be {loss.link!r}. {suggest(loss.link, LINKS)}")
    for option, value in (("exposure", roles.exposure), ("balance", given.get("balance"))):
        if value and loss.link != "log":
            raise PlboostError(
                f'`{option}` needs a loss with a log link, such as "poisson", and {name} has none.'
            )
    if loss.link == "softmax" and (roles.offset is not None or any(given.get("monotone", {}).values())):
        option = "monotone" if roles.offset is None else "offset"
        raise PlboostError(
            f"`{option}` has no meaning for many classes, which have an output each. Leave it out."
        )
    if not loss.is_row_by_row and roles.group is None:
        raise PlboostError("Ranking needs `group`, the column that says which query each row is of.")
    if isinstance(counts := given.get("n_estimators"), list) and len(counts) != parts:
        raise PlboostError(
            f"`n_estimators` must be a number, or a list with one for each quantile, not {counts}."
        )
    if moves := given.get("calibration"):
        fits = len(moves) == parts and all(
            move[0] in range(parts) and move[1] in range(parts) for move in moves
        )
        if not (fits and isinstance(loss, Quantile)):
            raise PlboostError("`calibration` must be False, or that of a model of the same quantiles.")
    if given.get("trend") and (
        loss.link == "softmax" or (given["trend"]["multiplies"] and loss.link != "identity")
    ):
        raise PlboostError(f"This `trend` does not suit {name}. Leave it out.")

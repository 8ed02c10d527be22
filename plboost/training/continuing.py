"""What a fit takes over from the model that it continues."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from plboost.data.roles import Roles
from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.trees.booster import Booster

_INHERITED = ("features", "weight", "offset", "exposure", "group", "time", "loss", "monotone", "interactions")


def inherited(arguments: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`fit`'s arguments, with the earlier model's `options` where those that define a model are left out."""
    return dict(arguments) | {name: options.get(name) for name in _INHERITED if arguments.get(name) is None}


def continued_roles(earlier: Booster, roles: Roles, loss: Loss, schema: pl.Schema) -> Roles:
    """The roles with the earlier model's features and classes, once it is known that it can be continued."""
    by_name = {feature.name: feature for feature in roles.features}
    if differing := {feature.name for feature in earlier.features} ^ set(by_name):
        raise PlboostError(
            f"`features` must be those of `init`, but they differ in {min(differing)!r}. Leave it out."
        )
    for option in ("offset", "exposure"):
        if getattr(roles, option) != (wanted := getattr(earlier, option)):
            raise PlboostError(f"`{option}` must be that of `init`, which is {wanted!r}. Leave it out.")
    classes = getattr(earlier.outputs, "classes", None)
    if (
        outputs := loss.outputs(classes)
    ).link != earlier.outputs.link or outputs.names != earlier.outputs.names:
        raise PlboostError(
            f"`loss` must have the {earlier.outputs.link.name} link and the outputs of `init`. Leave it out."
        )
    features = []
    for old in earlier.features:
        new = by_name[old.name]
        are_codes = old.type == "category" and schema[old.name].is_numeric()
        if "empty" not in (old.type, new.type) and not (old.accepts(new.dtype) or are_codes):
            raise PlboostError(f"Column {old.name!r} is {new.type} here, but {old.type} in `init`. Cast it.")
        features.append(new if old.type == "empty" else old)
    return replace(roles, features=tuple(features), classes=classes)

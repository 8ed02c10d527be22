"""Giving another library's model the names that its file lacks: of columns, categories and classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plboost.convert.foreign import Converter, ForeignModel
from plboost.data.schema import Feature
from plboost.data.spelling import respellings
from plboost.errors import PlboostError, suggest
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Classes, Outputs
from plboost.record import HISTORY_SCHEMA, Record
from plboost.trees.booster import Booster
from plboost.trees.strict import require


@dataclass(frozen=True)
class Naming:
    """What the user says, as `from_lightgbm` describes it."""

    features: Sequence[str] | None
    categories: Mapping[str, Sequence[Any]] | None
    classes: Sequence[Any] | None
    target: str
    offset: str | None
    exposure: str | None
    group: str | None
    estimator_classes: Sequence[Any]

    def __post_init__(self) -> None:
        for role in ("target", "offset", "exposure", "group"):
            if not isinstance(name := getattr(self, role), str) and (name is not None or role == "target"):
                raise PlboostError(f"`{role}` must be a column name, not {type(name).__name__}.")
        if not isinstance(self.categories, Mapping | None):
            raise PlboostError(
                '`categories` must map features to their labels, as {"size": ["small", "large"]} does.'
            )


def named_model(model: ForeignModel, naming: Naming) -> tuple[Booster, Record]:
    names = (
        model.names if naming.features is None else _distinct(naming.features, "features", len(model.names))
    )
    labels, unknown = _labels(model, names, naming.categories or {})
    features = tuple(
        Feature(name, "category" if index in labels else "empty" if index in unknown else kind)
        for index, (name, kind) in enumerate(zip(names, model.types, strict=True))
    )
    if naming.exposure is not None and model.link != LOG:
        raise PlboostError(
            f"`exposure` needs a log link, and this model has the {model.link.name} link. Use `offset`."
        )
    ensembles, derived = Converter(model, features, labels).convert()
    outputs, starts = _outputs(model, naming), tuple(model.starts.tolist())
    booster = Booster(features, naming.offset, outputs, starts, ensembles, naming.exposure, derived)
    history = pl.DataFrame(schema=HISTORY_SCHEMA)
    return booster, Record(
        naming.target, None, model.loss, _constraints(model, features), model.rows, history, naming.group
    )


def _label_text(label: Any) -> str:
    """As a column of such values is matched: 7.0 is "7"."""
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def _distinct(given: Any, option: str, count: int | None = None) -> list[str]:
    if isinstance(given, str | Mapping | set) or not hasattr(given, "__iter__"):
        raise PlboostError(f"`{option}` must be a list, not {type(given).__name__}.")
    names = list(map(_label_text, given))
    if len(set(names)) < len(names):
        raise PlboostError(f"`{option}` has a name twice. Give each once, in the order of training.")
    if count not in (None, len(names)):
        raise PlboostError(
            f"`{option}` has {len(names):,} names, but the model has {count:,}. Give each, in order."
        )
    return names


def _labels(
    model: ForeignModel, names: Sequence[str], given: Mapping[str, Any]
) -> tuple[dict[int, list[str]], set[int]]:
    """The labels of each feature that has them, and the unused features that may have some."""
    labels = {index: list(map(_label_text, listed)) for index, listed in model.labels.items()}
    require(all(len(set(listed)) == len(listed) for listed in labels.values()), "a label is repeated")
    index_of, spelled = (
        {name: index for index, name in enumerate(names)},
        respellings(names, list(map(str, given))),
    )
    settled = set()
    for key, listed in given.items():
        if (name := spelled.get(key, key)) not in index_of:
            raise PlboostError(f"`categories` names {key!r}, which is not a feature. {suggest(key, names)}")
        labels[index_of[name]] = _distinct(listed, f"categories[{key!r}]")
        settled.add(index_of[name])
    used, unknown = set(np.unique(model.trees.feature).tolist()), set()
    for candidates, reason in model.doubts:
        if settled.isdisjoint(candidates):
            if not used.isdisjoint(candidates):
                which = " or ".join(repr(names[index]) for index in candidates[:5])
                raise PlboostError(
                    f"The labels of {which} are unknown: {reason}. Give them, in order, with `categories`."
                )
            unknown.update(candidates)
    return labels, unknown


def _outputs(model: ForeignModel, naming: Naming) -> Outputs:
    count = {LOGIT: 2, SOFTMAX: len(model.starts)}.get(model.link)
    if naming.classes is not None:
        if count is None:
            raise PlboostError(
                "`classes` is for a classifier, and this model predicts numbers. Leave it out."
            )
        return Classes(model.link, tuple(_distinct(naming.classes, "classes", count)))
    own = list(naming.estimator_classes)
    if count is None or (
        model.link == LOGIT and own in ([], [0, 1])
    ):  # as a Boolean target keeps one probability
        return Outputs(model.link)
    return Classes(model.link, tuple(map(_label_text, own or range(count))))


def _constraints(model: ForeignModel, features: Sequence[Feature]) -> dict[str, Any]:
    """As options, which a fit that continues the model then keeps to."""
    require(
        len(model.monotone) <= len(features) and set(model.monotone) <= {-1, 0, 1},
        "its monotone constraints are wrong",
    )
    require(
        all(0 <= at < len(features) for group in model.interactions for at in group),
        "its interactions are wrong",
    )
    monotone = {each.name: way for each, way in zip(features, model.monotone, strict=False) if way}
    interactions = [[features[index].name for index in group] for group in model.interactions]
    return {name: value for name, value in (("monotone", monotone), ("interactions", interactions)) if value}

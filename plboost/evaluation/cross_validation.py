"""`pb.cross_validate`."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.data.roles import FeatureChoice, Roles
from plboost.data.schema import count_missing, require_columns, unnamed
from plboost.errors import PlboostError, require_whole
from plboost.fitting import fit
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.losses.catalogue import resolve_loss
from plboost.model import Model
from plboost.runtime.arrays import Bools, Ints

_MAX_FOLDS = 10_000
_NEVER_HELD_OUT = -1


class CrossValidation(NamedTuple):
    #: For each fold: `training_rows`, `trees`, and the columns of `Model.evaluate` on the rows held out.
    metrics: pl.DataFrame
    #: For each row of the data, in order: its `fold`, and the `prediction` of the model that did not see it.
    predictions: pl.DataFrame


def cross_validate(
    data: Any,
    target: str,
    *,
    folds: int | str = 5,
    group: str | None = None,
    time: str | None = None,
    features: FeatureChoice = None,
    seed: int = 0,
    storage_options: StorageOptions = None,
    **options: Any,
) -> CrossValidation:
    """Fit a model for each fold, with `options` as for `pb.fit`, and measure it on the rows held out.

    `folds` is a count, or a column that gives each row's fold. Rows with the same `group` stay together. With
    `time`, each fold is a period, and its model is trained only on earlier rows.

    >>> claims = pl.DataFrame({"region": ["north", "south"] * 50, "amount": [100.0, 900.0] * 50})
    >>> metrics, predictions = cross_validate(claims, "amount", folds=4, n_estimators=20)
    >>> metrics["rows"].to_list(), predictions.columns
    ([25, 25, 25, 25], ['fold', 'prediction'])
    """
    if options.get("checkpoint") is not None:
        raise PlboostError("`checkpoint` resumes one fit, and cross-validation makes several. Leave it out.")
    if not isinstance(folds, str):
        folds = require_whole("folds", folds, 2, _MAX_FOLDS)
    elif group is not None or time is not None:
        raise PlboostError("A `folds` column already says how rows are split. Leave out `group` and `time`.")
    random = np.random.default_rng(require_whole("seed", seed, 0, 2**64 - 1))
    keys = {"folds": folds if isinstance(folds, str) else None, "group": group, "time": time}
    rows, roles = _read(data, target, features, keys, options, storage_options)

    labels: pl.Series | None = None
    if isinstance(folds, str):
        fold_of, labels = _ranks(rows[folds], "folds", 2), unnamed(rows[folds]).unique().sort()
    elif time is not None:
        fold_of = _periods(rows[time], folds)
    elif group is not None:
        fold_of = _by_group(_ranks(rows[group], "group", folds), folds, random)
    else:
        fold_of = _dealt(rows[target] if _has_classes(options) else None, rows.height, folds, random)
    fold = pl.Series("fold", fold_of).replace(_NEVER_HELD_OUT, None)
    fold = fold if labels is None else labels.gather(fold).alias("fold")

    groups = _ranks(rows[group], "group", 2) if group is not None and time is not None else None
    metrics, parts, places = [], [], []
    for training, held_out in _splits(fold_of, time is not None, groups):
        label, unseen = fold.filter(held_out).head(1), rows.filter(held_out)
        try:
            model = fit(
                rows.filter(training),
                target,
                features=roles.feature_names,
                seed=seed,
                storage_options=storage_options,
                **options,
            )
            measured = model.evaluate(unseen)
        except PlboostError as error:
            raise PlboostError(f"In fold {label.item()}: {error}") from None
        sizes = {"training_rows": model.record.rows, "trees": model.n_trees}
        about = pl.DataFrame({"fold": label} | {name: [size] for name, size in sizes.items()})
        metrics.append(about.join(measured, how="cross", maintain_order="right"))
        parts.append(model.predict(unseen))
        places.append(np.flatnonzero(held_out))

    predicted = np.concatenate(places)
    position = pl.Series(dtype=pl.Int64).clear(rows.height).scatter(predicted, np.arange(len(predicted)))
    return CrossValidation(pl.concat(metrics), pl.DataFrame([fold, pl.concat(parts).gather(position)]))


def _read(
    data: Any,
    target: str,
    features: FeatureChoice,
    keys: dict[str, str | None],
    options: dict[str, Any],
    storage_options: StorageOptions,
) -> tuple[pl.DataFrame, Roles]:
    """The columns needed, collected once: a lazy query may order its rows differently each time it runs."""
    offset = options.get("offset")
    if isinstance(init := options.get("init"), Model):
        features = init.features if features is None else features
        offset = init.booster.offset if offset is None else offset
    named = {option: name for option, name in keys.items() if name is not None}
    source = open_source(data, storage_options=storage_options)
    with source.reading():
        schema = source.frame.collect_schema()
        for option, name in named.items():
            if not isinstance(name, str):
                raise PlboostError(f"`{option}` must be a column name, not {type(name).__name__}.")
            require_columns([name], schema, f"`{option}`")
        # A held-out group or fold is one that the model never saw, so it is no use as a feature.
        labels = [name for option, name in named.items() if option != "time"]
        chosen = cs.all() - cs.by_name(labels) if features is None else features
        roles = Roles.resolve(schema, target, chosen, options.get("weight"), offset)
        needed = dict.fromkeys([*roles.feature_names, *roles.numbers.values(), *named.values()])
        return source.frame.select(cs.by_name(needed)).collect(), roles


def _has_classes(options: dict[str, Any]) -> bool:
    return options.get("loss") is not None and resolve_loss(options["loss"]).link == "logit"


def _ranks(values: pl.Series, option: str, least: int) -> Ints:
    """Each row's place among the column's distinct values, of which there must be at least `least`."""
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise PlboostError(
            f"The `{option}` column {values.name!r} has dtype {values.dtype}. Use a plain column."
        )
    if missing := count_missing(values):
        raise PlboostError(
            f"The `{option}` column {values.name!r} is missing in {missing:,} of the rows. "
            "Filter them out or fill them."
        )
    if (distinct := unnamed(values).n_unique()) < least:
        raise PlboostError(
            f"The `{option}` column {values.name!r} has {distinct} distinct values, and these folds need {least}. "
            "Use fewer `folds` or another column."
        )
    return (unnamed(values).rank("dense").cast(pl.Int64) - 1).to_numpy()


def _dealt(classes: pl.Series | None, rows: int, folds: int, random: np.random.Generator) -> Ints:
    """Shuffled rows dealt in turn, one class after the other, so that each fold has its share of both."""
    if rows < folds:
        raise PlboostError(f"The data has {rows} rows, too few for {folds} `folds`. Use fewer.")
    order = random.permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes.cast(pl.Float64).to_numpy()[order], stable=True)]
    fold_of = np.empty(rows, np.int64)
    fold_of[order] = np.arange(rows) % folds
    return fold_of


def _by_group(groups: Ints, folds: int, random: np.random.Generator) -> Ints:
    """Each group, the largest first, joins the fold with the fewest rows."""
    sizes = np.bincount(groups)
    order, fold_of = random.permutation(len(sizes)), np.empty(len(sizes), np.int64)
    loads = [(0, fold) for fold in range(folds)]
    for group in order[np.argsort(-sizes[order], stable=True)].tolist():
        load, fold_of[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return fold_of[groups]


def _periods(times: pl.Series, folds: int) -> Ints:
    """`folds` + 1 periods of nearly equal rows, with equal times kept together. The first is never held out."""
    if not (times.dtype.is_temporal() or times.dtype.is_numeric()):
        raise PlboostError(
            f"The `time` column {times.name!r} has dtype {times.dtype}. Cast it to a date or number."
        )
    ranks = _ranks(times, "time", folds + 1)
    reached = np.cumsum(np.bincount(ranks))
    starts = [0]
    for period in range(1, folds + 1):
        even = int(np.abs(reached - len(ranks) * period / (folds + 1)).argmin()) + 1
        starts.append(min(max(even, starts[-1] + 1), len(reached) - 1 - folds + period))
    return np.searchsorted(starts[1:], ranks, side="right") + _NEVER_HELD_OUT


def _splits(fold_of: Ints, in_time: bool, groups: Ints | None) -> Iterator[tuple[Bools, Bools]]:
    """For each fold, the rows to train on and those held out."""
    for fold in range(fold_of.max() + 1):
        held_out = fold_of == fold
        training = fold_of < fold if in_time else ~held_out
        if groups is not None:
            training &= ~np.isin(groups, groups[held_out])
            if not training.any():
                raise PlboostError(
                    f"Every `group` before fold {fold} recurs in it, so nothing is left to train on. "
                    "Leave out `group` or `time`."
                )
        yield training, held_out

"""`pb.cross_validate`."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.data.labels import classes_of, labels_in
from plboost.data.roles import FeatureChoice, Roles
from plboost.data.schema import TEXT, named_in, require_columns
from plboost.errors import PlboostError, is_number, require_whole
from plboost.evaluation.evaluate import Metrics, evaluate
from plboost.evaluation.folds import make_folds
from plboost.evaluation.groups import listed
from plboost.evaluation.judged import log_softmax, raw_by_class
from plboost.fitting import fit
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.losses.catalogue import describe_loss, resolve_loss
from plboost.losses.links import SOFTMAX
from plboost.losses.outputs import Classes
from plboost.losses.softmax import Softmax
from plboost.model import Model
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.runtime.progress import log
from plboost.scoring.scorer import Scorer
from plboost.training.checking import refuse_unknown
from plboost.training.continuing import inherited

_MAX_FOLDS = 10_000
_OPTIONS = ["folds", "metrics", *(fit.__kwdefaults__ or ())]
_ROLES = ("features", "weight", "offset", "exposure", "group", "time")


class CrossValidation(NamedTuple):
    #: For each fold: `training_rows`, `trees`, and the columns of `Model.evaluate` on the rows held out.
    metrics: pl.DataFrame
    #: For each row of the data, in order: its `fold`, and the `prediction` of the model that did not see it.
    predictions: pl.DataFrame


def cross_validate(
    data: Any,
    target: str | pl.Expr,
    *,
    folds: int | str = 5,
    group: str | None = None,
    time: str | None = None,
    features: FeatureChoice = None,
    metrics: Metrics = None,
    seed: int = 0,
    storage_options: StorageOptions = None,
    **options: Any,
) -> CrossValidation:
    """Fit a model for each fold, and measure it on the rows held out.

    Args:
        data: Anything that `pb.fit` takes, in a fixed row order. The columns needed are held in memory.
        target: The column to predict, or an expression. Each fold gets its share of each class.
        folds: How many folds, or a column that gives each row's fold.
        group: A column whose rows stay in one fold, and together within each fit. For ranking, the query.
        time: A column of dates or numbers. Each fold is then a period, with a model of earlier rows that is
            fitted for later times.
        features: Names or Polars selectors. By default, every column that has no other role.
        metrics: Names such as "auc", or `pb.Metric`s, in place of the usual columns of `Model.evaluate`.
        seed: For the folds and for each fit.
        storage_options: Settings and credentials for an object store, named as Polars names them.
        options: Any others of `pb.fit` but `checkpoint`, for each fold's fit.

    >>> claims = pl.DataFrame({"region": ["north", "south"] * 50, "amount": [100.0, 900.0] * 50})
    >>> metrics, predictions = cross_validate(claims, "amount", folds=4, n_estimators=20)
    >>> metrics["rows"].to_list(), predictions.columns
    ([25, 25, 25, 25], ['fold', 'prediction'])
    """
    refuse_unknown(options, _OPTIONS, "`cross_validate`", {"folds": "cv nfold n_splits"})
    if options.get("checkpoint") is not None:
        raise PlboostError("`checkpoint` resumes one fit, and cross-validation makes several. Leave it out.")
    if not isinstance(folds, str):
        folds = require_whole("folds", folds, 2, _MAX_FOLDS)
    elif time is not None:
        raise PlboostError("A `folds` column already says how rows are split. Leave out `time`.")
    seed = require_whole("seed", seed, 0, 2**64 - 1)
    metrics = None if metrics is None else listed(metrics)
    options |= {"features": features, "group": group, "time": time, "storage_options": storage_options}
    if isinstance(init := options.get("init"), Model):
        options = inherited(options, init.options)
    rows, roles = _read(data, target, folds, options)
    options |= {"features": roles.feature_names, "weight": roles.weight, "seed": seed}
    if roles.computed and not (options.get("validation") is None or is_number(options["validation"])):
        table = open_source(
            options["validation"], storage_options=storage_options, dtypes=roles.dtypes, names=roles.names
        )
        options["validation"] = roles.with_computed(table.frame)

    @cache
    def all_classes() -> tuple[str, ...]:
        labels = labels_in(roles.target, [(roles.read(rows.lazy()).collect(), None)])
        return classes_of(labels, roles.target, rows.schema[roles.target], asked_for=True)

    stratum = roles.target if _has_classes(rows.schema[roles.target], options.get("loss")) else None
    fold, splits = make_folds(rows, folds, roles.group, roles.time, stratum, seed)
    measured, parts, places = [], [], []
    for training, held_out in splits:
        label, unseen = fold.filter(held_out).head(1), rows.filter(held_out)
        log.info("Fold %r", label.item())
        try:
            model = fit(rows.filter(training), roles.target, **options)
            scorer, record = model.scorer, model.record
            if model.classes is not None and set(model.classes) < set(all_classes()):
                scorer, record = _with_every_class(model, all_classes())
            found = evaluate(scorer, record, unseen, None, None, metrics)
        except PlboostError as error:
            raise PlboostError(f"In fold {label.item()}: {error}") from None
        about = pl.DataFrame({"fold": label, "training_rows": [record.rows], "trees": [model.n_trees]})
        measured.append(about.join(found, how="cross", maintain_order="right"))
        parts.append(scorer.predict(unseen))
        places.append(np.flatnonzero(held_out))

    predicted = np.concatenate(places)
    position = pl.Series(dtype=pl.Int64).clear(rows.height).scatter(predicted, np.arange(len(predicted)))
    return CrossValidation(pl.concat(measured), pl.DataFrame([fold, pl.concat(parts).gather(position)]))


def _read(
    data: Any, target: str | pl.Expr, folds: int | str, options: dict[str, Any]
) -> tuple[pl.DataFrame, Roles]:
    """The columns needed. A target or weight is computed over all rows, since it may read their neighbours."""
    given, columns = [folds] if isinstance(folds, str) else [], [options.get(role) for role in _ROLES]
    names = named_in(target, folds, *columns)
    source = open_source(data, storage_options=options["storage_options"], names=names)
    with source.reading():
        source.require_fixed_order("Collect it first, and keep that frame to set the predictions beside")
        schema = source.frame.collect_schema()
        require_columns(given, schema, "`folds`")
        # A held-out fold is one that the model never saw, so it is no use as a feature.
        unused = [*given, *source.index_columns]
        roles = Roles.resolve(schema, target, *columns, not_features=unused)
        needed = dict.fromkeys([*roles.feature_names, *roles.columns.values(), *given])
        return roles.with_computed(source.frame).select(cs.by_name(needed)).collect(), roles


def _has_classes(target: pl.DataType, loss: object) -> bool:
    if loss is None:
        return target in (*TEXT, pl.Boolean)
    return resolve_loss(loss).link in ("logit", "softmax")


def _with_every_class(model: Model, classes: tuple[str, ...]) -> tuple[Scorer, Record]:
    """For a fold whose training rows lack a class: its probability is that of half a row among them."""
    known, unseen = [classes.index(label) for label in model.classes or ()], -np.log(2 * model.record.rows)

    class Widened(Scorer):
        def raw(self, frame: pl.DataFrame) -> Floats:
            raw = np.full((len(classes), frame.height), unseen)
            raw[known] = log_softmax(raw_by_class(model.scorer.raw(frame)))
            return raw

    booster = replace(model.booster, outputs=Classes(SOFTMAX, classes))
    return Widened(booster), replace(model.record, loss=describe_loss(Softmax()))

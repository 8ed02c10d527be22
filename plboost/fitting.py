"""`pb.fit`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Never

import polars as pl

from plboost.data.labels import classes_of, labels_in
from plboost.data.roles import FeatureChoice, Roles
from plboost.data.schema import TEXT, named_in
from plboost.errors import PlboostError, is_number
from plboost.evaluation.metrics import Metric, resolve_metric
from plboost.evaluation.watch import make_profile
from plboost.io.sources import Source, open_source
from plboost.io.storage.locations import PathLike, StorageOptions
from plboost.losses.base import Loss
from plboost.losses.catalogue import describe_loss, resolve_loss
from plboost.losses.likelihood import LogLoss
from plboost.losses.regression import SquaredError
from plboost.losses.softmax import Softmax
from plboost.model import Model
from plboost.record import Record
from plboost.runtime.forks import refuse_if_forked
from plboost.training.checking import (
    check_columns,
    check_loss,
    check_stopping,
    check_validation,
    refuse_unknown,
)
from plboost.training.continuing import continued_roles, inherited
from plboost.training.options import given_options
from plboost.training.round import Round
from plboost.trees.booster import Booster

if TYPE_CHECKING:
    from plboost.training.table import Table


def fit(
    data: Any,
    target: str | pl.Expr,
    *,
    features: FeatureChoice = None,
    weight: str | pl.Expr | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    group: str | None = None,
    time: str | None = None,
    loss: str | Loss | Mapping[str, Any] | None = None,
    n_estimators: int | Sequence[int] | None = None,
    learning_rate: float | None = None,
    warmup_rounds: int | None = None,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    min_samples_leaf: int | None = None,
    l2_regularization: float | None = None,
    max_bins: int | None = None,
    subsample: float | None = None,
    max_features: float | None = None,
    split_noise: float | None = None,
    category_smoothing: float | None = None,
    category_penalty: float | None = None,
    category_min_rows: int | None = None,
    category_groups: int | None = None,
    monotone: Mapping[str, int] | None = None,
    interactions: Sequence[Sequence[str]] | None = None,
    derived: bool | Sequence[Sequence[str]] | None = None,
    members: bool | Sequence[Mapping[str, float]] | None = None,
    trend: bool | Mapping[str, Any] | None = None,
    balance: bool | None = None,
    calibration: bool | Sequence[Sequence[float]] | None = None,
    init: float | Model | None = None,
    validation: Any = None,
    early_stopping_rounds: int | None = None,
    metric: str | Metric | None = None,
    callbacks: Sequence[Callable[[Round], object]] = (),
    seed: int = 0,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
    histograms: Literal["numba", "polars"] = "numba",
    **unknown: Never,
) -> Model:
    """Fit gradient-boosted trees to `target`.

    An option left as None is chosen from the data. `Model.options` shows each choice, and repeats the fit.

    Args:
        data: A DataFrame, a LazyFrame, a path or glob, a table, `pb.scan(...)`, or anything that exports Arrow.
        target: The column to predict, or an expression. Text, Categorical and Enum targets are classes.
        features: Names or Polars selectors. By default, every column that has no other role.
        weight: A column or an expression that gives each row's weight, 0 or more.
        offset: A column that is added to the raw prediction, in fitting and in scoring.
        exposure: A column, such as years at risk, that multiplies the prediction of a loss with a log link.
        group: A column whose rows belong together and never straddle a holdout. For ranking, the query.
        time: A column of dates or numbers. The model is for later times, so the latest rows make its choices.
        loss: A name or a `pb.Loss`. By default squared error, or log loss or softmax for Booleans and classes.
        n_estimators: How many trees; with `validation`, the most. A quantile set also takes one for each level.
        learning_rate: The share of each tree that is added, above 0 and below 2.
        warmup_rounds: The rate rises evenly from 0 to `learning_rate` over this many first rounds.
        max_depth: The most splits on a path, from 0 to 16.
        max_leaf_nodes: Grow best gain first, to this many leaves.
        min_samples_leaf: The fewest sampled rows in a leaf.
        l2_regularization: λ: each leaf is multiplied by H/(H + λ), where H is its summed Hessian or weight.
        max_bins: The most bins for each feature, from 2 to 255.
        subsample: The fraction of rows that chooses each tree's splits.
        max_features: The fraction of features tried at each node.
        split_noise: Each candidate split's score is multiplied by exp(this times a normal draw).
        category_smoothing: A category's mean pseudo-residual is pulled to its node's, as if by this many rows.
        category_penalty: What a split into sets pays for each category, as a share of what noise would gain.
        category_min_rows: A category with fewer rows in a node takes the node's mean.
        category_groups: With more categories than bins, the rarer ones go in this many bins by their targets.
        monotone: Features that the prediction only rises or only falls with, as in `{"age": 1, "price": -1}`.
        interactions: Lists of features that may share a path. A feature in no list stands alone.
        derived: False for no automatic features, or a list of them such as `[["weekday", "day"]]`.
        members: False for no averaging, or unlike models that take turns, as in `[{"max_depth": 4}, {}]`.
        trend: False for no trend with `time`, or the one that `Model.options` shows.
        balance: Whether a log-link model's predictions add up to the training total. By default they do.
        calibration: False leaves quantiles as fitted. By default plboost's own holdout makes their levels true.
        init: A Model to continue, which supplies its columns, loss and constraints; or a raw starting constant.
        validation: A table, a path, or a fraction of `data`, that picks the best round and is never trained on.
        early_stopping_rounds: Stop when the best round is this far back.
        metric: What picks the best round in place of the loss: a name such as "auc", or a `pb.Metric`.
        callbacks: Functions that are given a `pb.Round` after each round. True stops the fit and keeps the model.
        seed: For sampling and holdouts.
        progress: Whether to show a bar. By default it shows on a terminal and in a notebook.
        storage_options: Settings and credentials for an object store, named as Polars names them.
        client: A Dask client, whose workers then do the fit.
        checkpoint: A local file to which each round is appended. Run the same fit again to resume.
        histograms: "polars" computes split statistics as group-bys too. It gives the same model, far more slowly.

    >>> claims = pl.DataFrame({"region": ["north", "south"] * 50, "amount": [100.0, 900.0] * 50})
    >>> model = fit(claims, "amount", loss="huber", n_estimators=200)
    >>> claims.head(2).select(model.expr().round()).to_series().to_list()
    [100.0, 900.0]
    """
    arguments = dict(locals())
    refuse_if_forked()
    refuse_unknown(unknown, fit.__kwdefaults__ or ())
    earlier = init if isinstance(init, Model) else None
    if earlier is not None:
        arguments = inherited(arguments, earlier.options)
    elif init is not None and not (is_number(init) and math.isfinite(init)):  # type: ignore[arg-type]
        raise PlboostError(f"`init` must be a finite number or a Model, not {init!r}.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise PlboostError(f"`callbacks` must be a list of functions, not {callbacks!r}.")
    given = given_options(arguments)
    check_stopping(given, validation)
    booster = None if earlier is None else earlier.booster
    chosen = None if arguments["loss"] is None else resolve_loss(arguments["loss"])

    columns = [arguments[role] for role in ("features", "weight", "offset", "exposure", "group", "time")]
    named = named_in(target, *columns)
    has_classes = chosen is None or chosen.link == "softmax"
    numbers = [*columns[1:4], None if has_classes else target]
    dtypes = None if booster is None else booster.dtypes
    source = open_source(data, storage_options=storage_options, dtypes=dtypes, names=named, numbers=numbers)
    with source.reading():
        schema = source.frame.collect_schema()
        roles = Roles.resolve(schema, target, *columns, not_features=source.index_columns)
        dtype = roles.with_computed(source.frame).collect_schema()[roles.target]
    if booster is not None and chosen is not None:
        roles = continued_roles(booster, roles, chosen, schema)
    check_columns(given, roles, schema, booster)

    from plboost.training.checkpoint import checkpoint_path
    from plboost.training.preparing import Prepared
    from plboost.training.run import Request, train  # loads Numba

    log = None if checkpoint is None else checkpoint_path(checkpoint)
    with ExitStack() as tables:
        table = _open_table(source, replace(roles, classes=None), chosen, client, tables)
        if booster is None:
            roles, chosen = _with_classes(table, roles, chosen, dtype)
        assert chosen is not None
        roles.check_present(schema)
        check_loss(given, roles, chosen)
        metric = "ndcg" if metric is None and not chosen.is_row_by_row else metric
        first = chosen.parts()[0]
        judge = None if metric is None else resolve_metric(metric, first.outputs(roles.classes), first)
        held_out = None
        if validation is not None and not is_number(validation):
            other = open_source(
                validation, storage_options=storage_options, dtypes=roles.dtypes, names=roles.names
            )
            needed = _for_validation(roles, chosen, given, booster)
            with other.reading():
                check_validation(needed, other.frame.collect_schema(), schema, booster)
            held_out = _open_table(other, replace(needed, classes=None), chosen, client, tables), needed
        prepared = Prepared(source, table, held_out, roles, chosen, booster, given.get("seed", 0))
        start, share = (float(value) if is_number(value) else None for value in (init, validation))  # type: ignore[arg-type]
        trained = train(Request(prepared, chosen, given, start, share, judge, callbacks, progress, log))

    options = trained.settings.record() | {"init": start, "validation": share}
    if share is None:  # it would have nothing to watch in a fit of these options
        options["early_stopping_rounds"] = None
    elif metric is not None:
        options["metric"] = metric if isinstance(metric, str) else {"name": "custom", "metric": metric.name}
    histories = [trained.history] if earlier is None else [earlier.record.history, trained.history]
    profile = make_profile(
        trained.booster, prepared.sample, prepared.rows, None if earlier is None else earlier.record.profile
    )
    record = Record(
        roles.target,
        roles.weight,
        describe_loss(chosen),
        options,
        trained.rows,
        pl.concat(histories, how="diagonal"),
        roles.group,
        roles.time,
        profile,
        None if roles.computed is None else dict(roles.computed),
    )
    return Model(trained.booster, record)


def _open_table(source: Source, roles: Roles, loss: Loss | None, client: Any, tables: ExitStack) -> "Table":
    if client is None:
        from plboost.training.table import LocalTable

        return LocalTable(source, roles)
    from plboost.cluster.table import open_cluster_table

    return tables.enter_context(open_cluster_table(client, source, roles, loss))


def _with_classes(table: "Table", roles: Roles, loss: Loss | None, dtype: pl.DataType) -> tuple[Roles, Loss]:
    """The roles with the target's classes if it has them, and the loss, which by default follows the target."""
    from plboost.training.table import Reading

    link = None if loss is None else loss.link
    if link != "softmax" and not (dtype in TEXT and link in (None, "logit")):
        return roles, loss or (LogLoss() if dtype == pl.Boolean else SquaredError())
    labels = set().union(*table.scan(Reading(roles), partial(labels_in, roles.target)))
    classes = classes_of(labels, roles.target, dtype, asked_for=loss is not None)
    if loss is None or type(loss) is LogLoss:
        loss = LogLoss() if len(classes) == 2 else Softmax()
    elif link == "logit" and len(classes) > 2:
        raise PlboostError(
            f"{type(loss).__name__} is for two classes, and {roles.target!r} has {len(classes)}."
        )
    return replace(roles, classes=classes), loss


def _for_validation(roles: Roles, loss: Loss, given: Mapping[str, Any], earlier: Booster | None) -> Roles:
    """A validation table is never split, so it needs a group only to rank, and a time only for a trend."""
    has_trend = given.get("trend") or (earlier is not None and earlier.trend is not None)
    return replace(
        roles, group=None if loss.is_row_by_row else roles.group, time=roles.time if has_trend else None
    )

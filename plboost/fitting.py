"""`pb.fit`."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Never

import polars as pl

from plboost.data.roles import FeatureChoice, Roles
from plboost.errors import PlboostError, is_number, suggest
from plboost.io.sources import Source, open_source
from plboost.io.storage.locations import PathLike, StorageOptions
from plboost.losses.base import Loss
from plboost.losses.catalogue import describe_loss, quantile_levels, resolve_loss
from plboost.model import Model
from plboost.record import Record
from plboost.training.options import Options
from plboost.trees.booster import Booster

if TYPE_CHECKING:
    from plboost.training.table import Table


def fit(
    data: Any,
    target: str,
    *,
    features: FeatureChoice = None,
    weight: str | None = None,
    offset: str | None = None,
    loss: str | Loss | None = None,
    n_estimators: int | None = None,
    learning_rate: float | None = None,
    max_depth: int | None = None,
    max_leaf_nodes: int | None = None,
    min_samples_leaf: int | None = None,
    l2_regularization: float | None = None,
    max_bins: int | None = None,
    subsample: float | None = None,
    max_features: float | None = None,
    init: float | Model | None = None,
    monotone: Mapping[str, int] | None = None,
    interactions: Sequence[Sequence[str]] | None = None,
    validation: Any = None,
    early_stopping_rounds: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
    client: Any = None,
    checkpoint: PathLike | None = None,
    histograms: Literal["numba", "polars"] = "numba",
    **unknown: Never,
) -> Model:
    """Fit gradient-boosted trees to `target`. docs/reference.md describes every option.

    `data` is a DataFrame, a LazyFrame, a path or glob, or any table that exports Arrow. The default `loss` is
    squared error, or that of the model given as `init`. An option left as None is chosen from the data, and
    `Model.options` shows the choice.

    >>> claims = pl.DataFrame({"region": ["north", "south"] * 50, "amount": [100.0, 900.0] * 50})
    >>> model = fit(claims, "amount", loss="huber", n_estimators=200)
    >>> claims.head(2).select(model.expr().round()).to_series().to_list()
    [100.0, 900.0]
    """
    for name in unknown:
        raise PlboostError(f"`fit` has no option `{name}`. {suggest(name, fit.__kwdefaults__ or ())}")
    options = Options(
        n_estimators=n_estimators,
        learning_rate=learning_rate,
        max_depth=max_depth,
        max_leaf_nodes=max_leaf_nodes,
        min_samples_leaf=min_samples_leaf,
        l2_regularization=l2_regularization,
        max_bins=max_bins,
        subsample=subsample,
        max_features=max_features,
        monotone=monotone,
        interactions=interactions,
        early_stopping_rounds=early_stopping_rounds,
        seed=seed,
        histograms=histograms,
    )
    _check_stopping(options, validation)
    if isinstance(init, Model):
        features = init.features if features is None else features
        offset = init.booster.offset if offset is None else offset
        if loss is None and (loss := init.loss) is None:
            raise PlboostError("`init` was trained with your own loss. Pass that loss again as `loss`.")
    loss = resolve_loss("squared_error" if loss is None else loss)

    source = open_source(data, storage_options=storage_options)
    with source.reading():
        roles = Roles.resolve(source.frame.collect_schema(), target, features, weight, offset)
    roles.check_constraints(options.monotone, options.interactions)
    if isinstance(init, Model):
        roles = _continued(init.booster, roles, loss)
    elif init is not None and not (is_number(init) and math.isfinite(init)):
        raise PlboostError(f"`init` must be a finite number or a Model, not {init!r}.")

    from plboost.training.checkpoint import checkpoint_path
    from plboost.training.run import Request, train  # loads Numba

    log = None if checkpoint is None else checkpoint_path(checkpoint)
    with ExitStack() as tables:
        held_out: Table | float | None = None
        if is_number(validation):
            held_out = float(validation)
        elif validation is not None:
            other = open_source(validation, storage_options=storage_options, dtypes=roles.dtypes)
            with other.reading():
                roles.check_present(other.frame.collect_schema())
            held_out = _open_table(other, roles, client, tables)
        start = init.booster if isinstance(init, Model) else None if init is None else float(init)
        table = _open_table(source, roles, client, tables)
        request = Request(source, table, roles, loss, options, start, held_out, progress, log)
        trained = train(request)

    history = (
        pl.concat([init.record.history, trained.history]) if isinstance(init, Model) else trained.history
    )
    record = Record(target, weight, describe_loss(loss), trained.settings.record(), trained.rows, history)
    return Model(trained.booster, record)


def _open_table(source: Source, roles: Roles, client: Any, tables: ExitStack) -> "Table":
    if client is None:
        from plboost.training.table import LocalTable

        return LocalTable(source, roles)
    from plboost.cluster.table import open_cluster_table

    return tables.enter_context(open_cluster_table(client, source, roles))


def _check_stopping(options: Options, validation: Any) -> None:
    if isinstance(validation, bool) or (is_number(validation) and not 0 < validation < 1):
        raise PlboostError(
            f"`validation` must be a table, or a fraction above 0 and below 1, not {validation!r}."
        )
    if validation is None and None not in (options.early_stopping_rounds, options.n_estimators):
        raise PlboostError(
            "`early_stopping_rounds` has nothing to watch when `n_estimators` is fixed. "
            "Give `validation`, or leave `n_estimators` out."
        )


def _continued(earlier: Booster, roles: Roles, loss: Loss) -> Roles:
    """The roles with features in the earlier model's order, once it is known that it can be continued."""
    by_name = {feature.name: feature for feature in roles.features}
    names = [feature.name for feature in earlier.features]
    if differing := set(names) ^ set(by_name):
        raise PlboostError(
            f"`features` must be those of `init`, but they differ in {min(differing)!r}. Leave it out."
        )
    if roles.offset != earlier.offset:
        raise PlboostError(f"`offset` must be that of `init`, which is {earlier.offset!r}. Leave it out.")
    if (loss.link, quantile_levels(loss)) != (earlier.link, earlier.quantiles):
        raise PlboostError(
            f"`loss` must have the {earlier.link} link and the outputs of `init`. Leave it out."
        )
    return replace(roles, features=tuple(by_name[name] for name in names))

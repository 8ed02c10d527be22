"""A model's trees as a frame: a row for each node, in the data's own terms."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.ordered import NANOSECONDS, Threshold
from plboost.data.schema import Feature
from plboost.runtime.arrays import Array, Ints
from plboost.scoring.program import used_features
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

_TEMPORAL = ("date", "datetime", "time", "duration")
_CATEGORIES_NAMED = 4
_CELLS_AT_ONCE = 1 << 22
_INT64 = np.iinfo(np.int64)


def node_table(booster: Booster) -> pl.DataFrame:
    dtypes = _split_dtypes(booster)
    tables = []
    for output in range(len(booster.starts)):
        label = {} if booster.quantiles is None else {"quantile": pl.lit(booster.quantiles[output])}
        trees_before = 0
        for ensemble in booster.ensembles_of(output):
            nodes = _nodes(booster.features, ensemble, trees_before, dtypes)
            tables.append(nodes.with_columns(**label).select(*label, *nodes.columns))
            trees_before += len(ensemble)
    return pl.concat(tables)


def _split_dtypes(booster: Booster) -> dict[str, pl.DataType]:
    """The columns that say how a node splits. A column holds one dtype, so each kind of time has its own."""
    dtypes: dict[str, pl.DataType] = {"condition": pl.String(), "threshold": pl.Float64()}
    for kind in _TEMPORAL:
        if chosen := [index for index, feature in enumerate(booster.features) if feature.type == kind]:
            zones = {booster.features[index].time_zone for index in chosen}
            feature = Feature("", booster.features[chosen[0]].type, zones.pop() if len(zones) == 1 else "UTC")
            every = [ensemble.bins[index] for ensemble in booster.ensembles for index in chosen]
            edges = [edge for bins in every if isinstance(bins, OrderedBins) for edge in bins.edges]
            dtypes[f"threshold_{kind}"] = _exact_dtype(feature, edges)
    every = [bins for ensemble in booster.ensembles for bins in ensemble.bins]
    names = {name for bins in every if isinstance(bins, CategoryBins) for name in bins.categories}
    # An Enum, because thousands of splits may each list thousands of names.
    categories = pl.List(pl.Enum(pl.Series(sorted(names), dtype=pl.String)))
    return dtypes | {"left_categories": categories, "right_categories": categories}


def _exact_dtype(feature: Feature, edges: Sequence[Threshold]) -> pl.DataType:
    needs_nanoseconds = any(edge % 1000 for edge in edges) and all(abs(edge) < _INT64.max for edge in edges)
    if feature.type == "datetime" and needs_nanoseconds:
        return pl.Datetime("ns", feature.time_zone)
    return pl.Duration("ns") if feature.type == "duration" and needs_nanoseconds else feature.dtype


def _nodes(
    features: Sequence[Feature], ensemble: Ensemble, trees_before: int, dtypes: dict[str, pl.DataType]
) -> pl.DataFrame:
    nodes, is_split, first = (
        ensemble.nodes,
        pl.lit(pl.Series(ensemble.is_split)),
        ensemble.roots[ensemble.tree_of],
    )
    described = [pl.DataFrame(schema=dtypes).clear(1)]  # a leaf's
    row_of, rows = np.zeros(len(first), np.int64), 1
    for index in used_features(ensemble):
        splits, bins = np.flatnonzero(nodes.feature == index), ensemble.bins[index]
        if isinstance(bins, CategoryBins):
            table, row = (
                _category_splits(features[index], bins, ensemble, splits, dtypes),
                np.arange(len(splits)),
            )
        else:
            table, row = _ordered_splits(features[index], bins, dtypes), nodes.cut[splits] - 1
        described.append(table)
        row_of[splits], rows = rows + row, rows + table.height

    def at_splits(values: Array | pl.Series) -> pl.Expr:
        return pl.when(is_split).then(pl.Series(values))

    place = {
        "tree": ensemble.tree_of + trees_before,
        "node": np.arange(len(first)) - first,
        "depth": ensemble.depth,
    }
    return (
        pl.DataFrame(place)
        .with_columns(
            feature=at_splits(pl.Series([feature.name for feature in features]).gather(nodes.feature))
        )
        .hstack(pl.concat(described, how="diagonal")[row_of])
        .with_columns(
            missing=at_splits(pl.Series(["left", "right"]).gather(nodes.missing_right.astype(np.int64))),
            left=at_splits(ensemble.left - first),
            right=at_splits(ensemble.left - first + 1),
            gain=at_splits(nodes.gain),
            weight=pl.Series(ensemble.cover),
            value=pl.when(~is_split).then(pl.Series(nodes.value)),
        )
    )


def _ordered_splits(feature: Feature, bins: OrderedBins, dtypes: dict[str, pl.DataType]) -> pl.DataFrame:
    """A row for each edge, and one for the split of present from missing values."""
    if feature.type in _TEMPORAL:
        name = f"threshold_{feature.type}"
        thresholds = _times(bins.edges, dtypes[name])
        own = _times(bins.edges, _exact_dtype(feature, bins.edges))
        texts = own.dt.to_string("polars" if feature.type == "duration" else "iso")
        tests = [f"<= {text}" for text in texts.str.replace(r"\.0+([+-]|$)", "$1")]
    else:
        name, thresholds = "threshold", pl.Series([float(edge) for edge in bins.edges], dtype=pl.Float64)
        is_flag = feature.type == "boolean"
        tests = ["is false" if is_flag else f"<= {text}" for text in _numbers(bins.edges)]
    conditions = [f"{feature.name} {test}" for test in [*tests, "is not missing"]]
    return pl.DataFrame({"condition": conditions, name: thresholds.extend_constant(None, 1)})


def _numbers(edges: Sequence[Threshold]) -> list[str]:
    """Seven significant digits, unless large or close values need more."""
    short = [f"{edge:.7g}" for edge in edges]
    if len(set(short)) == len(edges) and all(abs(edge) < 1e6 for edge in edges):
        return short
    return [str(edge).removesuffix(".0") for edge in edges]


def _times(edges: Sequence[Threshold], dtype: pl.DataType) -> pl.Series:
    unit = NANOSECONDS["day" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")]
    counts = [min(max(int(edge // unit), _INT64.min), _INT64.max) for edge in edges]
    return pl.Series(counts, dtype=pl.Int64).cast(dtype)


def _category_splits(
    feature: Feature, bins: CategoryBins, ensemble: Ensemble, splits: Ints, dtypes: dict[str, pl.DataType]
) -> pl.DataFrame:
    listed = dtypes["left_categories"]
    assert isinstance(listed, pl.List)
    names = pl.Series(bins.categories, dtype=listed.inner)
    tables = []
    for some in np.array_split(splits, min(len(splits), 1 + len(splits) * len(names) // _CELLS_AT_ONCE)):
        goes_right = ensemble.goes_right(some)[:, list(bins.bins)]
        # Each split's names, those that go left first.
        ordered = (
            names.gather(np.argsort(goes_right, axis=1, stable=True).ravel())
            .reshape(goes_right.shape)
            .arr.to_list()
        )
        tables.append(pl.DataFrame({"names": ordered, "left": len(names) - goes_right.sum(axis=1)}))
    sides = pl.concat(tables).select(
        left_categories=pl.col("names").list.head(pl.col("left")),
        right_categories=pl.col("names").list.slice(pl.col("left")),
    )
    left, right = pl.col("left_categories"), pl.col("right_categories")
    test = (
        pl.when(right.list.len() == 0)
        .then(pl.lit("is not missing"))
        .when(left.list.len() == 0)
        .then(pl.lit("is missing"))
        .when(left.list.len() <= right.list.len())
        .then("in " + _in_braces(left))
        .otherwise("not in " + _in_braces(right))
    )
    return sides.with_columns(condition=pl.lit(f"{feature.name} ") + test)


def _in_braces(names: pl.Expr) -> pl.Expr:
    more = names.list.len().cast(pl.Int64) - _CATEGORIES_NAMED
    rest = pl.when(more > 0).then(" and " + more.cast(pl.String) + " more").otherwise(pl.lit(""))
    return "{" + names.list.head(_CATEGORIES_NAMED).cast(pl.List(pl.String)).list.join(", ") + rest + "}"

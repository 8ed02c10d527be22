"""A model's trees as a frame: a row for each node, in the data's own terms."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.derived import CALENDAR, PAIR_SEPARATOR, origins
from plboost.data.ordered import NANOSECONDS, Threshold
from plboost.data.schema import Feature
from plboost.errors import PlboostError
from plboost.explain.words import calendar_value
from plboost.runtime.arrays import Array, Ints
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

_TEMPORAL = ("date", "datetime", "time", "duration")
_CATEGORIES_NAMED = 4
_CELLS_AT_ONCE, _MOST_NAMES = 1 << 22, 250_000_000
_INT64 = np.iinfo(np.int64)


def node_table(booster: Booster, nameable: Mapping[str, pl.Series] | None = None) -> pl.DataFrame:
    """`nameable` lists, for each input, the only categories that a `condition` may name."""
    _require_listable(booster)
    outputs, dtypes, tables = booster.outputs, _split_dtypes(booster), []
    is_shared = any(len(ensemble.outputs) > 1 for ensemble in booster.ensembles)
    trees_before = np.zeros(len(outputs), np.int64)
    for ensemble in sorted(booster.ensembles, key=lambda ensemble: 0 if is_shared else ensemble.output):
        nodes = _nodes(booster, ensemble, int(trees_before[ensemble.outputs].max()), dtypes, nameable)
        trees_before[ensemble.outputs] += len(ensemble)
        value = pl.Series(ensemble.values[:, 0])
        if is_shared:
            wide = np.zeros((len(outputs), nodes.height))
            wide[ensemble.outputs] = ensemble.values.T
            value = pl.DataFrame(dict(zip(outputs.names, wide, strict=True))).to_struct()
        if outputs.label is not None:
            label = outputs.labels[ensemble.output] if len(ensemble.outputs) == 1 else None
            nodes = nodes.select(pl.lit(label, outputs.labels.dtype).alias(outputs.label), pl.all())
        tables.append(nodes.with_columns(value=pl.when(pl.col("left").is_null()).then(value)))
    return pl.concat(tables)


def _require_listable(booster: Booster) -> None:
    names = sum(
        len(bins.categories) * int((ensemble.nodes.feature == index).sum())
        for ensemble in booster.ensembles
        for index, bins in enumerate(ensemble.bins)
        if isinstance(bins, CategoryBins)
    )
    if names > _MOST_NAMES:
        raise PlboostError(
            f"The splits of these trees list {names:,} category names, and the table holds {_MOST_NAMES:,}. "
            "Look at the first trees with `model.truncate(n).trees`."
        )


def _split_dtypes(booster: Booster) -> dict[str, pl.DataType]:
    """The columns that say how a node splits. A column holds one dtype, so each kind of time has its own."""
    dtypes: dict[str, pl.DataType] = {"condition": pl.String(), "threshold": pl.Float64()}
    inputs = booster.inputs
    for kind in _TEMPORAL:
        if chosen := [index for index, feature in enumerate(inputs) if feature.type == kind]:
            zones = {inputs[index].time_zone for index in chosen}
            feature = Feature("", inputs[chosen[0]].type, zones.pop() if len(zones) == 1 else "UTC")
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
    booster: Booster,
    ensemble: Ensemble,
    trees_before: int,
    dtypes: dict[str, pl.DataType],
    nameable: Mapping[str, pl.Series] | None,
) -> pl.DataFrame:
    features, recipes = booster.inputs, {each.feature.name: each.recipe for each in booster.derived}
    nodes, is_split, first = (
        ensemble.nodes,
        pl.lit(pl.Series(ensemble.is_split)),
        ensemble.roots[ensemble.tree_of],
    )
    described = [pl.DataFrame(schema=dtypes).clear(1)]  # a leaf's
    row_of, rows = np.zeros(len(first), np.int64), 1
    for index in ensemble.used_features:
        feature, bins = features[index], ensemble.bins[index]
        splits = np.flatnonzero(nodes.feature == index)
        if isinstance(bins, CategoryBins):
            test = _category_test(
                None if nameable is None else nameable[feature.name], recipes.get(feature.name)
            )
            table, row = _category_splits(bins, ensemble, splits, dtypes), np.arange(len(splits))
            table = table.with_columns(condition=pl.lit(f"{feature.name} ") + test)
        else:
            table, row = (
                _ordered_splits(feature, recipes.get(feature.name), bins, dtypes),
                nodes.cut[splits] - 1,
            )
        described.append(table)
        row_of[splits], rows = rows + row, rows + table.height

    def at_splits(values: Array | pl.Series) -> pl.Expr:
        return pl.when(is_split).then(pl.Series(values))

    place = {
        "tree": ensemble.tree_of + trees_before,
        "node": np.arange(len(first)) - first,
        "depth": ensemble.depth,
    }
    named = {"feature": pl.Series([feature.name for feature in features])}
    if booster.derived:
        named["columns"] = pl.Series(
            [list(names) for names in origins(booster.features, booster.derived).values()]
        )
    return (
        pl.DataFrame(place)
        .with_columns(**{name: at_splits(values.gather(nodes.feature)) for name, values in named.items()})
        .hstack(pl.concat(described, how="diagonal")[row_of])
        .with_columns(
            missing=at_splits(pl.Series(["left", "right"]).gather(nodes.missing_right.astype(np.int64))),
            left=at_splits(ensemble.left - first),
            right=at_splits(ensemble.left - first + 1),
            gain=at_splits(nodes.gain),
            weight=pl.Series(ensemble.cover),
        )
    )


def _ordered_splits(
    feature: Feature, recipe: str | None, bins: OrderedBins, dtypes: dict[str, pl.DataType]
) -> pl.DataFrame:
    """A row for each edge, and one for the split of present from missing values."""
    if feature.type in _TEMPORAL:
        name = f"threshold_{feature.type}"
        thresholds = _times(bins.edges, dtypes[name])
        own = _times(bins.edges, _exact_dtype(feature, bins.edges))
        texts = own.dt.to_string("polars" if feature.type == "duration" else "iso")
        tests = [f"<= {text}" for text in texts.str.replace(r"\.0+([+-]|$)", "$1")]
    else:
        name, thresholds = "threshold", pl.Series([float(edge) for edge in bins.edges], dtype=pl.Float64)
        if recipe in CALENDAR:
            tests = [f"<= {calendar_value(recipe, int(edge // 1))}" for edge in bins.edges]
        else:
            tests = ["is false" if feature.type == "boolean" else test for test in _number_tests(bins.edges)]
    conditions = [f"{feature.name} {test}" for test in [*tests, "is not missing"]]
    return pl.DataFrame({"condition": conditions, name: thresholds.extend_constant(None, 1)})


def _number_tests(edges: Sequence[Threshold]) -> list[str]:
    """Seven significant digits, unless large or close values need more. A cut just below a round number is `<`."""
    rounded = [f"{edge:.7g}" for edge in edges]
    short = [
        f"{'<' if float(text) > edge else '<='} {text}" for edge, text in zip(edges, rounded, strict=True)
    ]
    counts = Counter(short)
    return [
        test if counts[test] == 1 and abs(edge) < 1e6 else f"<= {edge}".removesuffix(".0")
        for edge, test in zip(edges, short, strict=True)
    ]


def _times(edges: Sequence[Threshold], dtype: pl.DataType) -> pl.Series:
    unit = NANOSECONDS["day" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")]
    counts = [min(max(int(edge // unit), _INT64.min), _INT64.max) for edge in edges]
    return pl.Series(counts, dtype=pl.Int64).cast(dtype)


def _category_splits(
    bins: CategoryBins, ensemble: Ensemble, splits: Ints, dtypes: dict[str, pl.DataType]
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
    return pl.concat(tables).select(
        left_categories=pl.col("names").list.head(pl.col("left")),
        right_categories=pl.col("names").list.slice(pl.col("left")),
    )


def _category_test(nameable: pl.Series | None, recipe: str | None) -> pl.Expr:
    def in_braces(names: pl.Expr) -> pl.Expr:
        allowed = names
        if nameable is not None:
            allowed = names.list.filter(pl.element().cast(pl.String).is_in(nameable.implode()))
        shown = allowed.list.head(_CATEGORIES_NAMED).cast(pl.List(pl.String))
        text, more = shown.list.join(", "), (names.list.len() - shown.list.len()).cast(pl.String)
        if recipe is not None:
            text = text.str.replace_all(
                PAIR_SEPARATOR, {"pair": " & ", "filled": "(missing)"}.get(recipe, " ")
            )
        rest = (
            pl.when(more == "0").then(text).when(shown.list.len() > 0).then(text + " and " + more + " more")
        )
        return "{" + rest.otherwise(more + " rare") + "}"

    left, right = pl.col("left_categories"), pl.col("right_categories")
    return (
        pl.when(right.list.len() == 0)
        .then(pl.lit("is not missing"))
        .when(left.list.len() == 0)
        .then(pl.lit("is missing"))
        .when(left.list.len() <= right.list.len())
        .then("in " + in_braces(left))
        .otherwise("not in " + in_braces(right))
    )

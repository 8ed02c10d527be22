"""A report is made to be shared, so it speaks only of groups of rows."""

import numpy as np
import polars as pl

from plboost.data.schema import unnamed
from plboost.scoring.scorer import Scorer

#: No smaller group is named or measured.
FEWEST_ROWS = 10


def common_names(scorer: Scorer, rows: pl.DataFrame) -> dict[str, pl.Series]:
    """For each categorical input at hand, the names that enough rows have, null included, the commonest first."""
    inputs, common = scorer.inputs(rows), {}
    for feature in scorer.booster.inputs:
        if feature.type == "category" and feature.name in inputs.columns:
            names = unnamed(feature.conform(inputs.get_column(feature.name))).cast(pl.String)
            counts = names.alias("name").value_counts().filter(pl.col("count") >= FEWEST_ROWS)
            common[feature.name] = counts.sort("count", "name", descending=[True, False])["name"]
    return common


def rounded_grid(table: pl.DataFrame) -> pl.DataFrame:
    """Each number in a grid is some row's own, so it keeps only the digits that part it from its neighbours."""
    values = unnamed(table.to_series(0))
    if not values.dtype.is_numeric():
        return table
    numbers = values.cast(pl.Float64).to_numpy()
    distinct = np.unique(numbers[np.isfinite(numbers)])
    if len(distinct) < 2:
        return table
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    step = np.interp(numbers, distinct, 10 ** np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]) / 2)))
    return table.with_columns(pl.Series(table.columns[0], (numbers / step).round() * step, nan_to_null=True))

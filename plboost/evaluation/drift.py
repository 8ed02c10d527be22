"""`Model.drift`: how each column of some data differs from the training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from plboost.data.batches import batches
from plboost.data.profile import Profile
from plboost.data.schema import column, require_columns
from plboost.errors import PlboostError
from plboost.evaluation.gauges import figures
from plboost.evaluation.watch import Watch
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.runtime.arrays import Ints
from plboost.runtime.progress import progress_bar
from plboost.scoring.scorer import Scorer

By = str | pl.Expr | Sequence[str | pl.Expr] | None


def drift(
    scorer: Scorer, profile: Profile | None, data: Any, by: By, storage_options: StorageOptions
) -> pl.DataFrame:
    watch, dtypes = Watch(scorer.booster, profile), scorer.booster.dtypes
    source = open_source(data, storage_options=storage_options, dtypes=dtypes)
    keys = [] if by is None else [by] if isinstance(by, str | pl.Expr) else list(by)
    if not all(isinstance(key, str | pl.Expr) for key in keys):
        raise PlboostError(f"`by` takes column names and Polars expressions, not {by!r}.")
    label, bounds = max(dtypes, key=len) + "_", np.cumsum([0, *(gauge.size for gauge in watch.gauges)])

    with source.reading(), progress_bar("Comparing", total=None, unit="rows", show=None) as advance:
        schema = source.frame.collect_schema()
        scorer.check(schema)
        require_columns((key for key in keys if isinstance(key, str)), schema, "`by`")
        group = pl.struct([column(key) if isinstance(key, str) else key for key in keys] or pl.lit(0))
        rows = source.frame.select(*map(column, dtypes), group.alias(label))
        groups = pl.DataFrame(schema={label: rows.collect_schema()[label]})
        counts = np.zeros((int(not keys), bounds[-1]), np.int64)
        for batch in batches(rows):
            measured = zip(watch.gauges, watch.columns(batch, scorer.predict(batch)), strict=True)
            if keys:
                groups, position = _place(batch.select(label), groups)
                counts = np.pad(counts, [(0, len(groups) - len(counts)), (0, 0)])
            for (gauge, values), totals in zip(measured, np.split(counts, bounds[1:-1], axis=1), strict=True):
                if keys:
                    np.add.at(totals, (position, gauge.cells(values)), 1)
                else:
                    totals += gauge.count(values)
            advance(len(batch))

    if not keys:
        return figures(watch.gauges, np.split(counts, bounds[1:-1], axis=1))
    fields = groups.unnest(label)
    order = fields.select(pl.arg_sort_by(map(column, fields.columns), nulls_last=True)).to_series().to_numpy()
    table = figures(watch.gauges, np.split(counts[order], bounds[1:-1], axis=1))
    labels = groups[label].gather(order.repeat(len(watch.gauges))).struct.unnest()
    if clashes := [name for name in labels.columns if name in table]:
        raise PlboostError(f"`by` column {clashes[0]!r} has the name of a column of the result. Rename it.")
    return labels.hstack(table)


def _place(labels: pl.DataFrame, groups: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The groups with any new ones at their end, and each label's position among them."""
    groups = pl.concat([groups, labels]).unique(maintain_order=True)
    found = labels.join(groups.with_row_index("at"), labels.columns, nulls_equal=True, maintain_order="left")
    return groups, found["at"].to_numpy()

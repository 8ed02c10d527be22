"""`Model.drift`: how each column of some data differs from the training data."""

from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plboost.data.batches import batches
from plboost.data.profile import Profile
from plboost.data.schema import column, named_in
from plboost.errors import PlboostError
from plboost.evaluation.gauges import figures
from plboost.evaluation.groups import By, Groups, keys_of, listed
from plboost.evaluation.watch import Watch
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.runtime.progress import progress_bar
from plboost.scoring.scorer import Scorer


def drift(
    scorer: Scorer, profile: Profile | None, data: Any, by: By, storage_options: StorageOptions
) -> pl.DataFrame:
    watch, dtypes = Watch(scorer.booster, profile), scorer.booster.dtypes
    source = open_source(
        data,
        storage_options=storage_options,
        dtypes=dtypes,
        names=named_in(*listed(by)),
        categories=scorer.booster.categories,
    )
    groups, totals = Groups(), [np.zeros((1, gauge.size), np.int64) for gauge in watch.gauges]
    with source.reading(), progress_bar("Comparing", total=None, unit="rows", show=None) as advance:
        scorer.check(source.frame.collect_schema())
        keys, prefix = keys_of(by, source.frame), max(dtypes, key=len)
        if clashes := [name for name in keys if name in figures(watch.gauges, totals)]:
            raise PlboostError(
                f"`by` column {clashes[0]!r} has the name of a column of the result. Rename it."
            )
        labels = {f"{prefix}_{at}": values for at, values in enumerate(keys.values())}
        rows = source.frame.select(*map(column, dtypes), **labels)
        for batch in groups.large_enough(chain([rows.collect_schema().to_frame()], batches(rows))):
            group = (
                groups.of(batch[:, len(dtypes) :].rename(lambda name: name[len(prefix) :])) if keys else None
            )
            measured = zip(watch.gauges, watch.columns(batch, scorer.predict(batch)), strict=True)
            for at, (gauge, values) in enumerate(measured):
                if group is None:
                    totals[at] += gauge.count(values)
                    continue
                found = np.bincount(
                    group * gauge.size + gauge.cells(values), minlength=len(groups) * gauge.size
                )
                earlier = totals[at].ravel()[: len(found)]
                found[: len(earlier)] += earlier
                totals[at] = found.reshape(-1, gauge.size)
            advance(len(batch))

    order, named = groups.in_order()
    table = figures(watch.gauges, [each[order] for each in totals])
    each_row = np.arange(len(order)).repeat(len(watch.gauges))
    columns = [values.gather(each_row).alias(name) for name, values in zip(keys, named, strict=True)]
    return table.select(*columns, pl.all()) if columns else table

"""Streaming the columns that a model reads."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import polars.selectors as cs

from plboost.data.batches import batches
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.scoring.scorer import Scorer


def scoring_batches(
    scorer: Scorer,
    data: Any,
    storage_options: StorageOptions,
    weight: str | None = None,
    *,
    ordered: bool = True,
) -> Iterator[pl.DataFrame]:
    """Batches of the columns that the model reads, and of `weight` if the data has it.

    Unless `ordered` is false, the caller matches the rows by position, so their order must be fixed.
    """
    optional = {} if weight is None else {weight: pl.Float64()}
    dtypes = optional | scorer.booster.dtypes
    source = open_source(
        data, storage_options=storage_options, dtypes=dtypes, categories=scorer.booster.categories
    )
    with source.reading():
        scorer.check(source.frame.collect_schema())
        if ordered:
            source.require_fixed_order()
        yield from batches(source.frame.select(cs.by_name(dtypes, require_all=False)))

"""Scoring inside Spark, with `DataFrame.mapInArrow`.

scored = frame.mapInArrow(batch_scorer(model), output_schema(model, frame.schema))
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from plboost.data.schema import require_columns, require_output_name
from plboost.errors import PlboostError
from plboost.model import Model
from plboost.trees.booster import PREDICTION

if TYPE_CHECKING:
    from pyspark.sql.types import DataType, StructType


def batch_scorer(
    model: Model, *, name: str = PREDICTION
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """A function that adds the column `name` to each Arrow record batch. It needs no Spark, and can be pickled.

    The batch's own columns pass through untouched, whatever their types.
    """
    return partial(_score_batches, model, name)


def _score_batches(model: Model, name: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        read = _columns_read(model, batch.schema.names, name)
        prediction = model.predict(pl.DataFrame(batch.select(read)))
        yield batch.append_column(name, prediction.rechunk().to_arrow())


def output_schema(model: Model, schema: "StructType", *, name: str = PREDICTION) -> "StructType":
    """The Spark schema of what `batch_scorer` makes of rows with this `schema`.

    A missing feature is refused here, on the driver, before any task starts.
    """
    from pyspark.sql.types import DoubleType, StructField, StructType

    if not isinstance(schema, StructType):
        raise PlboostError(f"`schema` must be a Spark DataFrame's `.schema`, not {type(schema).__name__}.")
    _columns_read(model, schema.fieldNames(), name)
    booster = model.booster
    dtype: DataType = DoubleType()
    if booster.quantiles is not None:
        dtype = StructType([StructField(level, dtype) for level in booster.output_names])
    return StructType([*schema.fields, StructField(name, dtype)])


def _columns_read(model: Model, present: list[str], name: str) -> list[str]:
    require_output_name(name)
    # Spark takes names that differ only in case for the same.
    if clashes := [column for column in present if column.casefold() == name.casefold()]:
        raise PlboostError(f"The data already has a column {clashes[0]!r}. Give the output another `name`.")
    read = list(model.booster.dtypes)
    require_columns(model.features, present, "feature")
    require_columns(read, present, "offset")
    if repeated := [column for column in read if present.count(column) > 1]:
        raise PlboostError(f"The data has two columns named {repeated[0]!r}, as after a join. Drop one.")
    return read

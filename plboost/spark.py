"""Scoring inside Spark, with `DataFrame.mapInArrow`.

scored = frame.mapInArrow(batch_scorer(model), output_schema(model, frame.schema))
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from plboost.convert.lists import lists_as_arrays
from plboost.data.schema import require_columns, require_output_name
from plboost.data.spelling import respellings
from plboost.errors import PlboostError
from plboost.losses.outputs import PREDICTION, Output
from plboost.model import Model

if TYPE_CHECKING:
    from pyspark.sql.types import StructType


def batch_scorer(
    model: Model, *, name: str = PREDICTION, output: Output = "prediction"
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """A function that adds a column to each Arrow record batch. It needs no Spark, and can be pickled.

    The batch's own columns pass through untouched, whatever their types.

    Args:
        model: The model to score with.
        name: The added column's name.
        output: As for `Model.expr`.
    """
    return partial(_score_batches, model, name, output, _arrow_type(model, output))


def _score_batches(
    model: Model, name: str, output: Output, arrow_type: pa.DataType, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        read = batch.select(_columns_read(model, batch.schema.names, name))
        frame = pl.DataFrame(read.cast(pa.schema(map(_in_utc, read.schema))))
        prediction = model.predict(lists_as_arrays(model.booster, frame), output=output)
        yield batch.append_column(name, prediction.rechunk().to_arrow().cast(arrow_type))


def _in_utc(field: pa.Field) -> pa.Field:
    """Timestamps come in the session's zone, which Polars may not know: "+05:30", say, or "GMT+8"."""
    kind = field.type
    if pa.types.is_timestamp(kind) and kind.tz is not None:
        return field.with_type(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_in_utc, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_in_utc(kind.value_field)))
    return field


def _arrow_type(model: Model, output: Output) -> pa.DataType:
    dtype = model.booster.outputs.dtype(output)
    return pa.string() if dtype == pl.String else pl.Series(dtype=dtype).to_arrow().type


def output_schema(
    model: Model, schema: "StructType", *, name: str = PREDICTION, output: Output = "prediction"
) -> "StructType":
    """The Spark schema of what `batch_scorer` makes. A missing feature is refused here, before any task starts.

    Args:
        model: As given to `batch_scorer`, and so are `name` and `output`.
        schema: That of the rows to score.
    """
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType

    if not isinstance(schema, StructType):
        raise PlboostError(f"`schema` must be a Spark DataFrame's `.schema`, not {type(schema).__name__}.")
    _columns_read(model, schema.fieldNames(), name)
    return StructType([*schema.fields, StructField(name, from_arrow_type(_arrow_type(model, output)))])


def _columns_read(model: Model, present: list[str], name: str) -> list[str]:
    require_output_name(name)
    # Spark takes names that differ only in case for the same.
    if clashes := [column for column in present if column.casefold() == name.casefold()]:
        raise PlboostError(f"The data already has a column {clashes[0]!r}. Give the output another `name`.")
    respelled = respellings(model.features, present)
    require_columns(model.features, [*present, *respelled.values()], "feature")
    read = [*respelled, *(column for column in model.booster.dtypes if column not in respelled.values())]
    require_columns(read, present, "offset or exposure")
    if repeated := [column for column in read if present.count(column) > 1]:
        raise PlboostError(f"The data has two columns named {repeated[0]!r}, as after a join. Drop one.")
    return read

"""Data that the caller holds: Polars frames and queries, pandas frames and Arrow tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources import arrow_types
from plboost.io.sources.base import Framed, Source
from plboost.io.sources.order import unfixed_step
from plboost.io.sources.plans import Step, last_step
from plboost.io.storage.locations import locate

if TYPE_CHECKING:
    import pyarrow as pa

_NAME = "the frame"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Query(Framed):
    """A frame that the caller built."""

    @cached_property
    def plan(self) -> Step:
        return last_step(self.frame)

    def places(self) -> tuple[str, ...]:
        return tuple(locate(file) for step in self.plan.walk() for file in step.files)

    def unfixed_step(self) -> str | None:
        return unfixed_step(self.frame, self.plan)


def pin_frame(data: Any) -> Query:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return Query(name=_NAME, frame=data.lazy())
    if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "columns"):
        return _pin_pandas(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series):
        import pyarrow as pa

        table = data if isinstance(data, pa.Table) else pa.table(data)
        return _declared(arrow_types.to_polars(table), table, arrow_types.saved_index(table.schema))
    raise PlboostError(
        f"Cannot read data from this {type(data).__name__}. "
        "Give a Polars frame, a path, a glob, a list of paths, or a table that exports Arrow."
    )


def from_pandas(frame: Any, *, scoring: bool = False) -> pl.DataFrame:
    """A pandas frame without its index. For `scoring`, codes stay numbers, which suit any model."""
    return Source(_pin_pandas(frame), dtypes={} if scoring else None).frame.collect()


def _pin_pandas(frame: Any) -> Query:
    import pyarrow as pa

    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise PlboostError(f"The frame has two columns named {repeated[0]!r}. Rename one.")
    frame = frame.set_axis(names, axis=1)
    # Categories, zoned times and the like. Polars converts NumPy's own types faster.
    special = [name for name, dtype in frame.dtypes.items() if hasattr(dtype, "na_value")]
    table = pa.table({name: pa.array(frame[name]) for name in special})
    columns = arrow_types.to_polars(table).to_dict() if special else {}
    plain = [name for name in names if name not in columns]
    columns |= zip(plain, pl.from_pandas(frame[plain]), strict=True)
    return _declared(pl.DataFrame({name: columns[name] for name in names}), table)


def _declared(frame: pl.DataFrame, table: "pa.Table", index: Sequence[str] = ()) -> Query:
    rows = frame.lazy()
    categories = [
        arrow_types.as_category(
            rows,
            field.name,
            field.type.ordered,
            arrow_types.declared_levels(field, table[field.name]) if field.type.ordered else None,
        )
        for field in filter(arrow_types.is_dictionary, table.schema)
    ]
    return Query(name=_NAME, frame=rows, declared=tuple(categories), index=tuple(index))

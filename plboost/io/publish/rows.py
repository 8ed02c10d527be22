"""Refuse new rows that the destination, or the change asked of it, cannot take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl

from plboost.data.schema import column, count_missing, unnamed
from plboost.errors import PlboostError
from plboost.io.publish.change import Change
from plboost.io.publish.schemas import cast_to

Part = TypeVar("Part")


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckedWriter(Generic[Part]):
    """Gives rows the destination's types, and checks them as they stream to `write`, in any process."""

    write: Callable[[pl.LazyFrame], list[Part]]
    schema: pl.Schema
    change: Change
    #: For a local destination, a folder that exists for as long as the job is publishing.
    scratch: Path | None
    #: The partition columns in which the format cannot tell empty text from null.
    never_empty: tuple[str, ...] = ()

    def __call__(self, rows: pl.LazyFrame) -> list[Part]:
        if self.scratch is not None and not self.scratch.is_dir():
            raise PlboostError(
                f"A worker does not see the driver's folder {self.scratch.parent}. "
                "Write to a shared file system, or to a Delta or Iceberg table in an object store."
            )
        rows = cast_to(rows, self.schema)
        if self.change.replace_where or self.change.key or self._text_keys():
            rows = rows.map_batches(self._check, schema=self.schema, streamable=True)
        return self.write(rows)

    def _text_keys(self) -> list[str]:
        return [key for key in self.never_empty if self.schema[key] in (pl.String, pl.Categorical, pl.Enum)]

    def _check(self, batch: pl.DataFrame) -> pl.DataFrame:
        for key in self._text_keys():
            if (unnamed(batch.get_column(key)).cast(pl.String) == "").any():
                raise PlboostError(
                    f"The partition column {key!r} holds empty text, which readers cannot tell from null. "
                    "Replace it with null, or with a word."
                )
        for key in self.change.key:
            if count_missing(unnamed(batch.get_column(key))):
                raise PlboostError(f"The `key` column {key!r} has null or NaN values, which identify no row.")
        if (condition := self.change.replace_where) and not (inside := condition.holds(batch)).all():
            raise PlboostError(
                f"A new row with {_shown(batch.filter(~inside), sorted(condition.columns))} lies outside "
                "`replace_where`, so a second run would add it again. Widen that, or filter the source."
            )
        return batch


def require_unique(rows: pl.LazyFrame, key: Sequence[str]) -> None:
    repeated = rows.select(map(column, key)).group_by(pl.all()).having(pl.len() > 1).agg().head(1).collect()
    if len(repeated):
        raise PlboostError(
            f"Several new rows have {_shown(repeated, key)}. Drop the repeats, or add a column to `key`."
        )


def _shown(rows: pl.DataFrame, names: Sequence[str]) -> str:
    values = {name: rows.get_column(name)[0] for name in names}
    return " and ".join(
        f"{name} = {'null' if value is None else repr(value) if isinstance(value, str) else value}"
        for name, value in values.items()
    )

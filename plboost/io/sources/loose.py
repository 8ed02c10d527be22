"""What all lists of loose files share: partition columns, pruning by them, and absent columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError, suggest
from plboost.io.conditions import Condition
from plboost.io.sources.base import Dataset, Dtypes, Request, refused_when_read
from plboost.io.sources.listing import enclosing_table
from plboost.io.sources.partitions import may_match, partition_dtypes, require_quoted
from plboost.io.storage.locations import StorageOptions, canonical


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LooseFiles(Dataset):
    #: For each file, the values that its folders give it.
    partitions: tuple[dict[str, str | None], ...]
    #: The types of those values. All folders decide them, so that they do not depend on a filter.
    folder_dtypes: Mapping[str, pl.DataType] = field(default_factory=dict)

    def narrowed(self, request: Request) -> "LooseFiles":
        keys = {key for values in self.partitions for key in values}
        dtypes = partition_dtypes(self.name, self.partitions, request.dtypes_of(keys))
        kept: Sequence[int] = range(len(self.files))
        if request.condition is not None and request.filtered & set(dtypes):
            kept = self._matching(request.condition, dtypes)
        files = tuple(self.files[at] for at in kept)
        if request.condition is not None:
            refuse_table_files(self.name, files, self.options)
        partitions = tuple(self.partitions[at] for at in kept)
        return replace(self, files=files, partitions=partitions, folder_dtypes=dtypes)

    def _matching(self, condition: Condition, dtypes: Mapping[str, pl.DataType]) -> list[int]:
        """The files to read. Where none matches, the last still gives the columns."""
        last = len(self.files) - 1
        kept = may_match(self.partitions, dtypes, condition)
        # A file that stores a partition column too knows its type, which can change what matches.
        stored = self.stored_dtypes(self.files[kept[-1] if kept else last])
        if other := {key: stored[key] for key in dtypes if stored.get(key, dtypes[key]) != dtypes[key]}:
            kept = may_match(self.partitions, {**dtypes, **other}, condition)
        require_quoted(self.partitions, {**dtypes, **other}, condition)
        return kept or [last]

    def stored_dtypes(self, file: str) -> Mapping[str, pl.DataType]:
        return {}

    def fill_absent(
        self, file: str, present: Iterable[str], schema: Mapping[str, pl.DataType], dtypes: Dtypes
    ) -> list[pl.Expr]:
        """Stand-ins for the columns that other files have and `file` lacks.

        Scoring carries such a column through as null, unless the model needs it. Fitting refuses it if used.
        """
        present = list(present)

        def complaint(name: str) -> str:
            return f"{file} has no column {name!r}. {suggest(name, present)}"

        if needed := [name for name in dtypes or () if name not in present]:
            raise PlboostError(complaint(needed[0]))
        return [
            (refused_when_read(complaint(name), dtype) if dtypes is None else pl.lit(None, dtype)).alias(name)
            for name, dtype in schema.items()
            if name not in present
        ]


def refuse_table_files(name: str, files: Sequence[str], options: StorageOptions) -> None:
    if table := enclosing_table(map(canonical, files), options):
        raise PlboostError(
            f"{name} reaches into the {table[1].title()} table {table[0]}, whose loose files include deleted "
            "rows. Give a Delta or Iceberg table itself, and choose rows with where= or --where."
        )


def in_order(runs: list[pl.LazyFrame], names: Iterable[str]) -> pl.LazyFrame:
    """Runs of files, one after another, with their columns in one order."""
    columns = [column(name) for name in names]
    return pl.concat([run.select(columns) for run in runs], parallel=False)

"""What all lists of loose files share: partition columns, and naming the file at fault."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError, suggest
from plboost.io.sources.base import Dataset, Dtypes, refused_when_read
from plboost.io.storage.failures import FAILURES, refusal


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LooseFiles(Dataset):
    #: For each file, the values that its folders give it.
    partitions: tuple[dict[str, str | None], ...]

    @abstractmethod
    def scan_file(self, file: str) -> pl.LazyFrame:
        """One file's own columns, as stored."""

    def explain(self, file: str, error: BaseException) -> PlboostError:
        return refusal(f"read {file}", error, self.options)

    def blame(self, error: BaseException) -> PlboostError | None:
        """Polars does not say which file is damaged, so read each until one fails."""
        if isinstance(error, OSError) and "os error" in str(error):
            return None
        for file in self.files:
            try:
                self.scan_file(file).select(pl.struct(pl.all()).hash().max()).collect()
            except FAILURES as own_error:
                return self.explain(file, own_error)
        return None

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


def in_order(runs: list[pl.LazyFrame], names: Iterable[str]) -> pl.LazyFrame:
    """Runs of files, one after another, with their columns in one order."""
    columns = [column(name) for name in names]
    return pl.concat([run.select(columns) for run in runs], parallel=False)

"""`Source`: rows pinned to one list of files or one table version."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NoReturn, TypeAlias

import polars as pl

from plboost.errors import PlboostError, suggest
from plboost.io.storage.failures import FAILURES, attempting, refusal, without_secrets
from plboost.io.storage.locations import StorageOptions, locate

Dtypes: TypeAlias = Mapping[str, pl.DataType] | None

# How a query plan shows a scan: "Parquet SCAN [first.parquet, ... 3 other sources]".
_SCANNED_PATH = re.compile(r"SCAN \[(.+?)(?:, \.\.\. \d+ other sources?)?\]$", re.MULTILINE)


def refused_when_read(message: str, dtype: pl.DataType) -> pl.Expr:
    """A column that raises only if a query uses it, so that a fault in an unused column stops nothing."""
    return pl.nth(0).map_batches(partial(_refuse, message), return_dtype=dtype, is_elementwise=True)


def _refuse(message: str, _: pl.Series) -> NoReturn:
    raise PlboostError(message)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Dataset(ABC):
    """One kind of stored data."""

    name: str
    options: StorageOptions = None
    #: The folders and glob patterns that the data was found through.
    roots: tuple[str, ...] = ()
    #: The loose files, in row order. A table has none: its own reader knows its deleted rows.
    files: tuple[str, ...] = ()

    @abstractmethod
    def read(self, dtypes: Dtypes, filtered: frozenset[str]) -> pl.LazyFrame:
        """All rows. `dtypes` holds what a model needs, and `filtered` the columns in the row filter."""

    def places(self) -> tuple[str, ...]:
        """Everywhere that the data lives, and that output must stay out of."""
        return self.roots + self.files

    def blame(self, error: BaseException) -> PlboostError | None:
        """A better account of a failed read than the error's own, if there is one."""
        return None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Framed(Dataset):
    """Data whose query is ready made, and the same whatever is asked of it."""

    frame: pl.LazyFrame

    def read(self, dtypes: Dtypes, filtered: frozenset[str]) -> pl.LazyFrame:
        return self.frame


class Query(Framed):
    """A frame that the caller built."""

    def places(self) -> tuple[str, ...]:
        plan = self.frame.explain(optimized=False)
        return tuple(locate(path) for found in _SCANNED_PATH.findall(plan) for path in found.split(", "))


@dataclass(frozen=True, repr=False, eq=False)
class Source:
    """Data for `fit`, `predict`, `evaluate` and `score`, as `plboost.scan` returns it.

    Every pass over it sees the same files or table version, whatever is published meanwhile.
    """

    dataset: Dataset
    where: str | None = None
    dtypes: Dtypes = None

    def __repr__(self) -> str:
        return (
            f"Source({self.name!r})" if self.where is None else f"Source({self.name!r}, where={self.where!r})"
        )

    @property
    def name(self) -> str:
        return without_secrets(self.dataset.name)

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """The rows, as a query."""
        if self.where is None:
            with self.reading():
                return self.dataset.read(self.dtypes, frozenset())
        with attempting(f"filter by {self.where!r}"):
            condition = pl.sql_expr(self.where)
            filtered = frozenset(condition.meta.root_names())
        with self.reading():
            rows = self.dataset.read(self.dtypes, filtered)
            schema = rows.collect_schema()
        if unknown := sorted(filtered - set(schema)):
            raise PlboostError(
                f"The row filter names {unknown[0]!r}, which {self.name} lacks. {suggest(unknown[0], schema)}"
            )
        with attempting(f"filter by {self.where!r}"):
            # SQL sees the schema here, so it compares a date column with '2024-01-31' as a date.
            query = f"SELECT * FROM rows WHERE ({self.where}\n)"
            schema.to_frame().sql(query, table_name="rows")
            return rows.sql(query, table_name="rows")

    @contextmanager
    def reading(self, action: str | None = None, options: StorageOptions = None) -> Iterator[None]:
        """Report a failed read inside the block as one line that names the file and the cause.

        A block that does more than read says what in `action`, and gives the other `options` that it uses.
        """
        try:
            yield
        except PlboostError as error:
            # Polars appends its query plan to an error that passes through it.
            message = str(error).split("\n")[0]
            raise PlboostError(without_secrets(message if action else self._placed(message))) from None
        except FAILURES as error:
            blamed = self.dataset.blame(error)
            secrets = {f"source {name}": value for name, value in (self.dataset.options or {}).items()}
            secrets |= options or {}
            raise blamed or refusal(action or f"read {self.name}", error, secrets) from None

    def _placed(self, message: str) -> str:
        """The message, naming the stored data if it does not yet."""
        places = (*self.dataset.roots, *self.dataset.files)
        is_placed = not places or any(place in message for place in (self.name, *places))
        return message if is_placed else f"{message} (In {self.name}.)"

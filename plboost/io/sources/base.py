"""`Source`: rows pinned to one list of files or one table version."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, NoReturn, TypeAlias

import polars as pl

from plboost.data.schema import column
from plboost.data.spelling import respellings
from plboost.errors import PlboostError
from plboost.io.conditions import Condition
from plboost.io.sources.arrow_types import index_names
from plboost.io.storage.failures import FAILURES, attempting, refusal, without_secrets
from plboost.io.storage.locations import StorageOptions

Dtypes: TypeAlias = Mapping[str, pl.DataType] | None


@dataclass(frozen=True)
class Request:
    """What is wanted of the data."""

    #: The types of the columns that a model needs, or None for fitting.
    dtypes: Dtypes = None
    condition: Condition | None = None
    #: Other columns that the caller will ask for by name, and compute with.
    names: tuple[str, ...] = ()
    #: For columns that are only passed on, the types that they are wanted in.
    carried: Mapping[str, pl.DataType] = field(default_factory=dict)
    #: Those that will name folders. They take a type only if that leaves every value spelt as it was.
    keys: tuple[str, ...] = ()
    #: The names that the model knows for each of its text columns.
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def filtered(self) -> frozenset[str]:
        return frozenset() if self.condition is None else self.condition.columns

    def dtypes_of(self, columns: Collection[str]) -> Dtypes:
        """`dtypes`, under the names of any of these columns that stand in for a model's own."""
        if self.dtypes is None:
            return None
        spelt = {name: found for found, name in respellings(self.dtypes, columns).items()}
        return {spelt.get(name, name): dtype for name, dtype in self.dtypes.items()}


def refused_when_read(message: str, dtype: pl.DataType) -> pl.Expr:
    """A column that raises only if a query uses it, so that a fault in an unused column stops nothing."""
    return pl.nth(0).map_batches(partial(_refuse, message), return_dtype=dtype, is_elementwise=True)


def _refuse(message: str, _: pl.Series) -> NoReturn:
    raise PlboostError(message)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Dataset(ABC):
    """One kind of stored data."""

    #: Whether its query still works in another process. If not, the dataset goes there in its place.
    query_travels: ClassVar[bool] = True
    #: Whether it stores its columns' types. If not, a request decides them.
    has_types: ClassVar[bool] = True

    name: str
    options: StorageOptions = None
    #: The folders and glob patterns that the data was found through.
    roots: tuple[str, ...] = ()
    #: The loose files, in row order. A table has none: its own reader knows its deleted rows.
    files: tuple[str, ...] = ()
    #: The Delta version or Iceberg snapshot id.
    version: int | None = None

    def narrowed(self, request: Request) -> "Dataset":
        """The same without the files that the request's condition rules out."""
        return self

    @abstractmethod
    def read(self, request: Request) -> pl.LazyFrame:
        """The rows, not yet filtered."""

    def categories(self, rows: pl.LazyFrame) -> Sequence[pl.Expr]:
        """The columns that were saved as categories and that Polars reads as less, restored for a fit."""
        return ()

    def saved_index(self) -> Sequence[str]:
        """The columns that pandas noted as a frame's index."""
        return ()

    def unfixed_step(self) -> str | None:
        """What lets the rows come in another order each time, if anything does."""
        return None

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
    #: Columns to replace or add once the rows are filtered.
    declared: Sequence[pl.Expr] = ()
    index: Sequence[str] = ()

    def read(self, request: Request) -> pl.LazyFrame:
        return self.frame

    def categories(self, rows: pl.LazyFrame) -> Sequence[pl.Expr]:
        return self.declared

    def saved_index(self) -> Sequence[str]:
        return self.index


@dataclass(frozen=True, repr=False, eq=False)
class Source:
    """Data for `fit`, `predict`, `evaluate` and `score`, as `plboost.scan` returns it.

    Every pass over it sees the same files or table version, whatever is published meanwhile.
    """

    pinned: Dataset
    where: str | None = None
    dtypes: Dtypes = None
    names: tuple[str, ...] = ()
    #: Columns that stay numbers although they were saved as categories.
    numbers: tuple[str, ...] = ()
    carried: Mapping[str, pl.DataType] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return (
            f"Source({self.name!r})" if self.where is None else f"Source({self.name!r}, where={self.where!r})"
        )

    @property
    def name(self) -> str:
        return without_secrets(self.pinned.name)

    @property
    def version(self) -> int | None:
        """The Delta version or Iceberg snapshot id that is read. Other data has none."""
        return self.pinned.version

    @property
    def filter_columns(self) -> frozenset[str]:
        """The columns that `where` tests."""
        return self.request.filtered

    @property
    def index_columns(self) -> tuple[str, ...]:
        """The columns of a row index that pandas or R saved with the data."""
        names = self.frame.collect_schema().names()
        index = {*index_names(names), *self.dataset.saved_index()}
        return tuple(name for name in names if name in index)

    @cached_property
    def request(self) -> Request:
        condition = None if self.where is None else Condition(self.where)
        return Request(self.dtypes, condition, self.names, self.carried, self.keys, self.categories)

    @cached_property
    def dataset(self) -> Dataset:
        """The part of the data that `where` does not rule out."""
        with attempting(f"read {self.name}", self.pinned.options):
            return self.pinned.narrowed(self.request)

    @cached_property
    def unfiltered(self) -> Framed:
        """That part as a query, with all that is still to be done to it."""
        dataset = self.dataset
        with self.reading():
            rows = dataset.read(self.request)
            # A model takes codes as they are stored, and a job carries them through unchanged.
            texts = {name for name in self.names if (self.dtypes or {}).get(name) == pl.String}
            declared = [
                each
                for each in (dataset.categories(rows) if self.dtypes is None or texts else ())
                if (name := each.meta.output_name()) not in self.numbers
                and (self.dtypes is None or name in texts)
            ]
            if self.dtypes is not None:
                spelt = respellings(self.dtypes, rows.collect_schema())
                declared += [column(found).alias(name) for found, name in spelt.items()]
        return Framed(name=dataset.name, options=dataset.options, frame=rows, declared=declared)

    @property
    def stand_ins(self) -> tuple[str, ...]:
        """Columns added for a model that spells them otherwise, such as "car_age" beside "car age"."""
        return tuple(respellings(self.dtypes or (), self.unfiltered.frame.collect_schema()).values())

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """The rows, as a query."""
        rows, declared = self.unfiltered.frame, self.unfiltered.declared
        if (condition := self.request.condition) is not None:
            with self.reading():
                schema = rows.collect_schema()
            condition.check(schema, self.name)
            rows = condition.keep(rows)
        return rows.with_columns(declared) if declared else rows

    @cached_property
    def _unfixed_step(self) -> str | None:
        return self.dataset.unfixed_step()

    @property
    def has_fixed_order(self) -> bool:
        """Whether every pass gives the same rows in the same order."""
        return self._unfixed_step is None

    def require_fixed_order(
        self, fix: str = "Add the predictions inside the query, with model.expr()"
    ) -> None:
        """For a caller who matches rows by their position, or reads them in slices."""
        if step := self._unfixed_step:
            raise PlboostError(
                f"The query can give its rows in another order each time, because of this step: {step}. {fix}, "
                "or fix the order with maintain_order, a seed, or a final sort by a unique key."
            )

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

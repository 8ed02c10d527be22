"""A user's SQL condition on rows, as `where` and `replace_where` give it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_

import polars as pl

from plboost.errors import PlboostError, suggest
from plboost.io.storage.failures import attempting

# Quoted text matches first, so the group holds only a date that stands outside quotes.
_BARE_DATE = re.compile(r"""'[^']*'|"[^"]*"|\b(\d{4}([-/])\d\d?\2\d\d?)\b""")


@dataclass(frozen=True)
class Condition:
    sql: str
    #: The option that gave it, for messages.
    option: str = "where"

    def __post_init__(self) -> None:
        if not isinstance(self.sql, str):
            raise PlboostError(
                f"`{self.option}` must be SQL text, such as \"day = '2025-03-10'\", "
                f"not {type(self.sql).__name__}."
            )

    @cached_property
    def _tree(self) -> pl.Expr:
        """For its shape only. Without a schema, Polars does not know '2025-03-10' for a date."""
        with attempting(f"filter by {self.sql!r}"):
            return pl.sql_expr(self.sql)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self._tree.meta.root_names())

    def check(self, schema: pl.Schema, holder: str) -> None:
        """Refuse a condition that cannot mean what it seems to for the columns of `holder`."""
        if unknown := sorted(self.columns - set(schema)):
            raise PlboostError(
                f"`{self.option}` names {unknown[0]!r}, which {holder} lacks. {suggest(unknown[0], schema)}"
            )
        if bare := [found[1] for found in _BARE_DATE.finditer(self.sql) if found[1]]:
            raise PlboostError(
                f"In `{self.option}` {self.sql!r}, SQL takes {bare[0]} for arithmetic. "
                f"Put a date in single quotes: '{bare[0]}'."
            )
        nothing = schema.to_frame().lazy()
        for value, dtype in _compared_with_numbers(self._tree, nothing):
            if dtype.is_temporal():  # Polars would compare a date's count of days since 1970.
                raise PlboostError(
                    f"`{self.option}` compares {value.meta.output_name()!r}, a date or time, with a number. "
                    "Write the value in single quotes, such as '2025-03-10'."
                )
        with attempting(f"filter by {self.sql!r}"):
            self.keep(nothing).collect()

    def takes_for_number(self, name: str) -> bool:
        """Whether it compares this column, as it stands, with a number."""
        compared = _compared_with_numbers(self._tree, pl.LazyFrame(schema={name: pl.Int64}))
        return any(value.meta.is_column() and value.meta.output_name() == name for value, _ in compared)

    def keep(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.sql(f"SELECT * FROM rows WHERE ({self.sql}\n)", table_name="rows")

    def drop(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The rows for which it is false or null."""
        return rows.sql(f"SELECT * FROM rows WHERE NOT COALESCE(({self.sql}\n), FALSE)", table_name="rows")

    def holds(self, rows: pl.DataFrame) -> pl.Series:
        """Whether each row meets it. Never null."""
        met = rows.sql(f"SELECT COALESCE(({self.sql}\n), FALSE) AS met FROM rows", table_name="rows")["met"]
        return met if len(met) == len(rows) else met.new_from_index(0, len(rows))

    def implied_on(self, names: Collection[str]) -> "Condition":
        """A condition on these columns alone that holds wherever this one does."""
        return Condition(_implied(self.sql, frozenset(names)), self.option)


def _compared_with_numbers(node: pl.Expr, nothing: pl.LazyFrame) -> Iterator[tuple[pl.Expr, pl.DataType]]:
    """Each value that is compared with a number or with a list of them, and its type."""

    def dtype(part: pl.Expr) -> pl.DataType:
        try:
            return nothing.select(part).collect_schema().dtypes()[0]
        except pl.exceptions.PolarsError:
            return pl.Null()

    parts = node.meta.pop()
    if len(parts) == 2 and dtype(node) == pl.Boolean:
        for one, other in (parts, parts[::-1]):
            against = dtype(other)
            if (against.inner if isinstance(against, pl.List) else against).is_numeric():
                yield one, dtype(one)
    for part in parts:
        yield from _compared_with_numbers(part, nothing)


def _implied(sql: str, names: frozenset[str]) -> str:
    """Cuts the text at AND, OR and brackets, wherever Polars finds that the pieces say the same."""
    whole, sql = pl.sql_expr(sql), sql.strip()
    if set(whole.meta.root_names()) <= names:
        return sql
    for word, join in (("OR", or_), ("AND", and_)):
        pieces = dict(_pieces(sql, word))
        if len(pieces) > 1 and reduce(join, pieces.values()).meta.eq(whole):
            return f" {word} ".join(f"({_implied(piece, names)}\n)" for piece in pieces)
    if sql.startswith("(") and (inner := _parsed(sql[1:-1])) is not None and inner.meta.eq(whole):
        return _implied(sql[1:-1], names)
    return "TRUE"


def _pieces(sql: str, word: str) -> Iterator[tuple[str, pl.Expr]]:
    start = 0
    for cut in re.finditer(rf"\b{word}\b|\Z", sql, re.IGNORECASE):
        if (piece := _parsed(sql[start : cut.start()])) is not None:
            yield sql[start : cut.start()], piece
            start = cut.end()


def _parsed(sql: str) -> pl.Expr | None:
    try:
        return pl.sql_expr(sql)
    except pl.exceptions.PolarsError:
        return None

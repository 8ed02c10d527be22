"""The rows that a job writes, as a query over the rows that it reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from plboost.data.batches import Stream, batches
from plboost.data.profile import Profile
from plboost.data.schema import column, require_columns, require_output_name
from plboost.data.width import rows_at_a_time
from plboost.errors import PlboostError
from plboost.io.storage.failures import attempting
from plboost.losses.outputs import Output
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

#: Scores and counts each batch of the columns that the model reads, as `Tally.add` does.
Observer: TypeAlias = Callable[[pl.DataFrame, Scorer], tuple[Floats, pl.Series]]


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    """What a job computes: the model's prediction, then any further `outputs`."""

    booster: Booster
    fingerprint: str
    outputs: tuple[pl.Expr, ...] = ()
    profile: Profile | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """The columns of a job's output."""

    plan: ScoringPlan
    keep: list[str | pl.Expr] | None
    #: Columns that are kept in any case, if the source has them.
    needed: tuple[str, ...]
    #: Columns that the source adds for the model alone.
    stand_ins: tuple[str, ...]
    name: str
    output: Output
    fingerprint_column: str | bool | None

    def rows(self, source: pl.LazyFrame, observe: Observer) -> pl.LazyFrame:
        booster, schema = self.plan.booster, source.collect_schema()
        scorer = Scorer(booster)
        scorer.check(schema)
        further = self._further()
        added = self._added(source, further)
        own = pl.Schema({name: dtype for name, dtype in schema.items() if name not in self.stand_ins})
        kept, names, later = self._kept(own, added)
        read = dict.fromkeys([*booster.dtypes, *(name for each in later for name in each.meta.root_names())])
        # In a struct, what the model reads cannot be mistaken for a kept expression of the same name.
        inputs = max(["", *names], key=len) + "_"
        narrowed = source.select(
            *kept, pl.struct(column(name) for name in read if name in schema).alias(inputs)
        )
        written = narrowed.collect_schema()
        del written[inputs]

        def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
            *passed, packed = batch.get_columns()
            frame = packed.struct.unnest()
            raw, prediction = observe(frame, scorer)
            if self.output != "prediction":
                prediction = scorer.response(raw, self.output)
            made = [prediction.alias(self.name), *(frame.select(further) if further else ())]
            if later:
                known = frame.hstack([each for each in made if each.name not in schema])
                made += known.select(later).get_columns()
            return pl.DataFrame({each.name: each for each in [*passed, *made]})  # A list loses an empty name.

        written |= added | _schema_of(later, added | schema)
        if size := rows_at_a_time([booster.outputs.dtype(), *list(added.values())[1:]]):
            narrowed = _in_batches(narrowed, size)
        return narrowed.map_batches(score_batch, schema=written, streamable=True)

    def _further(self) -> list[pl.Expr]:
        name = "fingerprint" if self.fingerprint_column is True else self.fingerprint_column
        if name is None or name is False:
            return list(self.plan.outputs)
        if not isinstance(name, str) or not name:
            raise PlboostError(f"`fingerprint_column` must be a column name or True, not {name!r}.")
        return [*self.plan.outputs, pl.repeat(self.plan.fingerprint, pl.len()).alias(name)]

    def _added(self, source: pl.LazyFrame, further: list[pl.Expr]) -> pl.Schema:
        require_output_name(self.name)
        added = pl.Schema({self.name: self.plan.booster.outputs.dtype(self.output)})
        for expression in further:
            for name, dtype in source.select(expression).collect_schema().items():
                if name in added:
                    option = "name" if name == self.name else "fingerprint_column"
                    raise PlboostError(
                        f"`{option}` cannot be {name!r}, which the job writes as another column."
                    )
                added[name] = dtype
        return added

    def _kept(self, schema: pl.Schema, added: pl.Schema) -> tuple[list[pl.Expr], list[str], list[pl.Expr]]:
        """What to take from the source; the names of all that is kept; and what to compute after predicting."""
        keep = schema.names() if self.keep is None else self.keep
        kept: list[pl.Expr] = []
        later: list[pl.Expr] = []
        plain: set[str] = set()
        names: dict[str, None] = {}
        for wanted in keep:
            if isinstance(wanted, str):
                if wanted not in schema:
                    require_columns([wanted], schema, "`keep`")
                made = [wanted]
            elif not isinstance(wanted, pl.Expr):
                raise PlboostError(f"`keep` takes column names, selectors and expressions, not {wanted!r}.")
            else:
                is_later = any(name in added and name not in schema for name in wanted.meta.root_names())
                made = _schema_of([wanted], added | schema if is_later else schema).names()
            if isinstance(wanted, str) or wanted.meta.is_column_selection():
                made = [name for name in made if name not in plain and name in schema]
                plain.update(made)
                kept += map(column, made)
            else:
                _require_row_by_row(wanted, added | schema)
                (later if is_later else kept).append(wanted)
            for name in made:
                self._require_free(name, names, added)
                names[name] = None
        needed = [
            name for name in dict.fromkeys(self.needed) if name in schema and name not in {*names, *added}
        ]
        return [*kept, *map(column, needed)], [*names, *needed], later

    def _require_free(self, name: str, names: dict[str, None], added: pl.Schema) -> None:
        if name in names:
            raise PlboostError(f"`keep` gives two columns named {name!r}. Rename one with .alias().")
        if name in added:
            rename = (
                "Name the output otherwise with name= (--name), or leave" if name == self.name else "Leave"
            )
            raise PlboostError(
                f"The data already has a column {name!r}. {rename} that one out with keep= (--keep)."
            )


def _in_batches(rows: pl.LazyFrame, size: int) -> pl.LazyFrame:
    def read(names: list[str]) -> Iterator[pl.DataFrame]:
        return (
            part for batch in batches(rows.select(map(column, names))) for part in batch.iter_slices(size)
        )

    return Stream(read, rows.collect_schema(), ()).lazy()


def _schema_of(expressions: list[pl.Expr], schema: dict[str, pl.DataType]) -> pl.Schema:
    for expression in expressions:
        require_columns(expression.meta.root_names(), schema, "`keep`")
    with attempting("compute an expression in `keep`"):
        return pl.LazyFrame(schema=schema).select(expressions).collect_schema()


def _require_row_by_row(expression: pl.Expr, schema: dict[str, pl.DataType]) -> None:
    # Added to a frame, a constant is stretched to its length.
    about, known = expression.meta, pl.Schema(schema)
    if not about.is_row_separable(schema=known) or not (
        about.is_length_preserving(schema=known) or about.is_scalar(schema=known)
    ):
        raise PlboostError(
            f"A job sees a batch at a time, so `keep` cannot compute {expression}, which depends on other rows. "
            "Add that column to the source."
        )

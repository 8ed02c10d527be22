"""What a model remembers of its training, beyond what scoring needs."""

from dataclasses import dataclass
from typing import Any

import polars as pl

MEASURES = ("loss", "delta", "validation_loss")
HISTORY_SCHEMA = pl.Schema({"output": pl.Int64, "round": pl.Int64} | dict.fromkeys(MEASURES, pl.Float64))


@dataclass(frozen=True, eq=False)
class Record:
    target: str
    weight: str | None
    loss: dict[str, Any]  # as `describe_loss` gives it
    options: dict[str, Any]
    rows: int
    history: pl.DataFrame  # a row for each tree: HISTORY_SCHEMA, then any further Float64 measures
    group: str | None = None
    time: str | None = None
    #: What the training data looked like, as JSON. Imported models and those of format version 1 have none.
    profile: dict[str, Any] | None = None
    #: How the target or weight is computed, by its name, if it was given as an expression. This is never stored.
    computed: dict[str, pl.Expr] | None = None

"""A model as one SQL expression."""

from typing import Literal

from plboost.convert.branches import LISTED_CHARACTERS, listed_characters
from plboost.convert.dialects import DuckDb, Postgres, Spark
from plboost.convert.formula import formula
from plboost.convert.sql_language import Sql
from plboost.data.bins import CategoryBins
from plboost.errors import PlboostError, suggest
from plboost.losses.outputs import Output
from plboost.trees.booster import Booster

Dialect = Literal["duckdb", "spark", "postgres"]
DIALECTS: dict[str, type[Sql]] = {"duckdb": DuckDb, "spark": Spark, "postgres": Postgres}

MAX_MEGABYTES = 50
_BYTES_FOR_A_SPLIT, _BYTES_FOR_A_VALUE = 65, 22


def to_sql(booster: Booster, dialect: Dialect, output: Output = "prediction") -> str:
    """From columns named as the features. Where `predict` gives a struct, this gives an array of its fields."""
    if dialect not in DIALECTS:
        raise PlboostError(f"Unknown SQL dialect {dialect!r}. {suggest(dialect, DIALECTS)}")
    sql = DIALECTS[dialect](list(booster.dtypes))
    if (megabytes := expected_bytes(booster) / 1e6) > MAX_MEGABYTES:
        raise PlboostError(
            f"This model would be about {megabytes:,.0f} MB of SQL, and the limit is {MAX_MEGABYTES} MB. "
            "Fit fewer or shallower trees, or score with `model.score` or `model.to_onnx`."
        )
    return sql.with_shared(formula(booster, sql, output))


def expected_bytes(booster: Booster) -> int:
    """Roughly, from counts alone."""
    size, inputs = 0, booster.inputs
    for ensemble in booster.ensembles:
        size += _BYTES_FOR_A_VALUE * int((~ensemble.is_split).sum()) * len(ensemble.outputs)
        for index, splits in ensemble.splits_by_feature().items():
            size += len(splits) * (_BYTES_FOR_A_SPLIT + len(inputs[index].name.encode()))
            if isinstance(bins := ensemble.bins[index], CategoryBins):
                names = listed_characters(bins.categories)
                size += names + len(splits) * min(names // 2, max(LISTED_CHARACTERS, bins.count))
    return size

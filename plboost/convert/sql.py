"""A model as one SQL expression."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from typing import ClassVar, Literal

import numpy as np

from plboost.convert.formula import add_in_halves, raw_outputs
from plboost.data.schema import Feature
from plboost.errors import PlboostError, suggest
from plboost.trees.booster import Booster

Dialect = Literal["duckdb", "spark", "postgres"]

_ASCII_SYMBOL = re.compile(r"[^\w \x80-\U0010ffff]", re.ASCII)
_RESPONSES = {"identity": "{}", "log": "EXP({})", "logit": "(1 / (1 + EXP(-({}))))"}


def to_sql(booster: Booster, dialect: Dialect) -> str:
    """The prediction, from columns named as the features. A quantile set gives an array in rising order."""
    if dialect not in _DIALECTS:
        raise PlboostError(f"Unknown SQL dialect {dialect!r}. {suggest(dialect, _DIALECTS)}")
    sql = _DIALECTS[dialect]()
    sql.check_names(list(booster.dtypes))
    raw = raw_outputs(booster, sql)
    if booster.quantiles is not None:
        return sql.sorted_array.format(", ".join(raw))
    return _RESPONSES[booster.link].format(raw[0])


class _Sql(ABC):
    """What the dialects share. In all three, NaN equals itself and compares above every number."""

    title: ClassVar[str]
    double: ClassVar[str]
    text: ClassVar[str]
    sorted_array: ClassVar[str]
    quote: ClassVar[str] = '"'
    unquotable: ClassVar[str] = r"^$|\x00"

    @abstractmethod
    def string(self, text: str) -> str: ...

    @abstractmethod
    def time_operands(self, feature: Feature, nanoseconds: int) -> tuple[str, str]:
        """A temporal column and a threshold that compare exactly, whatever the session's time zone."""

    def same_name(self, name: str) -> str:
        """Names that this maps to one text are one column to the engine."""
        return name.lower()

    def check_names(self, names: list[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if re.search(self.unquotable, name):
                raise PlboostError(
                    f"{self.title} cannot quote the column name {name!r}. Rename it and fit again."
                )
            if (twin := seen.setdefault(self.same_name(name), name)) != name:
                raise PlboostError(
                    f"{self.title} takes {twin!r} and {name!r} for one column. Rename one and fit again."
                )

    def column(self, feature: Feature) -> str:
        return f"{self.quote}{feature.name.replace(self.quote, 2 * self.quote)}{self.quote}"

    def number(self, value: float) -> str:
        # Without an exponent the literal would be a decimal.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def _double(self, feature: Feature) -> str:
        return f"CAST({self.column(feature)} AS {self.double})"

    def as_float(self, feature: Feature) -> str:
        return f"NULLIF({self._double(feature)}, CAST('NaN' AS {self.double}))"

    def compare_float(self, feature: Feature, threshold: float, *, above: bool) -> str:
        # Negated, NaN is still above every number, and so fails this test too.
        values = self._double(feature)
        return f"-{values} < {self.number(-threshold)}" if above else f"{values} <= {self.number(threshold)}"

    def compare_integer(self, feature: Feature, threshold: int, *, above: bool) -> str:
        if above:
            return f"{self.column(feature)} > {threshold} AND {self.is_present(feature)}"
        return f"{self.column(feature)} <= {threshold}"

    def compare_time(self, feature: Feature, nanoseconds: int, *, above: bool) -> str:
        return (" > " if above else " <= ").join(self.time_operands(feature, nanoseconds))

    def is_present(self, feature: Feature) -> str:
        return f"{self.as_float(feature) if feature.is_numeric else self.column(feature)} IS NOT NULL"

    def is_among(self, feature: Feature, categories: Sequence[str]) -> str:
        return f"CAST({self.column(feature)} AS {self.text}) IN ({', '.join(map(self.string, categories))})"

    def choose(self, test: str, if_true: str, otherwise: str) -> str:
        if otherwise.startswith("CASE "):
            return f"CASE WHEN {test} THEN {if_true} {otherwise.removeprefix('CASE ')}"
        return f"CASE WHEN {test} THEN {if_true} ELSE {otherwise} END"

    def total(self, terms: list[str]) -> str:
        return add_in_halves(terms, "({}\n+ {})".format)


class _DuckDb(_Sql):
    title, double, text, sorted_array = "DuckDB", "DOUBLE", "VARCHAR", "list_sort([{}])"

    def is_among(self, feature: Feature, categories: Sequence[str]) -> str:
        # DuckDB plans thousands of IN lists, or of list constants, in quadratic time, but patterns in linear.
        pattern = "|".join(
            _ASCII_SYMBOL.sub(lambda found: f"\\x{ord(found[0]):02x}", text) for text in categories
        )
        return f"regexp_full_match(CAST({self.column(feature)} AS VARCHAR), {self.string(pattern)})"

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def time_operands(self, feature: Feature, nanoseconds: int) -> tuple[str, str]:
        values = self.column(feature)
        # Nanoseconds overflow beyond 292 years, where no type has them anyway.
        return f"COALESCE(TRY(epoch_ns({values})), CAST(epoch_us({values}) AS HUGEINT) * 1000)", str(
            nanoseconds
        )


class _Spark(_Sql):
    title, double, text, sorted_array = "Spark", "DOUBLE", "STRING", "array_sort(array({}))"
    quote = "`"
    # Spark substitutes ${...} from its settings before parsing, even between quotes.
    unquotable = r"^$|\x00|\$\{"

    def total(self, terms: list[str]) -> str:
        # Spark's parser reads ahead through all that is in parentheses, and runs out of memory on a nested sum.
        listed = ",\n".join(terms)
        return f"aggregate(array({listed}), 0e0, (total, tree) -> total + tree)"

    def string(self, text: str) -> str:
        # What a backslash or a doubled quote means depends on the settings; hexadecimal does not.
        return (
            f"CAST(X'{text.encode().hex()}' AS STRING)"
            if re.search(r"['\\$\x00-\x1f]", text)
            else f"'{text}'"
        )

    def time_operands(self, feature: Feature, nanoseconds: int) -> tuple[str, str]:
        values = self.column(feature)
        if feature.type == "time":
            raise PlboostError(
                f"Spark has no type for times of day, such as {feature.name!r}. Fit on it as a number."
            )
        micros = nanoseconds // 1000
        if feature.type == "duration":
            return values, f"INTERVAL '{Decimal(micros).scaleb(-6):f}' SECOND"
        if feature.time_zone is not None:
            return values, f"timestamp_micros({micros})"
        return f"CAST({values} AS TIMESTAMP_NTZ)", f"TIMESTAMP_NTZ '{np.datetime64(micros, 'us')}'"


class _Postgres(_Sql):
    title, double, text = "PostgreSQL", "float8", "text"
    sorted_array = "ARRAY(SELECT unnest(ARRAY[{}]) ORDER BY 1)"

    def same_name(self, name: str) -> str:
        return name.encode()[:63].hex()

    def number(self, value: float) -> str:
        return f"'{value!r}'::float8"

    def string(self, text: str) -> str:
        if "\0" in text:
            return "NULL"  # No text holds this character here, so nothing should match.
        # Only in an E string does a backslash mean the same under every setting.
        return "E" * ("\\" in text) + "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def _double(self, feature: Feature) -> str:
        values = self.column(feature)
        return f"CAST({values}::integer AS float8)" if feature.type == "boolean" else super()._double(feature)

    def time_operands(self, feature: Feature, nanoseconds: int) -> tuple[str, str]:
        return f"EXTRACT(EPOCH FROM {self.column(feature)}) * 1000000", str(nanoseconds // 1000)


_DIALECTS: dict[str, type[_Sql]] = {"duckdb": _DuckDb, "spark": _Spark, "postgres": _Postgres}

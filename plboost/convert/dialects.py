"""Where DuckDB, Spark and PostgreSQL differ."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from plboost.convert.formula import Operand
from plboost.convert.sql_language import Sql
from plboost.data.bins import CategoryBins
from plboost.errors import PlboostError

_ASCII_SYMBOL = re.compile(r"[^\w \x80-\U0010ffff]", re.ASCII)


class DuckDb(Sql):
    title, double, text = "DuckDB", "DOUBLE", "VARCHAR"
    array = "[{}]"
    array_map = "list_transform({array}, lambda {each}: {body})"
    array_sum, array_max, array_sort = "list_sum({array})", "list_max({array})", "list_sort({array})"
    is_fractional = "regexp_matches(typeof({}), '^(FLOAT|DOUBLE|DECIMAL)')"

    def within(self, scope: str, fields: dict[str, str], body: str) -> str:
        listed = ",\n".join(f"{name} := {values}" for name, values in fields.items())
        return f"list_transform([struct_pack({listed})], lambda {scope}:\n{body})[1]"

    def number_at(self, numbers: list[str], position: str) -> str:
        return self.at(f"CAST('[{','.join(numbers)}]' AS DOUBLE[])", position)

    def string(self, text: str) -> str:
        quoted = "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
        return f"({quoted})" if "\0" in text else quoted

    def is_among(self, text: str, categories: Sequence[str]) -> str:
        # DuckDB plans thousands of IN lists, or of list constants, in quadratic time, but patterns in linear.
        pattern = "|".join(
            _ASCII_SYMBOL.sub(lambda found: f"\\x{ord(found[0]):02x}", name) for name in categories
        )
        return f"regexp_full_match({text}, {self.string(pattern)})"

    def bin_of(self, text: str, bins: CategoryBins) -> str:
        # A cast to an enum is DuckDB's hash lookup. Its names must be plain literals, which cannot hold a NUL.
        names = list(bins.categories)
        if "\0" in "".join(names):
            text, names = f"hex({text})", [name.encode().hex().upper() for name in names]
        code = f"enum_code(TRY_CAST({text} AS ENUM({','.join(map(self.string, names))})))"
        return self.at(f"CAST('{list(bins.bins)}' AS INTEGER[])", f"CAST({code} AS INTEGER) + 1")

    def time_operands(self, operand: Operand[str], nanoseconds: int) -> tuple[str, str]:
        return self.share(self._nanoseconds(operand.values)), str(nanoseconds)

    def _nanoseconds(self, values: str) -> str:
        # Nanoseconds overflow beyond 292 years, where no type has them anyway.
        return f"COALESCE(TRY(epoch_ns({values})), CAST(epoch_us({values}) AS HUGEINT) * 1000)"

    def milliseconds(self, operand: Operand[str]) -> str:
        # Division rounds towards zero, so it is done far above it.
        return self.as_double(f"({self._nanoseconds(operand.values)} + {10**24}) // {10**6} - {10**18}")


class Spark(Sql):
    title, double, text = "Spark", "DOUBLE", "STRING"
    quote, first_position = "`", 0
    # Spark substitutes ${...} from its settings before parsing, even between quotes.
    unquotable = r"^$|\x00|\$\{"
    array = "array({})"
    array_map = "transform({array}, {each} -> {body})"
    array_sum = "aggregate({array}, 0e0, ({each}_sum, {each}) -> {each}_sum + {each})"
    array_max, array_sort = "array_max({array})", "array_sort({array})"
    is_fractional = "typeof({}) RLIKE '^(float|double|decimal)'"

    def within(self, scope: str, fields: dict[str, str], body: str) -> str:
        listed = ",\n".join(f"'{name}', {values}" for name, values in fields.items())
        return f"transform(array(named_struct({listed})), {scope} ->\n{body})[0]"

    def at(self, array: str, position: str) -> str:
        return f"element_at({array}, {position})"

    def number_at(self, numbers: list[str], position: str) -> str:
        # Over rows that the driver holds, Spark would build a constant array anew at each use. Bytes cost nothing.
        width = max(map(len, numbers))
        table = f"CAST('{''.join(number.ljust(width) for number in numbers)}' AS BINARY)"
        return self.as_double(f"CAST(substring({table}, ({position} - 1) * {width} + 1, {width}) AS STRING)")

    def total(self, terms: list[str]) -> str:
        # Spark's parser reads ahead through all that is in parentheses, and runs out of memory on a nested sum.
        return self.over(self.array_sum, self.vector(terms))

    def string(self, text: str) -> str:
        # What a backslash or a doubled quote means depends on the settings; hexadecimal does not.
        return (
            f"CAST(X'{text.encode().hex()}' AS STRING)"
            if re.search(r"['\\$\x00-\x1f]", text)
            else f"'{text}'"
        )

    def time_operands(self, operand: Operand[str], nanoseconds: int) -> tuple[str, str]:
        (feature, values), micros = operand, nanoseconds // 1000
        if feature.type == "time":
            raise PlboostError(
                f"Spark has no type for times of day, such as {feature.name!r}. Fit on it as a number."
            )
        if feature.type == "duration":
            return values, f"INTERVAL '{Decimal(micros).scaleb(-6):f}' SECOND"
        if feature.time_zone is not None:
            return values, f"timestamp_micros({micros})"
        return f"CAST({values} AS TIMESTAMP_NTZ)", f"TIMESTAMP_NTZ '{np.datetime64(micros, 'us')}'"

    def milliseconds(self, operand: Operand[str]) -> str:
        if operand.feature.time_zone is not None:
            return self.as_double(f"unix_millis({operand.values})")
        since = " - ".join(self.time_operands(operand, 0))
        return self.as_double(f"FLOOR(CAST({since} AS DECIMAL(20, 6)) * 1000)")


class Postgres(Sql):
    title, double, text = "PostgreSQL", "float8", "text"
    array = "ARRAY[{}]"
    array_map = "ARRAY(SELECT {body} FROM unnest({array}) AS {each})"
    array_sum = "(SELECT sum({each}) FROM unnest({array}) AS {each})"
    array_max = "(SELECT max({each}) FROM unnest({array}) AS {each})"
    array_sort = "ARRAY(SELECT unnest({array}) ORDER BY 1)"
    is_fractional = "pg_typeof({}) IN ('real'::regtype, 'float8'::regtype, 'numeric'::regtype)"

    def within(self, scope: str, fields: dict[str, str], body: str) -> str:
        # Without the OFFSET, the planner would copy each field's formula to every place that reads it.
        listed = ",\n".join(f"{values} AS {name}" for name, values in fields.items())
        return f"(SELECT {body}\nFROM (SELECT {listed} OFFSET 0) AS {scope})"

    def number_at(self, numbers: list[str], position: str) -> str:
        return self.at(f"'{{{','.join(numbers)}}}'::float8[]", position)

    def same_name(self, name: str) -> str:
        return name.encode()[:63].hex()

    def finite(self, value: float) -> str:
        return f"'{value!r}'::float8"

    def string(self, text: str) -> str:
        if "\0" in text:
            return "NULL"  # No text holds this character here, so nothing should match.
        # Only in an E string does a backslash mean the same under every setting.
        return "E" * ("\\" in text) + "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def with_nan(self, operand: Operand[str]) -> str:
        return self.as_double(operand.values + "::integer" * (operand.feature.type == "boolean"))

    def code_or_text(self, values: str, text: str) -> str:
        is_number = self.is_fractional.format(values)
        code = f"trim_scale(CAST(CASE WHEN {is_number} THEN NULLIF({text}, 'NaN') END AS numeric))::text"
        return self.choose(is_number, code, text)

    def time_operands(self, operand: Operand[str], nanoseconds: int) -> tuple[str, str]:
        return f"EXTRACT(EPOCH FROM {operand.values}) * 1000000", str(nanoseconds // 1000)

    def milliseconds(self, operand: Operand[str]) -> str:
        return self.as_double(f"FLOOR(EXTRACT(EPOCH FROM {operand.values}) * 1000)")

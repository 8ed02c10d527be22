"""SQL conditions: what they keep, what they imply for some columns, and which are refused."""

from datetime import date, datetime, time, timedelta

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plboost.errors import PlboostError
from plboost.io.conditions import Condition

DAYS = pl.DataFrame({"day": [date(2025, 3, 9), date(2025, 3, 10), None]})
ROWS = (
    DAYS.join(pl.DataFrame({"shop": ["a AND b", "(", None]}), how="cross")
    .join(pl.DataFrame({"n": [1, 2, None]}), how="cross")
    .with_row_index("id")
)
TESTS = st.sampled_from(
    [
        "day = '2025-03-10'",
        "day BETWEEN '2025-03-01' AND '2025-03-09'",
        "day IS NULL",
        "shop = 'a AND b'",
        "shop IN ('(', 'x')",
        "n > 1",
        "n IS NOT NULL",
        "n between 1 and 1",
        "CASE WHEN n = 1 AND shop = '(' THEN true ELSE day > '2025-03-09' END",
    ]
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{} AND {}", "{} or {}", "({})", "NOT ({})", "({}) and ({})"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_rows_are_kept_as_duckdb_keeps_them_and_what_is_implied_loses_none(sql):
    condition = Condition(sql)
    condition.check(ROWS.schema, "rows")
    expected = sorted(duckdb.from_arrow(ROWS.to_arrow()).filter(sql).pl()["id"])
    assert condition.keep(ROWS.lazy()).collect()["id"].to_list() == expected
    assert condition.holds(ROWS).arg_true().to_list() == expected
    assert sorted([*condition.drop(ROWS.lazy()).collect()["id"], *expected]) == ROWS["id"].to_list()
    assert condition.implied_on(["day", "shop"]).holds(ROWS.drop("n")).gather(expected).all()


@pytest.mark.parametrize(
    ("sql", "days"),
    [
        ("n > 1 AND day = '2025-03-10'", [False, True, False]),
        ("n BETWEEN 1 AND 2 AND day BETWEEN '2025-03-10' AND '2025-04-01'", [False, True, False]),
        ("((day IS NULL AND n = 1) OR (n = 2 AND day < '2025-03-10'))", [True, False, True]),
        ("n > 1 OR day = '2025-03-10'", [True] * 3),
    ],
)
def test_what_a_condition_says_of_one_column(sql, days):
    implied = Condition(sql).implied_on(["day"]).holds(DAYS).to_list()
    assert implied == days


@pytest.mark.parametrize("value", [date(2025, 3, 10), datetime(2025, 3, 10), time(8), timedelta(1)], ids=type)
@pytest.mark.parametrize(
    "sql",
    ["v >= 2025-03-10", "20250310 < v", "n = 1 AND NOT (v = n)", "v BETWEEN 1 AND 2", "v IN (2025, 2026)"],
)
def test_a_date_or_time_is_not_compared_with_a_number(value, sql):
    with pytest.raises(PlboostError, match=r"\bv\b"):
        Condition(sql).check(pl.DataFrame({"v": [value], "n": [1]}).schema, "rows")


def test_an_unquoted_date_is_refused_beside_a_number_too():
    with pytest.raises(PlboostError, match=r"`replace_where`.*single quotes: '2025/03/10'"):
        Condition("n >= 2025/03/10", "replace_where").check(ROWS.schema, "rows")


def test_parts_of_a_date_are_numbers():
    condition = Condition("extract(day FROM day) = 10 AND day + INTERVAL '1 day' > DATE '2025-03-01'")
    condition.check(DAYS.schema, "days")
    assert condition.holds(DAYS).to_list() == [False, True, False]

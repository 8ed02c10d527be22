"""CSV as people and spreadsheets save it: the clean file's rows, or a message that names the cause."""

import gzip
from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plboost.errors import PlboostError
from plboost.io.sources import open_source, scan

CLEAN = "size,rooms,town,sold\n61.5,2,Graz,2024-01-31\n1200.25,,Köln,2024-02-01\n80.0,3,Graz,2024-03-05\n"
ROWS = pl.DataFrame(
    {
        "size": [61.5, 1200.25, 80.0],
        "rooms": [2, None, 3],
        "town": ["Graz", "Köln", "Graz"],
        "sold": [date(2024, 1, 31), date(2024, 2, 1), date(2024, 3, 5)],
    }
)
SEMICOLONS = CLEAN.replace(",", ";")
DAY_FIRST = (
    CLEAN.replace("2024-01-31", "31/01/2024")
    .replace("2024-02-01", "01/02/2024")
    .replace("2024-03-05", "05/03/2024")
)


@pytest.fixture
def read(tmp_path):
    def read(text, dtypes=None, name="homes.csv", **flags):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        source = open_source(scan(tmp_path / name, **flags), dtypes=dtypes)
        with source.reading():
            return source.frame.collect()

    return read


@pytest.mark.parametrize("dtypes", [None, ROWS.schema], ids=["fitting", "scoring"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,,\n  \n",
        CLEAN.replace("61.5,2", ' 61.5 ,"2"').replace(",,", ',"",'),
    ],
    ids=["clean", "bom", "crlf", "blank lines", "empty rows", "padded"],
)
def test_harmless_variations_need_no_flag(read, text, dtypes):
    assert_frame_equal(read(text, dtypes), ROWS)


@pytest.mark.parametrize("dtypes", [None, ROWS.schema], ids=["fitting", "scoring"])
@pytest.mark.parametrize(
    ("text", "given", "flag", "value"),
    [
        (SEMICOLONS, {}, "separator", ";"),
        (CLEAN.replace(",", "\t"), {}, "separator", "\t"),
        (SEMICOLONS.replace(".", ","), {"separator": ";"}, "decimal_comma", True),
        (SEMICOLONS.replace(".", ","), {"decimal_comma": True}, "separator", ";"),
        ("Homes sold\n" + CLEAN, {}, "skip_rows", 1),
        ("Homes sold,,,\n,,,\n" + CLEAN, {}, "skip_rows", 2),
        ("sep=,\n" + CLEAN, {}, "skip_rows", 1),
        (CLEAN.replace(",,", ",n/a,"), {}, "null_values", "n/a"),
        (DAY_FIRST, {}, "date_format", "%d/%m/%Y"),
    ],
)
def test_the_message_names_the_flag_that_then_works(read, text, given, flag, value, dtypes):
    with pytest.raises(PlboostError, match=f"homes.csv.*--{flag.replace('_', '-')}"):
        read(text, dtypes, **given)
    assert_frame_equal(read(text, dtypes, **given, **{flag: value}), ROWS)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (CLEAN.replace("1200.25", '"1,200.25"'), {}, "'size'.*'1,200.25'.*thousands"),
        ("n;m\n1.200;1\n3,5;2\n", {"separator": ";", "decimal_comma": True}, "'n'.*'1.200'.*thousands"),
        ("price,m\n$5,1\n$7,2\n", {}, r"'price'.*'\$5'.*units"),
        ("n,m\nNA,1\nNA,2\nNA,3\n4,4\n", {}, "'n'.*'NA'.*--null-values"),
        (CLEAN.encode("latin-1"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.replace("\n", "\r"), {}, "carriage return"),
        (CLEAN.replace("rooms", "size"), {}, "two columns named 'size'"),
        ("1.5,2.5\n3.5,4.5\n", {}, "not column names"),
        ("", {}, "empty"),
        (CLEAN, {"separator": ";;"}, "one ASCII character"),
        (CLEAN, {"text_columns": "twon"}, "Did you mean 'town'"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(read, text, flags, message):
    with pytest.raises(PlboostError, match=message):
        read(text, **flags)


def test_types_hold_for_the_whole_file(read):
    early = "1,2024-01-01,\n" * 20_000
    rows = read(f"n,at,rare\n{early}2.5,2024-01-01 12:00,7\n")
    assert rows.row(-1) == (2.5, datetime(2024, 1, 1, 12), 7)
    with pytest.raises(PlboostError, match="'unknown'"):
        read(f"n,at,rare\n{early}unknown,2024-01-01,7\n")


def test_a_spoilt_column_stops_only_those_who_use_it(tmp_path):
    (tmp_path / "a.csv").write_text("x,code\n1,1\n2,2\n3,2b\n")
    assert open_source(tmp_path).frame.select("x").collect()["x"].to_list() == [1, 2, 3]
    assert scan(tmp_path, text_columns="code").frame.collect()["code"].to_list() == ["1", "2", "2b"]


def test_scoring_reads_features_as_trained_and_the_rest_as_typed(read):
    dtypes = {
        "zip": pl.String(),
        "rooms": pl.Int64(),
        "at": pl.Datetime("us", "Asia/Tokyo"),
        "lift": pl.Boolean(),
    }
    rows = read("id,price,zip,rooms,at,lift\n007,1.50,01234,2.5,2024-01-01T00:00:00Z,TRUE\n", dtypes)
    assert rows.row(0) == ("007", "1.50", "01234", 2.5, datetime(2024, 1, 1, tzinfo=UTC), True)


def test_a_filter_compares_numbers_as_numbers_when_scoring(read):
    assert read(CLEAN, {"town": pl.String()}, where="size > 100")["town"].to_list() == ["Köln"]


def test_names_say_tabs_and_compression(read):
    assert_frame_equal(read(gzip.compress(CLEAN.replace(",", "\t").encode()), name="homes.tsv.gz"), ROWS)


def test_several_files_bind_by_name(tmp_path):
    for folder, text in [("shop=007", "x,y\n1,a\n"), ("shop=12", "y,x\nb,2.5\n")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "rows.csv").write_text(text)
    assert open_source(tmp_path).frame.collect().rows() == [(1.0, "a", "007"), (2.5, "b", "12")]


def test_true_and_false_serve_where_numbers_are_wanted(read):
    assert read("late,x\ntrue,1\nFalse,2\n", {"late": pl.Float64()})["late"].to_list() == [1.0, 0.0]

"""CSV as people and spreadsheets save it: the clean file's rows, or a message that names the cause."""

import csv
import gzip
import io
import pickle
from datetime import UTC, date, datetime, time

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import plboost as pb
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
COMMA_MARKS = SEMICOLONS.replace(".", ",")


def dated(layout):
    text = CLEAN
    for day in ROWS["sold"]:
        text = text.replace(str(day), f'"{day:{layout}}"')
    return text


def one_column(*cells, separator=","):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}1\n" for cell in cells)


ORDINARY = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN + ",,,\n  \n\x1a",
    "padded": CLEAN.replace("61.5,2", ' 61.5 ,"2"').replace(",,", ',"",'),
    "padded names": CLEAN.replace("size,rooms", "size ,rooms "),
    "a space after each comma": CLEAN.replace(",", ", "),
    "a comma after each row": CLEAN.replace("\n", ",\n"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": COMMA_MARKS,
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": COMMA_MARKS.replace("1200,", "1.200,"),
    "thousands spaces": COMMA_MARKS.replace("1200,", "1\u00a0200,"),
    "title": "Homes sold\n" + CLEAN,
    "title with a comma": "Homes sold, 2024\n\n" + COMMA_MARKS,
    "spreadsheet title": "Homes sold,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: 2024-04-01\n# By: land registry, Graz\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "marker": CLEAN.replace(",,", ",n/a,"),
    "totals": CLEAN + "1341.75,5,Total,\n",
    "totals and notes": CLEAN + "1341.75,5,Total,\n\nSource: land registry\n",
    "rounded totals on top": CLEAN.replace("sold\n", "sold\n1342,,,Grand total\n"),
    **{layout: dated(layout) for layout in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y"]},
}


@pytest.fixture
def read(tmp_path):
    def read(text, dtypes=None, name="homes.csv", **flags):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        source = open_source(scan(tmp_path / name, **flags), dtypes=dtypes)
        with source.reading():
            return source.frame.collect()

    return read


@pytest.mark.parametrize("dtypes", [None, ROWS.schema], ids=["fitting", "scoring"])
@pytest.mark.parametrize("text", ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_file_needs_no_option(read, text, dtypes):
    assert_frame_equal(read(text, dtypes), ROWS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (COMMA_MARKS, {"separator": ";", "decimal_comma": True}),
        ('Homes,"sold,in,two,towns\n' + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (dated("%Y%m%d"), {"date_format": "%Y%m%d"}),
    ],
)
def test_options_say_what_the_file_does_not(read, text, options):
    assert_frame_equal(read(text, **options), ROWS)


@pytest.mark.parametrize("scoring", [False, True])
@pytest.mark.parametrize(
    ("cells", "separator", "option", "value", "expected"),
    [
        (["1.200", "950", "12.500"], ";", "decimal_comma", True, [1200, 950, 12500]),
        (["1.200", "950", "12.500"], "\t", "decimal_comma", False, [1.2, 950.0, 12.5]),
        (["1,200", "950"], ";", "decimal_comma", True, [1.2, 950.0]),
        (['"1,200"', "950"], ",", "decimal_comma", False, [1200, 950]),
        (['"1,5"', "950"], ",", "decimal_comma", True, [1.5, 950.0]),
        (["4", *["-"] * 9, "7"], ",", "null_values", "-", [4, *[None] * 9, 7]),
        (["01/02/2024", "05/03/2024"], ",", "date_format", "%d/%m/%Y", [date(2024, 2, 1), date(2024, 3, 5)]),
        (["24-01-31"], ",", "date_format", "%y-%m-%d", [date(2024, 1, 31)]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_then_works(
    read, cells, separator, option, value, expected, scoring
):
    text, expected = one_column(*cells, separator=separator), pl.Series("x", expected)
    dtypes = {"x": expected.dtype} if scoring else None
    with pytest.raises(PlboostError, match=f"'x' in .*homes.csv.*--{option.replace('_', '-')}"):
        read(text, dtypes)
    assert read(text, dtypes, **{option: value})["x"].equals(expected, check_dtypes=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.200,1\n950,2\n", [1.2, 950]),
        ("x;y\n1.200;1\n950;0.5\n", [1.2, 950]),
        ("x;y\n1.200;1\n950;0,5\n", [1200, 950]),
        ("x;y\n" + "1,5;2,5\n" * 2, [1.5, 1.5]),
        (one_column("1.5", *["<NA>"] * 4, "NULL", "\\N", "NA", "#N/A", "None"), [1.5, *[None] * 9]),
        (one_column("−1.5", '"−1,200.5"'), [-1.5, -1200.5]),
        (one_column("St Ives", " St\u00a0Ives ", "Köln", "Ko\u0308ln"), ["St Ives"] * 2 + ["Köln"] * 2),
        (one_column("A  ", "ABC", "A  "), ["A  ", "ABC", "A  "]),
        (one_column("NA", "EU"), ["NA", "EU"]),
        (one_column("TRUE", "NA", "false"), [True, None, False]),
        (one_column("08:30", "17:05:01", "9:15 PM", "NA"), [time(8, 30), time(17, 5, 1), time(21, 15), None]),
        (one_column("01JAN2024", "NaT"), [date(2024, 1, 1), None]),
        (one_column("01JAN2024:08:30:00"), [datetime(2024, 1, 1, 8, 30)]),
        (one_column("1/31/2024 8:30 PM"), [datetime(2024, 1, 31, 20, 30)]),
        (
            one_column("2024-01-01 05:30:00+05:30", "2024-01-01 00:00:00 UTC"),
            [datetime(2024, 1, 1, tzinfo=UTC)] * 2,
        ),
        (one_column("1.2.3", "10.0.0.1", "16:9"), ["1.2.3", "10.0.0.1", "16:9"]),
        (one_column('5" pipe', "nut", '6" pipe'), ['5" pipe', "nut", '6" pipe']),
        (one_column('"C:\\"', '"a""b"'), ["C:\\", 'a"b']),
        ("x\n1\n\n2\n", [1, None, 2]),
        ("y,x\n1,2\n3\n5,6\n", [2, None, 6]),
        (one_column(1, 2, 3, 6), [1, 2, 3, 6]),
        (one_column("Esso", "Shell", "Aral", "Total"), ["Esso", "Shell", "Aral", "Total"]),
        ("x,y\n1,2\n2,3\n4,5\n7,10\n", [1, 2, 4, 7]),
        ("x,y\n100,2.5\n200,3\n4000,5\n4300,10.5\n", [100, 200, 4000]),
        ("shop,x,y,z\nAldi,1,7,2\nSpar,1,3,2\nAll Saints,2,5,1\n", [1, 1, 2]),
        ("x,y\n", []),
    ],
)
def test_cells_mean_what_a_person_reads(read, text, expected):
    assert read(text)["x"].to_list() == expected


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("price,m\n$5,1\n$7,2\n", {}, r"'price'.*'\$5'.*units"),
        ("n;m\n1,5;1\n3,5;2\n2.5;3\n", {}, "'2.5'.*--no-decimal-comma"),
        (CLEAN.encode("latin-1"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16-le").replace(b"\xf6", b"o"), {}, "not UTF-8"),
        (CLEAN.replace("Köln", '"Köln'), {}, "closing quote"),
        (CLEAN.replace("Köln", "Köln, Ost"), {}, "more fields"),
        (CLEAN + "1,2,Graz,2024-01-01\n" * 5000 + "1,2,Köln, Ost,2024-01-01\n", {}, "more fields.*line 5005"),
        (CLEAN + "1,2,Köln, Ost,2024-01-01\n" * 9, {}, "no clear header"),
        (CLEAN.replace("rooms", "size"), {}, "two columns named 'size'"),
        ("1.5,2.5\n3.5,4.5\n", {}, "not column names"),
        ("", {}, "empty"),
        (CLEAN, {"separator": ";;"}, "one ASCII character"),
        (CLEAN, {"text_columns": "twon"}, "Did you mean 'town'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_safely_is_refused(read, text, flags, message):
    with pytest.raises(PlboostError, match=message):
        read(text, **flags)


@pytest.mark.parametrize("cell", ['5" pipe', 'pipe of 5"'])
def test_backslash_quotes_lose_no_rows_however_late(read, cell):
    written = ["nut"] * 25_000 + [cell, *["nut"] * 50, cell, "nut"]
    quoted = ['"{}"'.format(each.replace('"', '\\"')) for each in written]
    assert read(one_column(*quoted))["x"].to_list() == written


@given(
    st.lists(
        st.tuples(st.integers(-9, 9), st.text('ab ,;|"\n\t#', max_size=6).map("x{}x".format)), min_size=1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_what_pythons_writer_wrote_is_read_back(tmp_path, rows, separator, line_end, doubled):
    text = io.StringIO()
    style = {} if doubled else {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_NONNUMERIC}
    csv.writer(text, delimiter=separator, lineterminator=line_end, **style).writerows([("n", "note"), *rows])
    (tmp_path / "rows.csv").write_bytes(text.getvalue().encode())
    assert scan(tmp_path / "rows.csv").frame.collect().rows() == rows


def test_a_header_binds_in_any_letter_case(read, tmp_path):
    shouted = CLEAN.replace("size,rooms,town,sold", "SIZE,Rooms,TOWN,SOLD")
    assert_frame_equal(read(shouted, ROWS.schema), ROWS)
    assert read(shouted, where="size > 100", text_columns="rooms").columns == [
        "size",
        "rooms",
        "TOWN",
        "SOLD",
    ]
    assert read("x,X\n1,2\n", {"x": pl.Int64()}).row(0, named=True) == {"x": 1, "X": "2"}
    (tmp_path / "shouted.csv").write_text(shouted, encoding="utf-8")
    assert pb.fit(tmp_path / "shouted.csv", "size", features=["town"], n_estimators=1).features == ["town"]


def test_a_model_that_learned_padded_names_and_values_still_gets_them(read):
    assert read("n, town\n1, Graz\n", {" town": pl.String()}).row(0, named=True) == {
        "n": "1",
        " town": " Graz",
    }


def test_a_cell_that_strays_from_a_models_name_is_that_name(tmp_path):
    (tmp_path / "a.csv").write_text(one_column("Ko\u0308ln", "Graz ", "Linz ", "Wien "), encoding="utf-8")
    source = open_source(
        tmp_path, dtypes={"x": pl.String()}, categories={"x": ["Köln", "Graz", "Linz", "Linz "]}
    )
    assert source.frame.collect()["x"].to_list() == ["Köln", "Graz", "Linz ", "Wien "]


def test_scoring_types_the_columns_that_the_caller_names_and_keeps_their_zeros(tmp_path):
    (tmp_path / "a.csv").write_text("x,Age,zip,price\n1,30,007,1.50\n2,4,120,2.00\n")
    source = open_source(tmp_path, dtypes={"x": pl.Int64()}, names=["age", "zip"])
    assert source.frame.collect().row(0, named=True) == {"x": 1, "age": 30, "zip": "007", "price": "1.50"}


def test_a_wide_file_keeps_each_column_in_its_place(read):
    wide = pl.DataFrame({f"c{at}": [at, at + 0.5 * (at % 2), None] for at in range(1000)}, strict=False)
    rows = read(wide.with_columns(id=pl.lit("a")).write_csv()).drop("id")
    assert rows.rows() == wide.rows()
    assert rows.dtypes[1::2] == [pl.Float64] * 500


def test_batches_hold_no_surprise_at_their_edges(read, monkeypatch):
    monkeypatch.setattr("plboost.io.sources.csv_rows._CELLS_PER_BATCH", 1)
    for count in (197, 198, 199):
        rows = read("Title\n" + one_column(*range(count), sum(range(count))).removesuffix("1\n") + "\n")
        assert rows["x"].to_list() == list(range(count))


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


def test_names_say_compression_and_are_no_patterns(read, tmp_path):
    assert_frame_equal(read(gzip.compress(CLEAN.replace(",", "\t").encode()), name="homes.tsv.gz"), ROWS)
    assert_frame_equal(read(pa.compress(CLEAN.encode(), "zstd", asbytes=True), name="homes.csv.zst"), ROWS)
    read("other\n1\n", name="it's 1.csv")
    assert_frame_equal(read(CLEAN, name="it's [1].csv"), ROWS)
    travelled = pickle.dumps(scan(tmp_path / "homes.tsv.gz").frame)
    assert_frame_equal(pickle.loads(travelled).collect(), ROWS)


def test_several_files_bind_by_name(tmp_path):
    for folder, text in [("shop=007", "x,y\n1,a\n"), ("shop=12", "y,x\nb,2.5\n")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "rows.csv").write_text(text)
    assert open_source(tmp_path).frame.collect().rows() == [(1.0, "a", "007"), (2.5, "b", "12")]


ALIKE = {
    "plain": ["x,y\n1,a\n2,b\n", "x,y\n3,c", "x,y\n", "\ufeffx,y\n\n4,d\n\x1a"],
    "crlf": ['x,y\r\n1,"a\r\nb"\r\n', "x,y\r\n3,c", "x,y\r\n4,d\r\n"],
    "one column": ["x\n1\n\n", "x\n\n2", "x\n3\n"],
    "totals": ["x,y\n1,a\n2,b\n3,Total\n", "x,y\n9,Total\n4,c\n5,d\n", "x,y\n24,e\n"],
    "a late escape": ["x,y\n1,a\n", 'x,y\n2,"5\\" pipe"\n', "x,y\n3,c\n"],
    "two escapes": ['x,y\n1,"a""b"\n2,"C:\\"\n', 'x,y\n3,"5\\" pipe"\n'],
    "mixed line ends": ["x,y\n1,a\n", "x,y\n2,b\r\n3,c\n"],
    "a title": ["Sales\nx,y\n1,a\n", "Sales\ny,x\nb,2\n"],
    "cr": ["x,y\r1,a\r", "x,y\r1,a\r"],
    "a name of two lines": ['x,"y\nz"\n1,a\n', 'x,"y\nz"\n2,b\n'],
}


def folder_of(texts, folder):
    files = [folder / f"part={at}/rows.csv" for at in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.parent.mkdir()
        file.write_bytes(text.encode())
    return files


@pytest.mark.parametrize("texts", ALIKE.values(), ids=ALIKE)
def test_small_files_read_together_give_what_each_gives_alone(tmp_path, texts):
    alone = [scan(file).frame.collect() for file in folder_of(texts, tmp_path)]
    together = scan(tmp_path).frame.collect()
    assert together.rows() == [row for rows in alone for row in rows.select(together.columns).rows()]


def test_many_small_files_are_parsed_as_a_few(tmp_path, monkeypatch):
    monkeypatch.setattr("plboost.io.sources.csv._MOST_FILES_JOINED", 100)
    monkeypatch.setattr("plboost.io.sources.csv_rows._CELLS_PER_BATCH", 1)
    folder_of([f"x,y\n{at},a\n{at},b\n" for at in range(150)], tmp_path)
    source = scan(tmp_path)
    assert source.frame.collect().rows() == [(at, y, at) for at in sorted(range(150), key=str) for y in "ab"]
    assert [len(rows.texts) for each in source.dataset.opened.values() for rows in each] == [100, 50]


@pytest.mark.parametrize(
    ("row", "message"), [("two,b", "holds 'two'"), ("2,b,c", "has a row with more"), ('2,"b', "has a quoted")]
)
def test_the_one_faulty_file_among_many_is_named(tmp_path, row, message):
    folder_of(["x,y\n0,a\n1,a\n", f"x,y\n5,b\n6,b\n{row}\n", 'x,y\n3,c"\n4,c\n'], tmp_path)
    with pytest.raises(PlboostError, match=rf"part=1/rows\.csv {message}"):
        scan(tmp_path).frame.collect()


def test_true_and_false_serve_where_numbers_are_wanted(read):
    assert read("late,x\ntrue,1\nFalse,2\n", {"late": pl.Float64()})["late"].to_list() == [1.0, 0.0]


def test_a_padded_marker_is_missing_too(tmp_path):
    (file := tmp_path / "rows.csv").write_text("a, b, c\n1, -, x\n2, 3,- \n4, 7, y\n8, 6,\n")
    rows = scan(file, null_values="-", text_columns=None).frame.collect().rows()
    assert rows == [(1, None, "x"), (2, 3, None), (4, 7, "y"), (8, 6, None)]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("null_values", {"rooms": "-"}),
        ("null_values", [-999]),
        ("text_columns", 1),
        ("decimal_comma", "no"),
        ("date_format", 5),
        ("separator", 9),
    ],
)
def test_an_option_of_the_wrong_type_is_named(tmp_path, option, value):
    (file := tmp_path / "rows.csv").write_text(CLEAN)
    with pytest.raises(PlboostError, match=f"{option} (must be|takes)"):
        scan(file, **{option: value})

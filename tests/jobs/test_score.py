"""What a scoring job writes and reports."""

import json

import polars as pl
import polars.selectors as cs
import pytest
from lakehouse import claims, claims_model, scored
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.cli import main
from plboost.data import width
from plboost.jobs.tally import Tally


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def test_many_batches_keep_their_order_and_every_column(tmp_path, out):
    rows = claims(250_000).with_columns(tags=pl.concat_list("region"))
    (tmp_path / "in").mkdir()
    for index, part in enumerate(rows.iter_slices(90_000)):
        part.write_parquet(tmp_path / f"in/{index}.parquet", row_group_size=20_000)
    assert claims_model().score(tmp_path / "in", out).rows == len(rows)
    assert_frame_equal(pl.read_parquet(out), scored(rows), check_exact=True)


@pytest.mark.parametrize(
    ("keep", "columns"), [("id", ["id"]), ([], []), (["region", cs.numeric()], ["region", "id", "age"])]
)
def test_keep(out, keep, columns):
    claims_model().score(claims(), out, keep=keep)
    assert_frame_equal(pl.read_parquet(out), scored(claims()).select(*columns, "prediction"))


def test_keep_computes_from_the_source_and_from_the_prediction(out):
    age, rows = pl.col("age"), claims().with_columns(old=1.5)
    before = ["id", pl.col("id"), age.round(), (cs.float() * 2).name.suffix("_2"), pl.lit("x").alias("run")]
    after = (pl.col("prediction") - pl.col("old")).alias("change")
    claims_model().score(rows, out, keep=[after, *before], fingerprint_column="model")
    expected = (
        scored(rows)
        .drop("prediction")
        .select(before[1:])
        .hstack(scored(rows).select("prediction", pl.lit(claims_model().fingerprint).alias("model"), after))
    )
    assert_frame_equal(pl.read_parquet(out), expected)


def test_keep_computes_with_a_csv_files_numbers_and_passes_the_rest_on_as_typed(tmp_path, out):
    (tmp_path / "in.csv").write_text("AGE,Region,ID,price,rate\n30,north,1e3,1.50,0.10\n")
    keep = ["id", pl.col("price") * 2, pl.col("rate").alias("as typed")]
    claims_model().score(tmp_path / "in.csv", out, keep=keep)
    assert pl.read_parquet(out).drop("prediction").row(0) == ("1e3", 3.0, "0.10")


def test_replace_where_compares_a_csv_files_numbers_as_numbers(tmp_path):
    claims(20).write_csv(tmp_path / "in.csv")
    for _ in range(2):
        claims_model().score(
            tmp_path / "in.csv", tmp_path / "t", format="delta", mode="overwrite", replace_where="id < 100"
        )
    assert_frame_equal(pl.read_delta(tmp_path / "t"), scored(claims(20)))


def test_a_padded_name_in_a_csv_file_is_not_unseen(tmp_path, out):
    claims().with_columns(pl.col("region") + " ").write_csv(tmp_path / "in.csv")
    assert claims_model().score(tmp_path / "in.csv", out).features["unseen"].sum() == 0
    assert claims_model().drift(tmp_path / "in.csv")["unseen"].sum() == 0
    assert pl.read_parquet(out)["prediction"].equals(claims_model().predict(claims()))


def test_a_column_that_the_model_spells_otherwise_is_written_once(out):
    rows = claims().rename({"age": "car_age"})
    model = pb.fit(rows, "id", n_estimators=2)
    for keep in (None, cs.all()):
        model.score(spaced := rows.rename({"car_age": "car age"}), out, keep=keep, mode="overwrite")
        assert_frame_equal(pl.read_parquet(out), spaced.with_columns(model.predict(rows)))


def test_a_computed_column_can_partition_and_an_old_prediction_can_be_renamed(tmp_path):
    rows = claims().with_columns(prediction=-1.0)
    keep = ["id", pl.col("prediction").alias("earlier"), (pl.col("id") // 100).alias("batch")]
    claims_model().score(rows, tmp_path / "out", keep=keep, partition_by="batch")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["batch=0", "batch=1"]
    assert pl.read_parquet(tmp_path / "out")["earlier"].to_list() == [-1] * 200


def test_keep_holds_on_to_the_destinations_partition_column(tmp_path):
    claims_model().score(claims(), tmp_path / "out", partition_by="region", keep=["id"])
    claims_model().score(claims(), tmp_path / "out", keep=["id"], mode="overwrite")
    assert pb.scan(tmp_path / "out").frame.collect().sort("id")["region"].equals(claims()["region"])


def test_names_that_look_like_patterns_are_names(out):
    rows = claims().hstack(pl.DataFrame({"*": range(200), "^a.*$": range(200)}))
    claims_model().score(rows, out, keep=["*", "^a.*$"], name="^p$")
    assert pl.read_parquet(out).columns == ["*", "^a.*$", "^p$"]


def test_an_existing_prediction_is_not_replaced_silently(out):
    rows = claims().with_columns(prediction=0.0)
    with pytest.raises(pb.PlboostError, match=r"already has a column 'prediction'.*name="):
        claims_model().score(rows, out)
    claims_model().score(rows, out, name="challenger")
    assert pl.read_parquet(out).columns[-2:] == ["prediction", "challenger"]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (claims().rename({"age": "Age"}), {}, "Did you mean 'Age'"),
        (claims().cast({"age": pl.String}), {}, "'age' has dtype String"),
        (claims(), {"keep": ["di"]}, "`keep` column 'di'"),
        (claims(), {"keep": [pl.col("aeg") + 1]}, "Did you mean 'age'"),
        (claims(), {"keep": [7]}, "names, selectors and expressions"),
        (claims(), {"keep": ["age", pl.col("age") * 2]}, "two columns named 'age'"),
        (claims(), {"keep": [pl.col("age").rank()]}, "depends on other rows"),
        (claims(), {"keep": [pl.col("age") - pl.col("age").mean()]}, "depends on other rows"),
        (claims(), {"keep": [pl.col("age").max()]}, "depends on other rows"),
        (
            claims(),
            {"keep": [pl.col("prediction").sum().over("region").alias("all")]},
            "depends on other rows",
        ),
        (claims(), {"keep": [pl.col("age").drop_nulls()]}, "depends on other rows"),
        (claims(), {"keep": [pl.row_index()]}, "depends on other rows"),
        (claims(), {"keep": [pl.col("region").cast(pl.Int64)]}, "north"),
        (claims(), {"fingerprint_column": "id"}, "already has a column 'id'"),
        (claims(), {"fingerprint_column": "prediction"}, "cannot be 'prediction'"),
        (claims(), {"fingerprint_column": 1.5}, "a column name or True"),
        (claims(), {"output": "class"}, "needs a model of classes"),
        (claims(), {"partition_by": "regoin"}, "Did you mean 'region'"),
        (claims(), {"partition_by": "age"}, "Cannot partition by 'age'"),
        (claims(), {"partition_by": pl.col("region")}, "takes column names, not Expr"),
        (claims(), {"partition_by": ["region", 3]}, "takes column names, not int"),
        (claims(), {"mode": "overwite"}, "Did you mean 'overwrite'"),
        (claims(), {"format": "orc"}, "Unknown output format"),
        (claims(), {"format": "iceberg"}, "iceberg://CATALOG"),
        (claims(), {"mode": "append"}, "cannot be appended to"),
    ],
)
def test_a_refused_job_writes_nothing(tmp_path, out, rows, settings, message):
    with pytest.raises(pb.PlboostError, match=message):
        claims_model().score(rows, out, **settings)
    assert list(tmp_path.iterdir()) == []


def test_the_report_shows_a_broken_feed(out):
    rows = pl.DataFrame({"age": [None, float("nan"), 30.0, 40.0], "region": ["7", "7", None, "007"]})
    report = claims_model().score(rows.cast({"region": pl.Categorical}), out)
    assert report.features.select("feature", "missing", "unseen").rows() == [("age", 2, 0), ("region", 1, 2)]
    assert str(report).splitlines()[2].split()[:5] == ["region", "1", "25.0%", "2", "50.0%"]


def test_a_quantile_set_is_written_as_a_struct(tmp_path):
    rows = claims().with_columns(amount=pl.col("age"))
    model = pb.fit(rows, "amount", loss=pb.Quantile([0.1, 0.9]), n_estimators=3)
    model.score(rows, tmp_path / "t", format="delta")
    assert_frame_equal(pl.read_delta(tmp_path / "t"), rows.with_columns(model.predict(rows)))


def test_the_command_scores_csv_and_prints_json(tmp_path, capsys):
    claims_model().save(tmp_path / "model.json")
    (tmp_path / "in.csv").write_text("id;age;region\n01;30,5;007\n02;?;south\n03;70;12\n")
    paths = [str(tmp_path / name) for name in ["model.json", "in.csv"]]
    flags = ["--separator", ";", "--decimal-comma", "--null-values", "?", "--where", "region <> '12'"]
    main(["score", *paths, "-o", str(tmp_path / "out"), "--partition-by", "region", "--json", *flags])
    report = json.loads(capsys.readouterr().out)
    assert report["rows"] == 2
    assert [(each["missing"], each["unseen"]) for each in report["features"].values()] == [(1, 0), (0, 1)]
    expected = pl.DataFrame({"id": ["01", "02"], "age": [30.5, None], "region": ["007", "south"]})
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), scored(expected), check_column_order=False)


def test_features_named_like_patterns_go_from_csv_to_a_folder(tmp_path):
    rows = pl.DataFrame(
        {"^x$": [1, None, 3], "*": ["a", "b", None], "^z.*$": [0.5, 1.5, 2.5], "y": [1, 2, 3]}
    )
    rows.write_csv(tmp_path / "in.csv")
    model = pb.fit(tmp_path / "in.csv", "y", n_estimators=2, min_samples_leaf=1)
    report = model.score(pb.scan(tmp_path / "in.csv", where="y > 0"), tmp_path / "out")
    assert report.features["missing"].to_list() == [1, 1, 0]
    assert pb.scan(tmp_path / "out").frame.collect().rows() == rows.hstack([model.predict(rows)]).rows()


@pytest.mark.parametrize("output", ["prediction", "raw", "class"])
def test_classes_in_each_form_have_their_probabilities_watched(out, output):
    model = pb.fit(claims(), "region", features=["age"], n_estimators=3)
    report = model.score(claims(), out, output=output)
    assert_frame_equal(pl.read_parquet(out), claims().with_columns(model.expr(output=output)))
    assert report.predictions.select("feature", "psi").rows() == [
        (f"prediction.{name}", 0) for name in model.classes
    ]


def test_nested_columns_dates_and_exposure_are_watched_as_the_users_columns(out):
    n = pl.col("id")
    rows = claims(2000).select(
        car=pl.struct("age", "region"),
        place=pl.concat_arr(n % 7, n % 11),
        day=pl.date(2024, 1, 1) + pl.duration(days=n % 300),
        years=(n % 10 + 1) / 10,
        claims=(pl.col("age") // 20 + n % 11 + 9 * (n % 300 % 7 == 0)) * (n % 10 + 1),
    )
    model = pb.fit(rows, "claims", loss="poisson", exposure="years", n_estimators=20)
    report = model.score(rows, out)
    assert pl.read_parquet(out)["prediction"].equals(model.predict(rows))
    assert set(report.features["feature"]) == {
        "car",
        "car.age",
        "car.region",
        "place",
        "place[0]",
        "place[1]",
        "day",
        "years",
    }
    assert report.features["psi"].max() == 0
    faults = {
        "car.age": pl.col("car").struct.with_fields(pl.field("age") * 12),
        "place": pl.lit(None).alias("place"),
        "day": pl.date(1970, 1, 1).alias("day"),
        "years": pl.col("years") * 365,
    }
    for name, fault in faults.items():
        with pytest.raises(pb.CheckError) as caught:
            model.score(rows.with_columns(fault), out, mode="overwrite")
        assert caught.value.report.failures[0].column == name
        model.score(
            rows.with_columns(fault), out, mode="overwrite", checks=pb.Checks(ignore=name.split(".")[0])
        )


def test_very_wide_output_is_made_a_few_rows_at_a_time(out, monkeypatch):
    model, sizes, add = pb.fit(claims(), "region", n_estimators=2), [], Tally.add
    monkeypatch.setattr(width, "_MOST_CELLS", 600)
    monkeypatch.setattr(
        Tally, "add", lambda tally, batch, scorer: sizes.append(len(batch)) or add(tally, batch, scorer)
    )
    assert model.score(claims(), out, explain=True).rows == 200
    assert sizes == [50] * 4  # 3 probabilities, and 3 contributions to each
    assert_frame_equal(pl.read_parquet(out), claims().with_columns(model.expr(), model.explain_expr()))

"""The function for `mapInArrow`, alone and on a local Spark."""

import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, reduce

import polars as pl
import pyarrow as pa
import pytest
from engines import needs_spark, spark_session

import plboost as pb
from plboost.spark import batch_scorer, output_schema

ROWS = pl.DataFrame(
    {
        "id": range(300),
        "age": [None if row % 11 == 0 else 18.0 + row % 60 for row in range(300)],
        "region": ["north", "south", None] * 100,
        "day": [date(2024, 1, 1) + timedelta(row % 50) for row in range(300)],
        "seen": [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=row * 7 % 90) for row in range(300)],
        "price": [Decimal(row % 13) / 4 for row in range(300)],
        "tags": [[row] for row in range(300)],
        "y": [row % 60 + 20 * (row % 3) + row % 50 + row * 7 % 90 + 5 * (row % 13) for row in range(300)],
    }
).with_columns(
    visit=pl.struct(
        pl.col("seen").alias("at"),
        scores=pl.when(pl.col("id") % 7 > 0).then(pl.concat_arr("age", pl.col("y") / 2)),
    )
)
FEATURES = ["age", "region", "day", "seen", "price", "visit"]


@cache
def model(loss="huber"):
    return pb.fit(ROWS, "y", features=FEATURES, loss=loss, n_estimators=10)


def test_batches_gain_a_prediction_and_keep_their_own_types():
    table = ROWS.to_arrow()
    table = table.set_column(2, "region", table["region"].cast(pa.string()))
    batches = [*table.to_batches(max_chunksize=70), table.to_batches()[0].slice(0, 0)]
    scorer = pickle.loads(pickle.dumps(batch_scorer(model(), name="p")))
    scored = pa.Table.from_batches(scorer(batches))
    assert scored.drop_columns("p").equals(table)
    assert scored["p"].to_pylist() == model().predict(ROWS).to_list()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"age": "agee"}, "no feature column 'age'. Did you mean 'agee'"),
        ({"y": "Prediction"}, "already has a column 'Prediction'"),
        ({"y": "age"}, "two columns named 'age'"),
    ],
)
def test_unusable_columns_are_refused(names, message):
    with pytest.raises(pb.PlboostError, match=message):
        list(batch_scorer(model())(ROWS.to_arrow().rename_columns(names).to_batches()))


@pytest.mark.parametrize("zone", ["+05:30", "GMT+8", "Asia/Tokyo"])
def test_the_sessions_zone_changes_nothing(zone):
    table, instants = ROWS.to_arrow(), pa.timestamp("us", zone)
    visit = pa.struct({"at": instants, "scores": pa.list_(pa.float64())})
    for name, kind in {"seen": instants, "visit": visit}.items():
        table = table.set_column(ROWS.columns.index(name), name, table[name].cast(kind))
    scored = pa.Table.from_batches(batch_scorer(model())(table.to_batches(max_chunksize=1)[:20]))
    assert scored.drop_columns("prediction").equals(table[:20])
    assert scored["prediction"].to_pylist() == model().predict(ROWS[:20]).to_list()


def test_lists_of_uneven_length_are_refused():
    uneven = pl.struct(pl.col("seen").alias("at"), scores=pl.int_ranges(pl.col("id") % 2 + 2))
    with pytest.raises(pb.PlboostError, match="'visit'"):
        list(batch_scorer(model())(ROWS.with_columns(visit=uneven).to_arrow().to_batches()))


@pytest.mark.parametrize("session", [pytest.param(spark_session, marks=needs_spark)])
def test_local_spark_gives_the_models_own_predictions(session, tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    frame = session().read.parquet(str(tmp_path / "rows.parquet"))
    with pytest.raises(pb.PlboostError, match="no feature column 'age'"):
        output_schema(model(), frame.drop("age").schema)
    classes = pb.fit(ROWS, (pl.col("y") // 60).cast(pl.String), features=FEATURES, n_estimators=3)
    cases = {
        "point": (model(), "prediction"),
        "range": (model(pb.Quantile([0.1, 0.9])), "prediction"),
        "chances": (classes, "prediction"),
        "label": (classes, "class"),
    }
    schema, scorers = frame.schema, []
    for name, (each, output) in cases.items():
        schema = output_schema(each, schema, name=name, output=output)
        scorers.append(batch_scorer(each, name=name, output=output))
    scored = frame.mapInArrow(lambda rows: reduce(lambda rows, score: score(rows), scorers, rows), schema)
    scored = pl.DataFrame(scored.select("id", "tags", *cases).toArrow()).sort("id")
    for name, (each, output) in cases.items():
        assert scored[name].equals(each.predict(ROWS, output=output))
    assert scored["tags"].equals(ROWS["tags"])

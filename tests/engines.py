"""Each place that can run an exported model. All take a model, rows and an output, and give a value for each row.

Spark runs if Java is installed, and PostgreSQL if PLBOOST_TEST_POSTGRES holds a connection string.
"""

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

# No model under test was trained in this zone, and it is no zone's name.
SESSION_ZONE = "+05:30"
POSTGRES = os.environ.get("PLBOOST_TEST_POSTGRES")
needs_spark = [
    pytest.mark.skipif(shutil.which("java") is None, reason="Spark needs Java"),
    pytest.mark.xdist_group("spark"),  # so that one session serves all
    pytest.mark.filterwarnings("ignore:PySpark does not yet:FutureWarning"),
]
needs_postgres = pytest.mark.skipif(not POSTGRES, reason="set PLBOOST_TEST_POSTGRES to a connection string")


def native(model, rows, output="prediction"):
    return rows.lazy().select(model.expr(native=True, output=output)).collect().to_series().to_list()


def in_duckdb(model, rows, output="prediction"):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'America/St_Johns'")
        database.register("rows", rows.to_arrow())
        query = f"SELECT {model.to_sql('duckdb', output=output)} FROM rows"
        return [value for (value,) in database.execute(query).fetchall()]


@cache
def spark_session():
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # for a short life
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": SESSION_ZONE,
        "spark.sql.timestampType": "TIMESTAMP_NTZ",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    atexit.register(spark.stop)
    return spark


def in_spark(model, rows, output="prediction"):
    spark = spark_session()
    spark.createDataFrame(rows.with_row_index("at").cast({"at": pl.Int64}).to_arrow()).createTempView("rows")
    try:
        found = spark.sql(f"SELECT `at`, {model.to_sql('spark', output=output)} FROM rows").collect()
    finally:
        spark.catalog.dropTempView("rows")
    return [value for _, value in sorted(found)]


_POSTGRES_TYPES = {
    pl.Float64: "float8",
    pl.Float32: "real",
    pl.Int64: "bigint",
    pl.Boolean: "boolean",
    pl.String: "text",
    pl.Decimal: "numeric",
    pl.Date: "date",
    pl.Duration: "interval",
    pl.Time: "time",
    pl.Datetime: "timestamp",
}


def in_postgres(model, rows, output="prediction"):
    import psycopg
    from psycopg import sql

    def fields(schema):
        listed = [
            sql.SQL("{} " + type_of(dtype)).format(sql.Identifier(name)) for name, dtype in schema.items()
        ]
        return sql.SQL(", ").join(listed)

    def type_of(dtype):
        if dtype == pl.Array:
            return type_of(dtype.inner) + "[]"
        if dtype == pl.Struct:
            cursor.execute(sql.SQL("CREATE TYPE pg_temp.parts AS ({})").format(fields(dtype.to_schema())))
            return "pg_temp.parts"
        return _POSTGRES_TYPES[dtype.base_type()] + "tz" * bool(getattr(dtype, "time_zone", None))

    rows = rows.with_row_index("at").cast({"at": pl.Int64})
    with psycopg.connect(POSTGRES, options="-c TimeZone=America/St_Johns -c jit=off") as database:
        cursor = database.cursor()
        cursor.execute(sql.SQL("CREATE TEMPORARY TABLE rows ({})").format(fields(rows.schema)))
        with cursor.copy("COPY rows FROM STDIN") as copy:
            for row in rows.iter_rows():
                copy.write_row([tuple(each.values()) if isinstance(each, dict) else each for each in row])
        query = f'SELECT {model.to_sql("postgres", output=output)} FROM rows ORDER BY "at"'
        return [value for (value,) in cursor.execute(query)]


def onnx_session(content):
    import onnx
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def in_onnx(model, rows, output="prediction"):
    """The inputs are as docs/deployment.md describes them."""
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(file := Path(folder, "model.onnx"), output=output)
        session, inputs = onnx_session(file.read_bytes()), {}
    features = {feature.name: feature for feature in model.booster.inputs}
    parts = {each.feature.name: each for each in model.booster.derived}
    for wanted in session.get_inputs():
        part = parts.get(wanted.name)
        values = rows[part.sources[0] if part else wanted.name]
        for step in part.path if part else ():
            values = values.struct.field(step) if isinstance(step, str) else values.arr.get(step)
        if wanted.type == "tensor(string)":
            values = features[wanted.name].conform(values).cast(pl.String).fill_null("\uffff")
        elif wanted.type == "tensor(int64)":
            values = values.cast(features[wanted.name].dtype).cast(pl.Int64).fill_null(-(2**63))
        else:
            values = values.cast(pl.Float64)
        inputs[wanted.name] = values.to_numpy()
    return session.run(["prediction"], inputs)[0].tolist()


SQL = [in_duckdb, pytest.param(in_spark, marks=needs_spark), pytest.param(in_postgres, marks=needs_postgres)]
ENGINES = [native, in_onnx, *SQL]


def assert_agrees(engine, model, rows, output="prediction"):
    found, expected = engine(model, rows, output), model.predict(rows, output=output)
    if expected.dtype in (pl.String, pl.Boolean):
        assert found == expected.to_list()
        return
    found = [list(value.values()) if isinstance(value, dict) else value for value in found]
    expected = expected.struct.unnest() if expected.dtype == pl.Struct else expected
    # Only the order of the additions differs.
    np.testing.assert_allclose(
        np.array(found, float), expected.to_numpy(), rtol=1e-12, atol=1e-13, strict=True
    )

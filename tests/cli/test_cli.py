import json
import os
import signal
import subprocess
import sys
import time

import polars as pl
import pytest
from textbook import mixed_table

import plboost as pb
from plboost.cli import main

TABLE = mixed_table(0, 300).with_columns(pl.col("y").abs(), w=pl.col("b") + 1)
COMMAND = [sys.executable, "-m", "plboost"]
FIT = ["fit", "t.parquet", "--target", "y", "-o", "m.json"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_parquet("t.parquet")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--loss huber --alpha 0.8 --leaf mean_gradient", {"loss": pb.Huber(0.8, leaf="mean_gradient")}),
        ("--loss quantile --alpha 0.1 0.9 --weight w", {"loss": pb.Quantile([0.1, 0.9]), "weight": "w"}),
        ("--loss tweedie --power 1.2 --init -1", {"loss": pb.Tweedie(1.2), "init": -1}),
        (
            "--features a b --monotone a=-1 --seed 3",
            {"features": ["a", "b"], "monotone": {"a": -1}, "seed": 3},
        ),
        ("--interactions a b --interactions c", {"interactions": [["a", "b"], ["c"]]}),
        ("--validation 0.2 --early-stopping-rounds 2", {"validation": 0.2, "early_stopping_rounds": 2}),
        ("--validation t.parquet --offset w", {"validation": TABLE, "offset": "w"}),
        ("--where b>2", {"data": TABLE.filter(pl.col("b") > 2)}),
    ],
)
def test_flags_mirror_the_keywords(flags, options):
    assert main([*FIT, "--n-estimators", "5", *flags.split()]) == 0
    assert (
        pb.load("m.json").fingerprint
        == pb.fit(**{"data": TABLE, "target": "y", "n_estimators": 5} | options).fingerprint
    )


def test_fit_continue_calibrate_evaluate_describe_and_score(capsys):
    assert main([*FIT, "--n-estimators", "3", "--loss", "quantile", "--alpha", "0.8"]) == 0
    assert main([*FIT, "--n-estimators", "2", "--init", "m.json"]) == 0
    assert main(["calibrate", "m.json", "t.parquet", "-o", "m.json"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "m.json", "t.parquet", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["coverage"] == pytest.approx(0.8, abs=0.01)
    assert main(["describe", "m.json"]) == 0
    assert "quantile (alpha=0.8)" in capsys.readouterr().out
    assert main(["score", "m.json", "t.parquet", "-o", "out.parquet"]) == 0
    assert pb.load("m.json").n_trees == 5
    assert pl.read_parquet("out.parquet").equals(TABLE.with_columns(pb.load("m.json").expr()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FIT, "--delta", "2"], "--delta needs --loss huber"),
        ([*FIT, "--loss", "quantile"], "--alpha"),
        ([*FIT, "--monotone", "a"], "COLUMN=1"),
        ([*FIT, "--max-depth", "99"], "max_depth"),
        ([*FIT, "--where", "nope > 1"], "nope"),
        ([*FIT, "-o", "t.parquet"], "the data itself"),
        (["describe", "absent.json"], "absent.json"),
        (["describe", "m.json", "--storage-option", "region"], "KEY=VALUE"),
        (["export", "m.json", "--to", "duckdb", "--storage-option", "region"], "KEY=VALUE"),
        (["export", "m.json", "--to", "duckdb", "-o", "m.json"], "the model itself"),
        (["describe", "t.parquet"], "not a whole plboost model"),
    ],
)
def test_an_error_is_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["t.parquet"]


@pytest.mark.parametrize("data", ["rows", "rows/*.parquet", "rows/a.parquet"])
@pytest.mark.parametrize(
    "command", ["fit {} --target y", "fit t.parquet --target y --validation {}", "calibrate m.json {}"]
)
def test_a_model_never_replaces_a_file_of_the_data(command, data, capsys):
    pb.fit(TABLE, "y", loss=pb.Quantile(0.5), n_estimators=1).save("m.json")
    os.mkdir("rows")
    TABLE.write_parquet("rows/a.parquet")
    assert main([*command.format(data).split(), "-o", "rows/a.parquet"]) == 1
    assert "the data itself" in capsys.readouterr().err
    assert pl.read_parquet("rows/a.parquet").equals(TABLE)


def test_progress_is_silent_in_a_pipe_unless_asked_for():
    quiet, loud = (
        subprocess.run([*COMMAND, *FIT, "--n-estimators", "5", *flag], capture_output=True, check=True)
        for flag in ([], ["--progress"])
    )
    assert quiet.stderr == b""
    assert b"trees" in loud.stderr


@pytest.fixture(scope="module")
def unbroken():
    return pb.fit(TABLE, "y", n_estimators=600, loss="huber")


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_stopped_fit_writes_no_model_and_resumes(how, unbroken):
    arguments = [*FIT, "--n-estimators", "600", "--loss", "huber", "--checkpoint", "fit.log"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (
            os.path.exists("fit.log") and os.path.getsize("fit.log") > 20_000
        ):
            time.sleep(0.005)
        process.send_signal(getattr(signal, how))
        said = process.stderr.read()
    assert (process.returncode, said) == ((130, "plboost: interrupted\n") if how == "SIGINT" else (-9, ""))
    assert sorted(os.listdir()) == ["fit.log", "t.parquet"]
    assert main(arguments) == 0
    assert pb.load("m.json").fingerprint == unbroken.fingerprint

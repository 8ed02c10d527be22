"""Every list of options agrees with training/options.py and `fit`, and the reference with the code."""

import dataclasses
import inspect
import re
import shlex
import tomllib
from pathlib import Path
from unittest import mock

import polars as pl
import pytest

import plboost as pb
from plboost import cli
from plboost.convert.sql import MAX_MEGABYTES
from plboost.data.category_groups import MAX_CATEGORIES
from plboost.data.roles import MAX_FEATURES
from plboost.losses.catalogue import LOSSES
from plboost.losses.outputs import MAX_CLASSES
from plboost.sklearn import PlboostClassifier, PlboostRegressor
from plboost.training.options import ELSEWHERE, MAX_ROWS_PER_MACHINE, MAX_TREES, Settings
from plboost.trees.ensemble import MAX_DEPTH, MAX_IMPORTED_DEPTH

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
KEYWORDS = pb.fit.__kwdefaults__
SETTINGS = {option.name: option for option in dataclasses.fields(Settings)}
ROWS = pl.DataFrame({"x": range(40), "y": [0.0, 1.0] * 20})


def table(heading):
    """The cells of each row, in all the reference's tables whose first column has this heading."""
    bodies = re.findall(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", REFERENCE, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for body in bodies for row in body.splitlines()]


def names_in(heading):
    return [name for row in table(heading) for name in re.findall(r"`(\w+)[`(]", row[0])]


def test_fit_takes_every_setting_and_leaves_it_to_plboost():
    defaults = {name: KEYWORDS[name] for name in SETTINGS}
    assert {name: value for name, value in defaults.items() if value is not None} == {
        name: SETTINGS[name].default for name in ("seed", "histograms")
    }


@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_is_checked(name):
    with pytest.raises(pb.PlboostError, match=f"`{name}`"):
        pb.fit(ROWS, "y", **{name: "wrong"})


def test_a_model_shows_every_setting_that_shapes_it_as_a_keyword():
    shown = pb.fit(ROWS, "y", n_estimators=1).options
    assert SETTINGS.keys() - {"histograms"} <= shown.keys() <= KEYWORDS.keys()


@pytest.mark.parametrize(
    "function", [pb.fit, pb.Model.score, pb.cross_validate, pb.scan, pb.from_lightgbm, pb.from_xgboost]
)
def test_help_explains_every_parameter_in_order(function):
    parameters = [name for name in inspect.signature(function).parameters if name not in ("self", "unknown")]
    assert re.findall(r"^    (\w+): \S", inspect.getdoc(function), re.MULTILINE) == parameters


def test_another_librarys_name_gets_ours():
    for ours, theirs in ELSEWHERE.items():
        assert ours in KEYWORDS
        for name in theirs.split():
            with pytest.raises(pb.PlboostError, match=f"In plboost it is '{ours}'"):
                pb.fit(ROWS, "y", **{name: 1})


@pytest.mark.parametrize("estimator", [PlboostRegressor, PlboostClassifier])
def test_estimators_take_the_options_and_pass_them_on(estimator):
    left_out = {"features", "weight", "init", "client", "checkpoint", "storage_options", "seed"}
    shared = {name: default for name, default in KEYWORDS.items() if name not in left_out}
    own = {"random_state": KEYWORDS["seed"], "progress": False}
    own |= {"class_weight": None} if estimator is PlboostClassifier else {}
    assert estimator().get_params() == shared | own

    given = {name: object() for name in shared if name != "loss"}
    with mock.patch("plboost.sklearn.fit") as fit:
        estimator(random_state=7, **given).fit(ROWS.select("x"), ROWS["y"])
    assert fit.call_args.kwargs == given | {"seed": 7, "loss": mock.ANY}


FLAGS = {
    "--features x": {"features": ["x"]},
    **{f"--{role} x": {role: "x"} for role in ("weight", "offset", "exposure", "group", "time")},
    "--loss huber --delta 2": {"loss": pb.Huber(delta=2)},
    "--monotone x=-1": {"monotone": {"x": -1}},
    "--interactions a b --interactions c": {"interactions": [["a", "b"], ["c"]]},
    **{
        f"--no-{name}": {name: False}
        for name in ("derived", "members", "trend", "balance", "calibration", "progress")
    },
    "--init 1.5": {"init": 1.5},
    "--validation 0.25": {"validation": 0.25},
    "--metric auc": {"metric": "auc"},
    "--checkpoint log": {"checkpoint": "log"},
    "--histograms polars": {"histograms": "polars"},
    "--storage-option a=b": {"storage_options": {"a": "b"}},
}


def test_every_option_has_a_flag_that_reaches_fit(tmp_path, monkeypatch):
    expected = {name: value for options in FLAGS.values() for name, value in options.items()}
    numbers = {name: 0.5 if SETTINGS[name].type is float else 3 for name in SETTINGS.keys() - expected.keys()}
    flags = [*FLAGS, *(f"--{name.replace('_', '-')} {value}" for name, value in numbers.items())]
    monkeypatch.chdir(tmp_path)
    ROWS.write_parquet("rows.parquet")
    with mock.patch("plboost.cli.fit.fit", autospec=True) as fit:
        assert cli.main(shlex.split(f"fit rows.parquet --target y -o model.json {' '.join(flags)}")) == 0
    assert fit.call_args.kwargs == expected | numbers | {"client": None}
    assert KEYWORDS.keys() - fit.call_args.kwargs.keys() == {"callbacks"}


def test_the_reference_lists_each_option_once_with_its_default():
    assert sorted(names_in("Option")) == sorted(KEYWORDS)
    stated = {name.strip("`"): default for name, default, _ in table("Option")}
    for name, option in SETTINGS.items():
        if option.default is option.default_factory is dataclasses.MISSING:
            assert stated[name] == "chosen", name
        elif stated[name] not in ("", "chosen"):
            assert stated[name].strip('`"') == str(option.default), name


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"`pb\.(\w+)", REFERENCE)) == set(pb.__all__) - {"__version__"}
    members = {name for name in {*dir(pb.Model), *dir(pb.Loss)} if not name.startswith("_")}
    internal = {"scorer", "outputs", "parts", "step_limit", "is_row_by_row"}
    assert set(names_in("Member")) == members - internal
    assert names_in("`pb.Round`") == [field.name for field in dataclasses.fields(pb.Round)]
    named = {name for row in table("Name") for name in re.findall(r'"(\w+)"', row[0])}
    assert named == LOSSES.keys() - {"quantile"}


def test_the_reference_has_every_command_and_extra(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    commands = re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE)
    assert [row[0].strip("`").split()[1] for row in table("Command")] == commands
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(names_in("Extra")) == project["optional-dependencies"].keys()


def test_the_reference_states_the_true_limits():
    limits = {
        "Features": f"{MAX_FEATURES:,},",
        "Trees in one fit": f"{MAX_TREES:,}",
        "Depth": f"{MAX_DEPTH}, or {MAX_IMPORTED_DEPTH:,} ",
        "Classes": f"{MAX_CLASSES:,}",
        "Categories of a feature": f"{MAX_CATEGORIES:,},",
        "Rows on one machine": f"{MAX_ROWS_PER_MACHINE:,}.",
        "SQL": f"{MAX_MEGABYTES} MB",
    }
    stated = dict(table("What"))
    for name, limit in limits.items():
        assert re.match(rf"{re.escape(limit)}(?![\d,])", stated[name]), name

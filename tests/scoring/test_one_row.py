"""What a service does: score a dict, and send a plan to another process."""

import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import plboost as pb

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "age": [20.5, 40.0, None],
    "cars": [1, 2, 5, None],
    "owner": [True, False, None],
    "region": ["north", "south", None],
    "seen": [*(datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=29 * step) for step in range(9)), None],
    "home": [{"rooms": 1.0}, {"rooms": 4.0}, None],
    "years": [0.5, 2.0],
}
PICKS = {name: RANDOM.integers(len(values), size=500) for name, values in COLUMNS.items()}
ROWS = pl.DataFrame(
    {name: pl.Series(COLUMNS[name]).gather(picks) for name, picks in PICKS.items()}
).with_columns(embedding=pl.concat_arr("years", "age"), y=sum(picks % 2 for picks in PICKS.values()))


@pytest.fixture(scope="module")
def model():
    derived = [["weekday", "seen"], ["ratio", "age", "cars"], ["pair", "region", "cars"]]
    return pb.fit(ROWS, "y", loss="poisson", exposure="years", derived=derived, n_estimators=20)


def test_a_dict_scores_as_its_row_does(model):
    rows = ROWS.head(40)
    assert [model.predict(row).item() for row in rows.to_dicts()] == model.predict(rows).to_list()
    assert model.explain(rows.row(0, named=True)).equals(model.explain(rows.head(1)))


def test_numpy_values_and_unread_keys_change_nothing(model):
    row = ROWS.drop_nulls().row(0, named=True)
    other = {"cars": np.int32(row["cars"]), "owner": np.bool_(row["owner"]), "request": object(), 7: [1, 2]}
    assert model.predict(row | other).equals(model.predict(row))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"age": [1.0, 2.0]}, "A dict is one row"), ({"age": "old"}, "Cast it"), ({"years": None}, "is null")],
)
def test_a_bad_value_is_named(model, change, message):
    with pytest.raises(pb.PlboostError, match=message):
        model.predict(ROWS.row(0, named=True) | change)


def test_an_absent_key_is_not_a_missing_value(model):
    with pytest.raises(pb.PlboostError, match=r"no feature column 'age'.*'Age'"):
        model.predict(ROWS.rename({"age": "Age"}).row(0, named=True))


def test_a_plan_pickles_without_cloudpickle(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    script = (
        "import pickle, sys; sys.modules['cloudpickle'] = None\n"
        "print(pickle.load(sys.stdin.buffer).collect().to_series().to_list())"
    )
    plan = pickle.dumps(ROWS.head(5).lazy().select(model.expr()))
    printed = subprocess.check_output([sys.executable, "-c", script], input=plan)
    assert printed.decode().strip() == str(model.predict(ROWS.head(5)).to_list())

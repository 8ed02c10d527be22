"""Warm-up, members, and what the holdouts choose when nothing is given."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plboost as pb
from plboost.training import pace
from plboost.training.options import Settings

TEXTBOOK = {"min_samples_leaf": 1, "l2_regularization": 0, "subsample": 1, "max_features": 1}


def table(rows, target, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame({name: random.uniform(1, 10, rows) for name in "abcd"})
    return frame.with_columns(y=target + noise * pl.Series(random.normal(size=rows)))


def rmse(model, rows):
    return (model.predict(rows) - rows["y"]).pow(2).mean() ** 0.5


def depths(model):
    return [member["max_depth"] for member in model.options["members"]] or [model.options["max_depth"]]


A, B, C, D = map(pl.col, "abcd")
DIAGONAL, ADDITIVE = ((A - B) * 2).sin() * 3, A.sin() + B.sqrt() + (C - 5).abs() / 3


MIXED = table(600, ADDITIVE * C + (B * D).sqrt(), 1)  # no one kind of tree is best


@pytest.fixture(scope="module")
def diagonal():
    rows = table(1500, DIAGONAL)
    return rows, pb.fit(rows, "y")


def test_warm_up_takes_rising_shares_of_what_is_left():
    rows = pl.DataFrame({"x": [0, 1], "y": [1.0, 1.0]})
    model = pb.fit(rows, "y", init=0, n_estimators=6, learning_rate=0.4, warmup_rounds=4, **TEXTBOOK)
    left = np.cumprod(1 - np.array([0.1, 0.2, 0.3, 0.4, 0.4, 0.4]))
    assert [model.truncate(n).predict(rows)[0] for n in range(1, 7)] == pytest.approx(1 - left)


@given(st.floats(0.001, 1), st.integers(0, 500), st.integers(0, 2000))
def test_distance_is_the_sum_of_the_rates(rate, warmup, rounds):
    settings = Settings(n_estimators=1, learning_rate=rate, warmup_rounds=warmup, max_depth=1, **TEXTBOOK)
    summed = sum(pace.rate_of_round(settings, number + 1) for number in range(rounds))
    assert pace.distance(settings, rounds) == pytest.approx(summed, abs=rate * 0.501)
    assert pace.rounds_for(settings, pace.distance(settings, rounds)) == rounds


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_members_give_the_mean_of_separate_fits(loss):
    rows, derived = table(300, DIAGONAL), [["difference", "a", "b"]]
    shared = {
        "loss": loss,
        "learning_rate": 0.3,
        "max_depth": 4,
        "warmup_rounds": 3,
        "subsample": 1,
        "max_features": 0.7,
    }
    members = [{"max_depth": 2, "derived": 0}, {"learning_rate": 0.1, "max_depth": 9}, {}]
    model = pb.fit(rows, "y", n_estimators=30, members=members, derived=derived, **shared)
    alone = [{"max_depth": 2, "derived": False}, {"learning_rate": 0.1}, {}]
    own = model.options | {"members": False, "n_estimators": 10}
    separate = [pb.fit(rows, "y", **own | each | {"seed": seed}) for seed, each in enumerate(alone)]
    assert model.n_trees == len(model.history) == 30
    assert model.predict(rows).to_numpy() == pytest.approx(
        np.mean([m.predict(rows) for m in separate], axis=0)
    )


def test_the_history_and_validation_of_an_average_are_those_of_the_model():
    rows, other = table(300, DIAGONAL), table(200, DIAGONAL, seed=1)
    model = pb.fit(rows, "y", n_estimators=25, members=[{"max_depth": 2}, {}], validation=other)
    last = model.history.row(-1, named=True)
    assert [last["loss"], last["validation_loss"]] == pytest.approx(
        [rmse(model, each) ** 2 / 2 for each in (rows, other)]
    )


def test_a_difference_is_found_where_it_pays(diagonal):
    rows, model = diagonal
    assert {("difference", "a", "b"), ("difference", "b", "a")} & set(map(tuple, model.options["derived"]))
    without, new = pb.fit(rows, "y", derived=False), table(2000, DIAGONAL, seed=1)
    assert without.options["derived"] == []
    assert rmse(model, new) < 0.6 * rmse(without, new)


def test_a_pair_of_categories_is_found_where_it_pays():
    random = np.random.default_rng(0)
    effect, (shop, item) = random.normal(size=(30, 30)), random.integers(0, 30, (2, 12_000))
    rows = pl.DataFrame({"shop": shop, "item": item, "y": effect[shop, item] + random.normal(0, 0.5, 12_000)})
    rows = rows.cast({"shop": pl.String, "item": pl.String})
    model = pb.fit(rows[:10_000], "y", max_depth=2)
    assert [recipe for recipe, *_ in model.options["derived"]] == ["pair"]
    assert rmse(model, rows[10_000:]) < 0.62


def test_an_additive_table_gets_shallow_trees():
    rows, new = table(2000, ADDITIVE, 0.3), table(4000, ADDITIVE, 0.3, seed=1)
    model = pb.fit(rows, "y", derived=False)
    assert 3 in depths(model)
    assert rmse(model, new) < rmse(pb.fit(rows, "y", derived=False, max_depth=7), new)


def test_the_options_of_a_search_give_the_same_trees_again(tmp_path):
    rows = MIXED
    model = pb.fit(rows, "y", checkpoint=tmp_path / "log")
    assert len(model.options["members"]) > 1
    again = pb.fit(rows, "y", **json.loads(json.dumps(model.options)))
    assert again.trees.equals(model.trees)
    lines = (tmp_path / "log").read_bytes().splitlines(keepends=True)
    (tmp_path / "log").write_bytes(b"".join(lines[: -model.n_trees // 2]))
    assert pb.fit(rows, "y", checkpoint=tmp_path / "log").fingerprint == model.fingerprint
    shallow = pb.fit(rows, "y", **model.options | {"max_depth": 2})
    assert shallow.trees["depth"].max() == 2


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.3, "l2_regularization": 7.0, "max_features": 0.5, "split_noise": 0.0},
        {"max_depth": 2, "warmup_rounds": 5},
    ],
)
def test_a_given_value_holds_for_every_member(options):
    model = pb.fit(MIXED, "y", **options)
    for each in [model.options, *model.options["members"]]:
        assert {name: each.get(name, value) for name, value in options.items()} == options


def test_no_average_is_taken_when_it_is_turned_off():
    assert pb.fit(MIXED, "y", members=False).options["members"] == []


@pytest.mark.parametrize("options", [{"n_estimators": 20}, {"learning_rate": 0.5} | TEXTBOOK])
def test_a_fixed_count_or_the_textbook_searches_nothing(options):
    shown = pb.fit(table(400, DIAGONAL), "y", **options).options
    assert [shown[name] for name in ("max_depth", "warmup_rounds", "derived", "members")] == [7, 0, [], []]


def test_constraints_hold_through_a_search():
    rows = table(600, DIAGONAL + A * C, 1)
    model = pb.fit(rows, "y", monotone={"a": 1})
    grid = (
        rows[:50]
        .drop("a")
        .join(pl.DataFrame({"a": np.linspace(1, 10, 40)}), how="cross", maintain_order="left_right")
    )
    assert (np.diff(model.predict(grid).to_numpy().reshape(50, 40)) >= -1e-12).all()


@pytest.mark.parametrize("members", [[{"depth": 3}], [{"max_depth": -1}], [{}] * 17, [3]])
def test_bad_members_are_refused(members):
    with pytest.raises(pb.PlboostError, match=r"`members`|`max_depth`"):
        pb.fit(table(50, A), "y", members=members)

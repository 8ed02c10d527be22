"""Defaults, validation, continued training, quantile sets, constraints and checkpoints."""

import numpy as np
import polars as pl
import pytest
import textbook
from hypothesis import given, settings
from hypothesis import strategies as st
from textbook import ALL_LOSSES, fit_textbook, mixed_table, seeds

import plboost as pb


@pytest.mark.parametrize("rows", [1, 2, 5, 29, 30, 200])
@pytest.mark.parametrize("loss", ["squared_error", "huber", pb.Quantile(0.9)])
def test_defaults_learn_a_plain_signal_from_few_rows(rows, loss):
    table = pl.select(x=pl.int_range(rows) % 2, y=pl.int_range(rows) % 2 * 100.0)
    np.testing.assert_allclose(pb.fit(table, "y", loss=loss).predict(table), table["y"], atol=10)


def test_the_chosen_tree_count_follows_the_signal_and_all_rows_are_used():
    table = mixed_table(0, 3000)
    noise = table.with_columns(pl.col("y").shuffle(seed=0))
    learnt, idle = pb.fit(table, "y"), pb.fit(noise, "y")
    assert idle.n_trees < learnt.n_trees / 3
    assert learnt.options["n_estimators"] == learnt.n_trees == learnt.history.height
    assert idle.predict(table, n_trees=0)[0] == pytest.approx(table["y"].mean())


def test_given_options_are_obeyed_and_recorded(tmp_path):
    given = {
        "n_estimators": 7,
        "learning_rate": 0.3,
        "max_depth": 2,
        "min_samples_leaf": 40,
        "max_bins": 4,
        "seed": 5,
    }
    model = pb.fit(mixed_table(0, 500), "y", **given)
    (ensemble,) = textbook.saved(model, tmp_path)["ensembles"]
    assert given.items() <= model.options.items()
    assert len(ensemble["sizes"]) == 7
    assert max(ensemble["sizes"]) <= 7
    assert min(ensemble["weight"]) >= 40
    assert max(len(bins.get("edges", ())) for bins in ensemble["bins"]) <= 3


@pytest.mark.parametrize("sampling", ["subsample", "max_features"])
def test_sampling_follows_the_seed(sampling):
    table = mixed_table(0, 300)
    first, again, other = (
        fit_textbook(table, seed=seed, **{sampling: 0.5}).predict(table) for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_validation_keeps_the_best_round_and_is_never_trained_on(tmp_path):
    train, held_out = mixed_table(0, 300), mixed_table(1, 300)
    options = {"loss": "huber", "n_estimators": 80, "learning_rate": 0.2}
    fit_textbook(train, validation=held_out, early_stopping_rounds=80, **options).save(tmp_path / "m.json")
    model, full = pb.load(tmp_path / "m.json"), fit_textbook(train, **options)
    errors = [(held_out["y"] - full.predict(held_out, n_trees=k)).abs().mean() for k in range(81)]
    assert 0 < model.n_trees == np.argmin(errors) < 80
    assert model.predict(held_out).equals(full.predict(held_out, n_trees=model.n_trees))
    assert model.history["validation_loss"].to_list() == pytest.approx(errors[1 : model.n_trees + 1])


def test_a_validation_fraction_is_held_out(tmp_path):
    model = fit_textbook(mixed_table(0, 1000), validation=0.25, n_estimators=1)
    assert sum(textbook.saved(model, tmp_path)["ensembles"][0]["weight"]) == 750


@pytest.mark.parametrize("loss", [pb.SquaredError(), pb.Huber(), pb.Poisson()], ids=repr)
def test_continuing_on_the_same_data_is_one_longer_fit(loss):
    table = mixed_table(0, 400, loss).with_columns(o=pl.col("b") / 10)
    first = fit_textbook(table, loss=loss, offset="o", max_depth=2)
    continued, whole = (
        fit_textbook(table, init=first, max_depth=2),
        fit_textbook(table, loss=loss, offset="o", max_depth=2, n_estimators=6),
    )
    np.testing.assert_allclose(continued.predict(table), whole.predict(table), atol=1e-9)
    assert continued.history["round"].to_list() == [1, 2, 3, 4, 5, 6]
    assert continued.predict(table, n_trees=3).equals(first.predict(table))


def test_continuing_learns_new_ranges_and_categories(tmp_path):
    old = pl.DataFrame({"day": [1, 2], "shop": ["a", "b"], "late": None, "y": [1.0, 2.0]})
    new = pl.DataFrame(
        {"day": [8, 9, 9, 9], "shop": [*"ccdd"], "late": [*"xxxy"], "y": [10.0, 20.0, 40.0, 80.0]}
    )
    fit_textbook(new, init=fit_textbook(old), learning_rate=1.0).save(tmp_path / "m.json")
    assert pb.load(tmp_path / "m.json").predict(new).to_list() == pytest.approx(new["y"].to_list())


@pytest.mark.parametrize(
    "change", [{"loss": "poisson"}, {"features": ["a"]}, {"loss": pb.Quantile([0.1, 0.9])}]
)
def test_a_model_cannot_be_continued_as_something_else(change):
    table = mixed_table(0, loss=pb.Poisson())
    with pytest.raises(pb.PlboostError, match="init"):
        fit_textbook(table, init=fit_textbook(table), **change)


@given(seeds)
def test_a_quantile_set_is_ordered_on_every_row(seed):
    model = fit_textbook(mixed_table(seed), loss=pb.Quantile([0.6, 0.4, 0.5]), learning_rate=1.0)
    for variant in (model, model.calibrate(mixed_table(seed + 1))):
        predictions = mixed_table(seed + 2).select(variant.expr()).unnest("prediction")
        assert predictions.columns == ["q0.4", "q0.5", "q0.6"]
        assert (np.diff(predictions.to_numpy(), axis=1) >= 0).all()


def test_calibration_restores_the_coverage_of_an_overfitted_model():
    model = fit_textbook(mixed_table(0, 300), loss=pb.Quantile([0.05, 0.95]), n_estimators=40, max_depth=6)
    fresh = mixed_table(2, 20_000)
    assert model.evaluate(fresh)["coverage"].diff()[1] < 0.85
    assert model.calibrate(mixed_table(1, 5000)).evaluate(fresh)["coverage"].to_list() == pytest.approx(
        [0.05, 0.95], abs=0.01
    )
    with pytest.raises(pb.PlboostError, match="at least 19 rows"):
        model.calibrate(fresh.head(18))
    with pytest.raises(pb.PlboostError, match="quantile model"):
        fit_textbook(fresh).calibrate(fresh)


@pytest.mark.parametrize("loss", [*ALL_LOSSES, pb.Quantile([0.3, 0.4])], ids=repr)
@settings(max_examples=10)
@given(seeds, st.sampled_from([-1, 1]), st.booleans())
def test_monotone_constraints_hold_exactly(loss, seed, direction, plain):
    table = mixed_table(seed, 200, loss).with_columns(w=pl.col("b") + 1)
    options = {"loss": loss, "monotone": {"a": direction, "b": -direction}, "n_estimators": 8, "max_depth": 5}
    model = (
        fit_textbook(table, features=["a", "b", "c"], **options)
        if plain
        else pb.fit(table, "y", weight="w", **options)
    )
    for name, sign in options["monotone"].items():
        grid = (
            table.head(40)
            .drop(name)
            .join(pl.DataFrame({name: np.arange(-3, 6, 0.1)}), how="cross", maintain_order="left_right")
        )
        predictions = model.predict(grid).to_numpy().reshape(40, 90, -1)
        assert (sign * np.diff(predictions, axis=1) >= 0).all()


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_a_constraint_that_the_data_obeys_leaves_a_tree_alone(loss):
    table = pl.select(x=pl.int_range(64), y=pl.int_range(64) ** 2 * -1000.0)
    free, constrained = (
        fit_textbook(table, loss=loss, monotone=rule, n_estimators=1, max_depth=1)
        for rule in (None, {"x": -1})
    )
    assert constrained.predict(table).equals(free.predict(table))
    assert free.predict(table).n_unique() == 2


def test_only_features_of_one_group_share_a_path(tmp_path):
    table = mixed_table(0, 800).with_columns(d=pl.col("y") + pl.col("y").shuffle(seed=1) * 3)
    model = fit_textbook(table, interactions=[["a", "b"], ["b", "c"]], n_estimators=30, max_depth=4)

    def paths(node, above):
        if "value" in node:
            return {above}
        return set().union(*(paths(node[side], above | {node["name"]}) for side in ("left", "right")))

    found = set().union(
        *(paths(tree, frozenset()) for tree in textbook.read_trees(textbook.saved(model, tmp_path)))
    )
    assert {"".join(sorted(path)) for path in found} - {*"abc"} == {"ab", "bc", "d"}


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"loss": pb.Quantile([0.1, 0.9]), "validation": 0.3}])
@pytest.mark.parametrize("kept", [0.0, 0.3, 0.9, 1.0])
def test_a_fit_resumes_from_any_part_of_its_checkpoint(options, kept, tmp_path):
    table, log = mixed_table(0, 300), tmp_path / "fit.log"
    options = options | {"learning_rate": 0.3, "early_stopping_rounds": 10}
    expected = pb.fit(table, "y", **options).fingerprint
    assert pb.fit(table, "y", checkpoint=log, **options).fingerprint == expected
    whole = log.read_bytes()
    log.write_bytes(whole[: int(len(whole) * kept)])
    assert pb.fit(table, "y", checkpoint=log, **options).fingerprint == expected
    assert log.read_bytes().count(b"\n") == whole.count(b"\n")


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    table, log = mixed_table(0), tmp_path / "fit.log"
    fit_textbook(table, checkpoint=log)
    whole = log.read_bytes()
    changes = [{"data": table.with_columns(pl.col(name).reverse())} for name in "ay"] + [
        {"loss": "huber"},
        {"max_depth": 2},
    ]
    for change in changes:
        with pytest.raises(pb.PlboostError, match="other data or options"):
            fit_textbook(**{"data": table, "checkpoint": log} | change)
    assert log.read_bytes() == whole
    log.write_text("notes")
    with pytest.raises(pb.PlboostError, match="some other file"):
        fit_textbook(table, checkpoint=log)


@pytest.mark.parametrize("signal", [0.0, 1.0])
def test_thousands_of_categories_are_learnt_without_leaking_the_target(signal):
    rng = np.random.default_rng(0)
    code, effects = rng.integers(0, 2000, 30_000), rng.normal(size=2000) * signal
    table = pl.DataFrame({"id": code.astype(str), "y": effects[code] + rng.normal(size=30_000)})
    model = pb.fit(table[:20_000], "y", n_estimators=60)
    # Knowing each effect would give 1. Ten rows of each allow about 1.05, and no learning gives 1.41.
    assert model.evaluate(table[20_000:])["rmse"].item() < (1.1 if signal else 1.02)


def test_many_small_categories_are_learnt():
    code = np.arange(1500) % 200
    table = pl.DataFrame({"id": code.astype(str), "y": np.random.default_rng(0).normal(size=200)[code]})
    assert pb.fit(table, "y").evaluate(table)["r2"].item() > 0.95


@pytest.mark.parametrize("loss", ["poisson", "log_loss"])
def test_a_holdout_may_take_the_only_event(loss):
    for event in range(6):
        table = pl.select(x=pl.int_range(60) % 2, y=pl.int_range(60) == event)
        model = pb.fit(table, "y", loss=loss, early_stopping_rounds=3)
        assert model.predict(table, n_trees=0)[0] == pytest.approx(1 / 60)


def test_weights_of_any_range_give_a_model_that_loads(tmp_path):
    table = pl.DataFrame({"x": [0, 1, 2], "y": [1.0, 2.0, 3.0], "w": [1e-200, 1e200, 1e200]})
    fit_textbook(table, weight="w", learning_rate=1.0).save(tmp_path / "m.json")
    assert pb.load(tmp_path / "m.json").predict(table)[1:].to_list() == pytest.approx([2, 3])


def test_a_checkpoint_notices_a_changed_leaf_rule(tmp_path):
    class Mine(pb.AbsoluteError):
        share = 0.5

        def leaf_value(self, y, f, rows):
            return rows.quantile(y - f, self.share)

    for _ in range(2):
        fit_textbook(mixed_table(0), loss=Mine(), checkpoint=tmp_path / "fit.log")
    Mine.share = 0.6
    with pytest.raises(pb.PlboostError, match="other data or options"):
        fit_textbook(mixed_table(0), loss=Mine(), checkpoint=tmp_path / "fit.log")

"""What `Model` itself does: raw outputs, and models that are made from it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from textbook import mixed_table

import plboost as pb

TABLE, UNSEEN = (mixed_table(seed, 300, pb.Gamma()).with_columns(e=pl.col("b") + 0.5) for seed in (0, 1))
OPTIONS = {"n_estimators": 6, "learning_rate": 0.5}


def values(model, **options):
    prediction = model.predict(UNSEEN, **options)
    return (prediction.struct.unnest() if prediction.dtype == pl.Struct else prediction).to_numpy()


@pytest.mark.parametrize(
    ("target", "options", "inverse"),
    [
        ("y", {"loss": "huber", "offset": "e"}, lambda raw: raw),
        ("y", {"loss": pb.Quantile([0.2, 0.8])}, lambda raw: raw),
        ("y", {"loss": "gamma", "exposure": "e"}, np.exp),
        (pl.col("y") > 1, {}, expit),
        ((pl.col("y") > 1).cast(pl.String), {}, lambda raw: expit(np.stack([-raw, raw], axis=1))),
    ],
)
def test_the_raw_output_is_before_the_link_everywhere(target, options, inverse, tmp_path):
    model = pb.fit(TABLE, target, **OPTIONS | options)
    raw = model.predict(UNSEEN, output="raw")
    assert_allclose(inverse(values(model, output="raw")), values(model), rtol=1e-12)
    assert UNSEEN.select(model.expr(output="raw")).to_series().equals(raw)
    assert model.predict(UNSEEN.lazy(), output="raw").equals(raw)
    model.score(UNSEEN, tmp_path / "out.parquet", output="raw")
    assert pl.read_parquet(tmp_path / "out.parquet")["prediction"].equals(raw)


@pytest.mark.parametrize(("output", "message"), [("class", "model of classes"), ("margin", "'raw'")])
def test_an_output_that_the_model_lacks_is_refused(output, message):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(TABLE, "y", n_estimators=0).predict(TABLE, output=output)


@pytest.mark.parametrize("levels", [0.8, [0.1, 0.5, 0.9]])
@pytest.mark.parametrize("trees", [0, 6])
def test_options_repeat_a_calibrated_model(levels, trees, tmp_path):
    plain = pb.fit(TABLE, "y", loss=pb.Quantile(levels), n_estimators=trees)
    plain.calibrate(UNSEEN[:150]).calibrate(UNSEEN[150:]).save(tmp_path / "model.json")
    model = pb.load(tmp_path / "model.json")
    assert not np.allclose(values(model), values(plain))
    assert_allclose(values(pb.fit(TABLE, "y", **model.options)), values(model), rtol=1e-12)
    assert "calibrated" in repr(model) and "calibrated" not in repr(plain)


@pytest.mark.parametrize(
    ("loss", "counts"), [("gamma", 6), (pb.Quantile(0.8), 6), (pb.Quantile([0.1, 0.5, 0.9]), [2, 6, 5])]
)
def test_first_rounds_are_neither_balanced_nor_calibrated(loss, counts):
    options = OPTIONS | {"loss": loss}
    model = pb.fit(TABLE, "y", **options | {"n_estimators": counts})
    model = model if loss == "gamma" else model.calibrate(UNSEEN)
    shorter = pb.fit(TABLE, "y", **options | {"n_estimators": np.minimum(counts, 3).tolist()}, balance=False)
    assert_allclose(values(model, n_trees=3), values(shorter), rtol=1e-12)
    assert model.truncate(3).options == shorter.options
    assert model.truncate(6).fingerprint == model.fingerprint

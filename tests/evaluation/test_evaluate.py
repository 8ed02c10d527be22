"""`Model.evaluate`, against scikit-learn."""

import json
from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as oracle

from plboost.cli import main


def test_a_binary_model_is_set_beside_a_constant(people, binary):
    for row in binary.evaluate(people, by="region").iter_rows(named=True):
        group = people.filter(pl.col("region").eq_missing(row["region"]))
        y, weights = group["event"].to_numpy(), {"sample_weight": group["w"].to_numpy()}
        constant = np.full(len(y), np.average(y, weights=group["w"]))
        for prefix, chance in (("", binary.predict(group).to_numpy()), ("constant_", constant)):
            expected = {
                "loss": oracle.log_loss(y, chance, **weights),
                "average_precision": oracle.average_precision_score(y, chance, **weights),
                "brier": oracle.brier_score_loss(y, chance, **weights),
                "accuracy": oracle.accuracy_score(y, chance > 0.5, **weights),
            }
            assert {name: row[prefix + name] for name in expected} == pytest.approx(expected)
        assert row["auc"] == pytest.approx(oracle.roc_auc_score(y, binary.predict(group), **weights))
        assert row["rmse"] ** 2 == pytest.approx(row["brier"])


def test_a_group_of_one_class_has_no_auc(people, binary):
    assert binary.evaluate(people, by="event")["auc"].to_list() == [None, None]


def test_by_takes_expressions_over_all_rows(people, binary, small_batches):
    decile, older = binary.expr().rank("dense") % 3, pl.col("x") > pl.col("x").mean()
    expected = binary.evaluate(people.with_columns(decile, old=older), by=["prediction", "old", "region"])
    found = binary.evaluate(people.lazy(), by=[decile, older, cs.starts_with("reg")])
    assert_frame_equal(found.rename({"x": "old"}), expected)
    assert binary.evaluate(people, by=pl.col("region", "event")).equals(
        binary.evaluate(people, by=["region", "event"])
    )


LABELS = [
    pl.Series([1.0000001, 1.0000002, float("nan"), None]),
    pl.Series(
        ["a" * 60 + "1", "a" * 60 + "2", "\x1b[31m\x9b\u202e\n", "null", None, "", " ", "'null'", "a|b"]
    ),
    pl.Series([[1, 2, 3, 4, 5], [1, 2, 0, 4, 5], None]),
    pl.Series([{"a": "\x1b"}, {"a": "b"}]),
    pl.Series([b"\x1b", b"\xff"]),
    pl.Series([1, 2]).cast(pl.Datetime("ns")),
    pl.Series([timedelta(days=1), timedelta(microseconds=1)]),
    pl.Series([Decimal("1.50"), Decimal("2.25")]),
    pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
    pl.Series(["b", "\x07"], dtype=pl.Categorical),
    pl.Series([None]),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_are_printed_whole_and_harmless(people, binary, labels, tmp_path, capsys, small_batches):
    name, files = "^\x1b.*$", [str(tmp_path / "model.json"), str(tmp_path / "rows.parquet")]
    binary.save(files[0])
    people.insert_column(0, labels.gather(np.arange(600) * len(labels) // 600).alias(name)).write_parquet(
        files[1]
    )
    assert main(["evaluate", *files, "--by", name]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() and "…" not in line and "..." not in line for line in lines)
    assert len({line.split("|")[1].strip() for line in lines[2:]}) == len(lines[2:]) == len(labels)
    assert main(["evaluate", *files, "--by", name, "--json"]) == 0
    printed = capsys.readouterr().out.strip()
    assert printed.isprintable()
    assert sum(row["rows"] for row in json.loads(printed)) == 600

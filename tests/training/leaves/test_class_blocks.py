"""Classes taken a block at a time have the leaves that they have all at once."""

import numpy as np
import pytest
from textbook import mixed_table

import plboost as pb
from plboost.training.leaves import class_blocks


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("cells", [1, 900])
def test_blocks_change_nothing(monkeypatch, weight, cells):
    rows = mixed_table(0, 300).with_columns(y=np.arange(300) % 7, w=np.arange(300) % 4 + 1.0)
    options = {"loss": "softmax", "weight": weight, "n_estimators": 3}
    at_once = pb.fit(rows, "y", **options)
    monkeypatch.setattr(class_blocks, "_CELLS_AT_A_TIME", cells)
    assert len(class_blocks.class_blocks(7, 300)) == (7 if cells == 1 else 3)
    assert pb.fit(rows, "y", **options).fingerprint == at_once.fingerprint

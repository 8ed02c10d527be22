"""The block scorer on random trees of every shape, against a walk of the model's own arrays."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.schema import Feature
from plboost.losses.links import SOFTMAX
from plboost.losses.outputs import Classes
from plboost.scoring import split_tests
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster
from plboost.trees.ensemble import NO_FEATURE, Ensemble, Nodes, set_bytes

# Feature k has values 1 to COUNTS[k], and each is its own bin. The last two of each kind overflow a byte.
COUNTS = (2, 40, 255, 256, 900, 3, 255, 256, 700)
FIRST_TEXT = 5
FEATURES = tuple(Feature(f"x{k}", "float" if k < FIRST_TEXT else "category") for k in range(len(COUNTS)))
BINS = tuple(
    OrderedBins(tuple(range(1, count)))
    if k < FIRST_TEXT
    else CategoryBins(tuple(map(str, range(1, count + 1))), tuple(range(1, count + 1)))
    for k, count in enumerate(COUNTS)
)


def shape(rng, splits, kind):
    """Whether each node is a split, breadth first."""
    is_split, level = [], 1
    while level:
        taken = min(splits, {"full": level, "chain": 1, "ragged": rng.integers(1, level + 1)}[kind])
        is_split += (rng.permutation(level) < taken).tolist()
        splits, level = splits - taken, 2 * taken
    return is_split


def ensemble(rng, shapes, output=0, width=1):
    is_split = np.concatenate(shapes)
    feature = np.where(is_split, rng.integers(len(COUNTS), size=len(is_split)), NO_FEATURE)
    value = rng.normal(size=(len(feature), width)) * ~is_split[:, None]
    nodes = Nodes(
        feature,
        rng.integers(1, np.take(COUNTS, feature) + 1) * (is_split & (feature < FIRST_TEXT)),
        is_split & (rng.random(len(feature)) < 0.5),
        np.zeros(len(feature)),
        value if width > 1 else value[:, 0],
        1.0 - is_split,
        rng.integers(256, size=((feature >= FIRST_TEXT).sum(), set_bytes(BINS)), dtype=np.uint8),
    )
    return Ensemble(output, BINS, np.array(list(map(len, shapes))), nodes)


def walked(ensembles, bins, outputs):
    raw, rows = np.zeros((outputs, len(bins))), np.arange(len(bins))
    for trees in ensembles:
        nodes, first, set_row = trees.nodes, 0, np.cumsum(trees.nodes.feature >= FIRST_TEXT) - 1
        sets = np.unpackbits(np.pad(nodes.right_sets, ((0, 1), (0, 0))), axis=1, bitorder="little")
        for size in trees.sizes:
            is_split, at = nodes.feature[first : first + size] != NO_FEATURE, np.zeros(len(bins), int)
            left = 2 * np.cumsum(is_split) - 1
            while is_split[at].any():
                node = first + at
                bin = bins[rows, nodes.feature[node]]
                in_set = sets[set_row[node], bin.clip(max=sets.shape[1] - 1)]
                right = np.where(nodes.feature[node] < FIRST_TEXT, bin > nodes.cut[node], in_set)
                at = np.where(is_split[at], left[at] + np.where(bin, right, nodes.missing_right[node]), at)
            raw[trees.outputs] += trees.values[first + at].T
            first += size
    return raw


def assert_scores_as_walked(rng, ensembles, outputs, rows):
    bins = rng.integers(np.add(COUNTS, 1), size=(rows, len(COUNTS)))
    frame = pl.DataFrame(bins, [each.name for each in FEATURES], orient="row").select(
        pl.col(each.name).replace(0, None).cast(each.dtype) for each in FEATURES
    )
    classes = Classes(SOFTMAX, tuple(map(str, range(outputs))))
    scorer = Scorer(Booster(FEATURES, None, classes, (0.0,) * outputs, tuple(ensembles)))
    np.testing.assert_array_equal(scorer.raw(frame), walked(ensembles, bins, outputs))


trees = st.tuples(st.sampled_from([0, 1, 2, 7, 8, 63, 64, 130]), st.sampled_from(["full", "chain", "ragged"]))
runs = st.tuples(st.lists(trees, min_size=1, max_size=6), st.integers(0, 2), st.sampled_from([1, 1, 3, 8, 9]))


@given(
    st.integers(0, 99),
    st.lists(runs, min_size=1, max_size=3),
    st.sampled_from([1, 32, 33, 47, 48, 1023, 1024, 1025, 1100]),
)
def test_any_trees_outputs_and_rows(seed, runs, rows):
    rng = np.random.default_rng(seed)
    ensembles = [ensemble(rng, [shape(rng, *tree) for tree in trees], *outputs) for trees, *outputs in runs]
    assert_scores_as_walked(rng, ensembles, 11, rows)


@pytest.mark.parametrize(("splits", "kind"), [(3000, "full"), (9000, "ragged"), (2**15 + 1, "full")])
def test_huge_trees_between_small_ones(splits, kind):
    rng = np.random.default_rng(splits)
    shapes = [shape(rng, count, kind) for count in (5, splits, 5)]
    assert_scores_as_walked(rng, [ensemble(rng, shapes)], 1, 1500)


def test_trees_in_many_chunks_and_rows_on_many_threads(monkeypatch):
    monkeypatch.setattr(split_tests, "_NEW_TESTS_IN_A_CHUNK", 40)
    rng = np.random.default_rng(0)
    shapes = [shape(rng, count, "ragged") for count in (30, 0, 100, 3, 0, 0, 45, 20, 20)]
    assert_scores_as_walked(rng, [ensemble(rng, shapes, width=2)], 2, 70_001)

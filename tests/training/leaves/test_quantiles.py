"""Quantiles from few rows, be they a cluster's blocks or one machine's candidates, are those of all the rows."""

import numpy as np
import polars as pl
import pytest
import textbook
from hypothesis import given, settings
from hypothesis import strategies as st

from plboost.losses.quantile import quantile
from plboost.runtime.arrays import NO_FLOATS
from plboost.training.leaves import bracket
from plboost.training.leaves.bracket import Sketchers, exact_quantiles
from plboost.training.leaves.candidates import candidates_by_group, candidates_of_spans
from plboost.training.leaves.sketch import Sketcher
from plboost.training.rows.columns import LEAF, VALUE, WEIGHT
from plboost.training.rows.spans import Spanned


def check(leaf, values, weights, level, cuts) -> list[int]:
    """Compare with the definition. Returns the number of rows that the driver got in each round trip."""
    rows = pl.DataFrame({LEAF: leaf, VALUE: values} | ({} if weights is None else {WEIGHT: weights}))
    n_groups, weighted, received = int(leaf.max()) + 2, weights is not None, []

    def sketcher(piece: pl.DataFrame) -> Sketcher:
        piece = piece.sort(LEAF, maintain_order=True)
        sizes = np.bincount(piece[LEAF].to_numpy(), minlength=n_groups)
        return Sketcher(piece.drop(LEAF), sizes)

    pieces = [sketcher(rows[start:stop]) for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True)]

    def of_each(method):
        def ask(*arguments):
            answers = [method(piece, *arguments) for piece in pieces]
            received.append(sum(map(len, answers)))
            assert len(received) < 100
            return answers

        return ask

    sketchers = Sketchers(
        of_each(Sketcher.sample), of_each(Sketcher.blocks), len(pieces), len(rows), weighted
    )
    by_leaf = rows.group_by(LEAF).agg(
        value=quantile(pl.col(VALUE), level, pl.col(WEIGHT) if weighted else None)
    )
    expected = np.full(n_groups, np.nan)
    expected[by_leaf[LEAF].to_numpy()] = by_leaf["value"].to_numpy()
    np.testing.assert_array_equal(exact_quantiles(sketchers, n_groups, level), expected)
    return received


VALUES = {
    "normal": lambda random, n: random.normal(size=n),
    "sorted": lambda random, n: np.sort(random.normal(size=n)),
    "constant": lambda random, n: np.full(n, 3.0),
    "two halves": lambda random, n: np.arange(n) % 2.0,
    "mostly zero": lambda random, n: random.normal(size=n) * (random.random(n) < 0.2),
    "every magnitude": lambda random, n: random.choice([-1, 1], n) * 10 ** random.uniform(-300, 300, n),
    "neighbouring floats": lambda random, n: 1 + random.integers(0, 5, n) * 2.0**-52,
}
WEIGHTS = {
    "none": lambda random, n: None,
    "whole": lambda random, n: random.integers(1, 4, n) / 10,
    "wild": lambda random, n: 10 ** random.uniform(-30, 30, n),
}


@settings(max_examples=150)
@given(
    st.sampled_from(list(VALUES)),
    st.sampled_from(list(WEIGHTS)),
    st.sampled_from([1, 2, 7, 100, 1000, 20_000]),
    st.sampled_from([1e-12, 0.01, 0.25, 0.5, 0.9, 0.999]),
    st.integers(1, 4),
    st.lists(st.floats(0, 1), max_size=4),
)
def test_any_cut_gives_the_quantile_of_all_rows(values, weights, n, level, n_leaves, cuts):
    random = np.random.default_rng(n)
    columns = random.integers(0, n_leaves, n), VALUES[values](random, n), WEIGHTS[weights](random, n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bracket, "BLOCKS", 1)
        check(*columns, level, sorted(round(cut * n) for cut in cuts))


@pytest.mark.parametrize("values", VALUES)
def test_few_rows_reach_the_driver(values):
    n = 1_000_000
    received = check(np.zeros(n, int), VALUES[values](np.random.default_rng(0), n), None, 0.5, [n // 3])
    assert len(received) <= 3
    assert sum(received) < 30_000


def test_a_sample_that_misleads_only_makes_the_bracket_wide():
    values = np.random.default_rng(0).normal(size=27_000)
    values[:: round((len(values) / 2) ** (1 / 3))] += 100  # exactly the sampled rows
    _, first_bracket, second_bracket, *_ = check(np.zeros(len(values), int), values, None, 0.5, [])
    assert first_bracket < 1000 < second_bracket <= 2 * bracket.BLOCKS + 7


def test_countless_light_rows_between_two_equal_halves():
    values = np.linspace(0, 1, 200_000)
    weights = np.where((values == 0) | (values == 1), 1.0, 1e-18)
    assert max(check(np.zeros(len(values), int), values, weights, 0.5, [50_000])) < 20_000


def quantiles_of(candidates, level):
    aggregation = quantile(pl.col(VALUE), level, pl.col(WEIGHT))
    return dict(candidates.group_by(LEAF).agg(aggregation).iter_rows())


@settings(max_examples=150)
@given(
    st.sampled_from(list(VALUES)),
    st.sampled_from(["none", "whole", "skewed"]),
    st.lists(st.sampled_from([0, 1, 2, 30, 600, 3000]), min_size=1, max_size=4).filter(any),
    st.sampled_from([0.001, 0.25, 0.5, 0.9]),
    textbook.seeds,
)
def test_candidates_have_the_quantile_of_all_rows(values, weights, sizes, level, seed):
    random, n = np.random.default_rng(seed), sum(sizes)
    values = VALUES[values](random, n)
    given = {
        "none": NO_FLOATS,
        "whole": random.integers(1, 4, n) / 8,
        "skewed": np.ceil(random.pareto(0.7, n)),
    }[weights]
    cuts = np.cumsum(sizes)[:-1]
    groups = list(zip(np.split(values, cuts), np.split(given, cuts), strict=True))

    def expected(values, weights):
        return pytest.approx(
            textbook.quantile(values, level, weights if len(weights) else None), rel=1e-15, abs=0
        )

    by_group = quantiles_of(candidates_by_group(values, given, np.array(sizes), level), level)
    assert by_group == {leaf: expected(*group) for leaf, group in enumerate(groups) if sizes[leaf]}
    columns = [np.split(each, cuts) for each in (values, given) if len(each)]
    as_spans = candidates_of_spans(Spanned.of(columns, np.cumsum([0, *sizes])), level)
    assert quantiles_of(as_spans, level) == {0: expected(values, given)}


@pytest.mark.parametrize("values", ["normal", "sorted", "constant", "mostly zero", "neighbouring floats"])
def test_few_rows_are_candidates(values):
    random, sizes = np.random.default_rng(0), np.array([300_000, 0, 5, 100_000])
    rows = VALUES[values](random, sizes.sum()), random.random(sizes.sum()) + 0.1
    assert len(candidates_by_group(*rows, sizes, 0.5)) < 70


@pytest.mark.parametrize(
    ("level", "expected"), [(0.05, -np.inf), (0.45, 349.5), (0.85, np.inf), (0.95, np.nan)]
)
def test_candidates_order_infinities_and_nan_as_polars_does(level, expected):
    values = np.concatenate([np.arange(700.0), np.repeat([-np.inf, np.inf, np.nan], 100)])
    found = candidates_by_group(
        np.random.default_rng(0).permutation(values), NO_FLOATS, np.array([1000]), level
    )
    np.testing.assert_equal(quantiles_of(found, level)[0], expected)

"""Binning reads Polars' memory in place, so it must follow every way in which Polars lays a column out."""

from bisect import bisect_left
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plboost.data.bins import CategoryBins, OrderedBins

ROWS = 20_000
layouts = st.tuples(st.integers(0, 70), st.lists(st.integers(0, ROWS), max_size=3), st.integers(0, 5000))


def laid_out(values, skipped, cuts):
    """The values in turn, as slices that start anywhere in a byte of the validity bits. Also each row's index."""
    picks = np.random.default_rng(skipped).integers(len(values), size=ROWS + skipped)
    whole, ends = values.gather(picks)[skipped:], [0, *sorted(cuts), ROWS]
    parts = [whole[start:end] for start, end in pairwise(ends)]
    return pl.concat(parts, rechunk=False), picks[skipped:]


def binned(bins, column, start):
    bins.binner(column)(start, out := np.empty(ROWS - start, np.uint8))
    return out.tolist()


@pytest.mark.parametrize(
    "dtype",
    [pl.Boolean, pl.Int8, pl.UInt16, pl.Int32, pl.Int64, pl.UInt64, pl.Float16, pl.Float32, pl.Decimal(9, 2)],
    ids=str,
)
@given(layouts, st.sampled_from([0, 1, 8, 14, 15, 16, 100]))
def test_numbers(dtype, layout, edges):
    values, edges = pl.Series([*range(101), None]).cast(dtype), tuple(np.arange(edges).tolist())
    column, picks = laid_out(values, *layout[:2])
    expected = np.array([0 if value is None else bisect_left(edges, value) + 1 for value in values])
    assert binned(OrderedBins(edges), column, layout[2]) == expected[picks[layout[2] :]].tolist()


# Texts of up to 12 bytes lie in their view. These differ in one place, at any length.
texts = st.builds(
    lambda before, middle, after: "a" * before + middle + "a" * after,
    st.integers(0, 20),
    st.sampled_from(["", "b", "\0", "é", "\U0001f600"]),
    st.integers(0, 20),
)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum])
@given(layouts, st.lists(texts, unique=True, max_size=200), st.lists(texts, max_size=200))
def test_texts(dtype, layout, names, others):
    listed = list(dict.fromkeys(others + names))
    values = pl.Series([*listed, None], dtype=pl.Enum(listed) if dtype is pl.Enum else dtype)
    column, picks = laid_out(values, *layout[:2])
    bins = CategoryBins(tuple(names), tuple(range(1, len(names) + 1)))
    expected = np.array([names.index(value) + 1 if value in names else 0 for value in values])
    assert binned(bins, column, layout[2]) == expected[picks[layout[2] :]].tolist()


def test_many_names_that_differ_in_one_word():
    """Enough to collide in the hash table, so that each word must really be compared."""
    forms = ["{}", "id: {}", "the same {} and then the same again", "the same again and again {}"]
    every = pl.Series([form.format(number) for form in forms for number in range(10_000, 30_000)])
    known = CategoryBins(tuple(every.gather_every(2)), ())
    found = known.of(every, np.arange(len(every) // 2 + 1))
    assert found[::2].tolist() == list(range(len(every) // 2))
    assert set(found[1::2].tolist()) == {len(every) // 2}

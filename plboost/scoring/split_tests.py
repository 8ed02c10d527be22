"""The different tests that a model's splits make, grouped so that their masks are quick to fill.

A test is a lane and the set of its bytes that go right. The tests of a group read one view of a lane: its bytes,
its bytes less one (which wraps "missing" to the top), or a word from a table that answers 64 categorical tests.
"""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.trees.ensemble import SET_BYTES, Ensemble

_ORDERED_SETS = 512  # numbered 256 * missing_right + cut
_EMPTY_SET = 255
# The trees of a chunk share their tests' masks, which should stay in cache.
_NEW_TESTS_IN_A_CHUNK, _SPLITS_IN_A_CHUNK = 1 << 14, 1 << 18

GROUP = np.dtype(
    [(name, np.int64) for name in ("lane", "shift", "table", "first_test", "end_test")], align=True
)


class SplitTests(NamedTuple):
    groups: Array  # of GROUP, chunk by chunk. `table` is -1 for an ordered lane.
    first_group: Ints  # of each chunk, and the end
    cuts: Bytes  # for each ordered test: a view's bytes above this go right
    tables: Array  # [table, byte]


def set_numbers(trees: Ensemble) -> tuple[Array, Ints]:
    """The different sets as [set, word], and the number of each node's."""
    number, byte = np.ogrid[:_ORDERED_SETS, :256]
    ordered = np.packbits(np.where(byte == 0, number >= 256, byte > number % 256), axis=1, bitorder="little")
    listed = trees.nodes.right_sets.copy()
    listed[:, 0] = listed[:, 0] & 0xFE | trees.nodes.missing_right[trees.is_categorical]
    different, which = np.unique(listed.view(f"V{SET_BYTES}").ravel(), return_inverse=True)
    numbers = np.where(trees.is_split, 256 * trees.nodes.missing_right + trees.nodes.cut, _EMPTY_SET)
    numbers[trees.is_categorical] = _ORDERED_SETS + which
    return np.concatenate([ordered.ravel(), different.view(np.uint8)]).view("<u8").reshape(-1, 4), numbers


def split_tests(
    tree: Ints, lane: Ints, numbers: Ints, sets: Array, n_trees: int
) -> tuple[SplitTests, Ints, Ints]:
    """From each split's tree, lane and set: the tests, each split's within its chunk, and each tree's chunk."""
    keys, first_use, test = np.unique(lane * len(sets) + numbers, return_index=True, return_inverse=True)
    load = np.bincount(tree[first_use], minlength=n_trees) / _NEW_TESTS_IN_A_CHUNK
    load += np.bincount(tree, minlength=n_trees) / _SPLITS_IN_A_CHUNK
    chunk_of_tree = (np.cumsum(load) - load).astype(np.int64)
    in_chunks, test = np.unique(chunk_of_tree[tree] * len(keys) + test, return_inverse=True)
    chunk, which = np.divmod(in_chunks, max(len(keys), 1))
    lane, number = np.divmod(keys[which], len(sets))

    by_table, shift, index = number >= _ORDERED_SETS, number // 256 == 1, np.arange(len(number))
    is_new_view = np.diff(np.stack([chunk, lane, shift]), prepend=-1).any(axis=0)
    bit = (index - np.maximum.accumulate(index * is_new_view)) % 64
    starts = is_new_view | (by_table & (bit == 0))
    firsts = np.flatnonzero(starts)
    groups = np.empty(len(firsts), GROUP)
    groups["lane"], groups["shift"] = lane[firsts], shift[firsts]
    groups["first_test"], groups["end_test"] = firsts, np.append(firsts, len(number))[1:]
    groups["table"] = np.where(by_table[firsts], np.cumsum(by_table[firsts]) - 1, -1)

    answers = np.zeros((by_table[firsts].sum(), 64, SET_BYTES), np.uint8)
    answers[groups["table"][np.cumsum(starts) - 1][by_table], bit[by_table]] = sets[number[by_table]].view(
        np.uint8
    )
    by_byte = np.unpackbits(answers, axis=2, bitorder="little").transpose(0, 2, 1)
    tables = np.packbits(by_byte.copy(), axis=2, bitorder="little").view("<u8").reshape(-1, 256)
    chunks = np.arange(chunk_of_tree.max(initial=0) + 2)
    tests = SplitTests(
        groups, chunk[firsts].searchsorted(chunks), (number % 256 - shift).astype(np.uint8), tables
    )
    return tests, test - chunk.searchsorted(chunks)[chunk_of_tree[tree]], chunk_of_tree

"""The block scorer: kernels that route a thousand binned rows at a time through a program's trees."""

from typing import Any, NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, aligned
from plboost.runtime.kernels import kernel, subkernel
from plboost.scoring.program import (
    OUTPUTS_ADDED_TOGETHER,
    TREES_ADDED_TOGETHER,
    Program,
    padded_width,
)
from plboost.scoring.split_tests import SplitTests
from plboost.scoring.vectors import (
    BLOCK_ROWS,
    MASK_WORDS,
    add_outputs,
    exclusive_or,
    mask_above,
    pass_split,
    prefetch_block,
    take_numbers,
)

_MASKS_PAY_FROM_ROWS = 48


class _Scratch(NamedTuple):
    test_masks: Array
    reaching: Array  # R(-1), R(0), R(1), ...
    code_bits: Array
    view_bytes: Bytes
    words: Array
    leaves: Array  # [tree of a group, row]
    sums: Floats  # [row, output], for trees with several


class BlockScorer:
    """Adds a program's trees to raw predictions, for at most `rows` at a time. It serves one thread."""

    def __init__(self, program: Program, rows: int) -> None:
        trees, n_tests = (
            program.trees,
            int(program.steps["test"].max(initial=0)) + 1 if rows >= _MASKS_PAY_FROM_ROWS else 0,
        )
        bits = int(trees["bits"].max(initial=0)) if n_tests else 0
        reaching = aligned(np.uint64, 2 + (1 << bits), MASK_WORDS)
        reaching[0], reaching[1] = 0, ~np.uint64(0)
        sums = aligned(np.float64, min(rows, BLOCK_ROWS) * padded_width(int(trees["width"].max(initial=1))))
        sums[:] = 0
        scratch = _Scratch(
            aligned(np.uint64, n_tests, MASK_WORDS),
            reaching,
            aligned(np.uint64, bits, MASK_WORDS),
            aligned(np.uint8, BLOCK_ROWS),
            aligned(np.uint64, BLOCK_ROWS),
            aligned(np.uint32, TREES_ADDED_TOGETHER, BLOCK_ROWS),
            sums,
        )
        self._arguments = program, scratch

    def __call__(self, bins: Bytes, first_binned: int, raw: Floats, first_row: int, rows: int) -> None:
        _add_trees(bins, first_binned, raw, first_row, rows, *self._arguments)


@kernel
def _add_trees(
    bins: Bytes,
    first_binned: int,
    raw: Floats,
    first_row: int,
    n_rows: int,
    program: Program,
    scratch: _Scratch,
) -> None:
    """Trees are always added in order, so a prediction does not depend on the rows around it."""
    trees = program.trees
    for start in range(0, n_rows, BLOCK_ROWS):
        rows, chunk = min(BLOCK_ROWS, n_rows - start), -1
        for index in range(len(trees)):
            tree, leaves = trees[index], scratch.leaves[index % TREES_ADDED_TOGETHER]
            if tree.bits and rows >= _MASKS_PAY_FROM_ROWS:
                if tree.chunk != chunk:
                    chunk = tree.chunk
                    _fill_masks(bins, first_binned + start, rows, program.tests, chunk, scratch)
                _route(program.steps[tree.first_step : tree.end_step], tree.bits, scratch, leaves)
            else:
                nodes = program.nodes[tree.root :]
                _walk(bins, first_binned + start, nodes, program.sets, tree.depth, leaves[:rows])
            if index % TREES_ADDED_TOGETHER == TREES_ADDED_TOGETHER - 1:
                _add_group(program, index + 1 - TREES_ADDED_TOGETHER, scratch, raw, first_row + start, rows)


@subkernel
def _fill_masks(bins: Bytes, start: int, rows: int, tests: SplitTests, chunk: int, scratch: _Scratch) -> None:
    view, words = scratch.view_bytes, scratch.words
    first_test = tests.groups[tests.first_group[chunk]].first_test
    for index in range(tests.first_group[chunk], tests.first_group[chunk + 1]):
        group = tests.groups[index]
        # With many lanes, the processor cannot foresee which bytes come next.
        prefetch_block((bins[tests.groups[min(index + 4, len(tests.groups) - 1)].lane, start:],))
        source, masks = bins[group.lane, start:], scratch.test_masks[group.first_test - first_test :]
        if group.table < 0:
            shift, cuts = np.uint8(group.shift), tests.cuts[group.first_test : group.end_test]
            for i in range(rows):
                view[i] = source[i] - shift
            for test in range(len(cuts)):
                mask_above((view, np.uint8(255), cuts[test], masks[test]))
            continue
        table = tests.tables[group.table]
        for i in range(rows):
            words[i] = table[source[i]]
        for test in range(group.end_test - group.first_test):
            if test % 8 == 0:
                for i in range(rows):
                    view[i] = words[i] >> np.uint64(test)
            mask_above((view, np.uint8(1 << test % 8), np.uint8(0), masks[test]))


@subkernel
def _route(steps: Array, bits: int, scratch: _Scratch, leaves: Array) -> None:
    reaching = scratch.reaching[1:]
    for at in range(len(steps)):
        step = steps[at]
        pass_split(
            (
                scratch.test_masks,
                np.int64(step.test),
                reaching,
                np.int64(step.low),
                np.int64(step.high),
                np.int64(step.own),
            )
        )
    for bit in range(bits):
        exclusive_or((reaching, 1 << bit, len(steps) + 1, 2 << bit, scratch.code_bits[bit]))
    take_numbers((scratch.code_bits, bits, leaves))


@subkernel
def _walk(bins: Bytes, start: int, nodes: Array, sets: Array, levels: int, at: Array) -> None:
    """Take all rows down one level after another. Those at a leaf stay there."""
    for i in range(len(at)):
        at[i] = 0
    for _ in range(levels):
        for i in range(len(at)):
            node = nodes[at[i]]
            byte = np.uint64(bins[node.lane, np.uint64(start + i)])
            at[i] = node.left + (
                (sets[node.set, byte >> np.uint64(6)] >> (byte & np.uint64(63))) & np.uint64(1)
            )
    for i in range(len(at)):
        at[i] = nodes[at[i]].leaf


@subkernel
def _add_group(program: Program, first: int, scratch: _Scratch, raw: Floats, start: int, rows: int) -> None:
    trees, values, sums = program.trees, program.values, scratch.sums
    a, b = values[trees[first].first_value :], values[trees[first + 1].first_value :]
    c, d = values[trees[first + 2].first_value :], values[trees[first + 3].first_value :]
    at_a, at_b, at_c, at_d = scratch.leaves[0], scratch.leaves[1], scratch.leaves[2], scratch.leaves[3]
    output, width, end = trees[first].output, trees[first].width, first + TREES_ADDED_TOGETHER
    if width == 1:
        out = raw[output, start:]
        for i in range(rows):
            out[i] = out[i] + a[at_a[i]] + b[at_b[i]] + c[at_c[i]] + d[at_d[i]]
        return
    # Trees with several outputs keep each row's sums side by side, from their first group to their last.
    vectors = -(-width // OUTPUTS_ADDED_TOGETHER)
    stride = vectors * OUTPUTS_ADDED_TOGETHER
    if first == 0 or not _adds_to(trees[first - 1], output, width):
        for k in range(width):
            for i in range(rows):
                sums[i * stride + k] = raw[output + k, start + i]
    for i in range(rows):
        p, q, r, s = at_a[i] * vectors, at_b[i] * vectors, at_c[i] * vectors, at_d[i] * vectors
        for k in range(vectors):
            add_outputs((sums, i * vectors + k, a, p + k, b, q + k, c, r + k, d, s + k))
    if end == len(trees) or not _adds_to(trees[end], output, width):
        for k in range(width):
            for i in range(rows):
                raw[output + k, start + i] = sums[i * stride + k]


@subkernel
def _adds_to(tree: Any, output: int, width: int) -> bool:
    return bool(tree.output == output and tree.width == width)

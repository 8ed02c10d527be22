"""The block scorer: kernels that route a few thousand binned rows through a program's trees."""

from collections.abc import Sequence

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints, aligned
from plboost.runtime.kernels import kernel, subkernel
from plboost.scoring.program import TREES_PER_CHUNK, Program

_BLOCK_ROWS = 2048
_VIEW_BYTES = 1 << 22
_VECTORS_PAY_FROM_ROWS = 32
_TREES_ADDED_TOGETHER = 4


class BlockScorer:
    """Adds programs' trees to raw predictions. It holds scratch space, so it serves one thread."""

    def __init__(self, programs: Sequence[Program], rows: int) -> None:
        n_views = max([1, *(int(np.diff(program.first_view).max(initial=0)) for program in programs)])
        block = min(rows, _BLOCK_ROWS, max(_VIEW_BYTES // n_views // 64, 1) * 64)
        # The extra cache line keeps the same row of different views out of one cache set.
        views = aligned(np.uint8, n_views, block + 64)
        scratch = block, views, aligned(np.uint8, _TREES_ADDED_TOGETHER, block), np.empty(block, np.uint32)
        self._arguments = [(*program, *scratch) for program in programs]

    def __call__(self, bins: Bytes, raw: Floats, first_row: int, rows: int) -> None:
        for arguments in self._arguments:
            _add_trees(bins, raw, first_row, rows, *arguments)


@kernel
def _add_trees(
    bins: Bytes,
    raw: Floats,
    first_row: int,
    n_rows: int,
    first_output: int,
    view_specs: Ints,
    first_view: Ints,
    tables: Bytes,
    tests: Array,
    values: Floats,
    trees: Ints,
    fragments: Bytes,
    block: int,
    views: Bytes,
    shallow: Bytes,
    deep: Array,
) -> None:
    """Trees are always added in order, so a prediction does not depend on the rows around it."""
    n_trees = len(trees) - 1
    for start in range(0, n_rows, block):
        rows, tree = min(block, n_rows - start), 0
        for chunk in range(len(first_view) - 1):
            _fill_views(
                bins, start, rows, view_specs[first_view[chunk] : first_view[chunk + 1]], tables, views
            )
            end = min(tree + TREES_PER_CHUNK, n_trees)
            while tree < end:
                routed = 0
                while rows >= _VECTORS_PAY_FROM_ROWS and routed < min(_TREES_ADDED_TOGETHER, end - tree):
                    root, first, last = (
                        trees[tree + routed, 0],
                        trees[tree + routed, 3],
                        trees[tree + routed + 1, 3],
                    )
                    if routed and trees[tree + routed, 1] != trees[tree + routed, 2]:
                        break
                    _route(tests[root:], fragments[first:last], views, shallow[routed, :rows])
                    routed += 1
                    if trees[tree, 1] != trees[tree, 2]:
                        break
                if routed == _TREES_ADDED_TOGETHER:
                    at_a, at_b, at_c, at_d = shallow[0], shallow[1], shallow[2], shallow[3]
                    for k in range(len(values)):
                        out = raw[first_output + k, first_row + start :]
                        a, b = values[k, trees[tree, 0] :], values[k, trees[tree + 1, 0] :]
                        c, d = values[k, trees[tree + 2, 0] :], values[k, trees[tree + 3, 0] :]
                        for i in range(rows):
                            out[i] = out[i] + a[at_a[i]] + b[at_b[i]] + c[at_c[i]] + d[at_d[i]]
                    tree += routed
                    continue
                for turn in range(max(routed, 1)):
                    root, levels = trees[tree, 0], trees[tree, 1] - (trees[tree, 2] if routed else 0)
                    for i in range(rows):
                        deep[i] = shallow[turn, i] if routed else 0
                    _walk(tests[root:], levels, views, deep[:rows])
                    for k in range(len(values)):
                        out, a = raw[first_output + k, first_row + start :], values[k, root:]
                        for i in range(rows):
                            out[i] += a[deep[i]]
                    tree += 1


@subkernel
def _fill_views(bins: Bytes, start: int, rows: int, specs: Ints, tables: Bytes, views: Bytes) -> None:
    for index in range(len(specs)):
        source, view = bins[specs[index, 0], start:], views[index]
        if specs[index, 2] < 0:
            shift = np.uint8(specs[index, 1])
            for i in range(rows):
                view[i] = source[i] - shift
        else:
            table = tables[specs[index, 2]]
            for i in range(rows):
                view[i] = table[source[i]]


@subkernel
def _unpack(test: np.uint64, views: Bytes) -> tuple[Bytes, np.uint8, np.uint8]:
    return (
        views[(test >> np.uint64(16)) & np.uint64(0xFFFFFF)],
        np.uint8(test >> np.uint64(8)),
        np.uint8(test),
    )


@subkernel
def _route(tests: Array, fragments: Bytes, views: Bytes, at: Bytes) -> None:
    """Move rows down three levels a pass. Every test is made for every row: whole vectors, no branches."""
    for i in range(len(at)):
        at[i] = 0
    for index in range(len(fragments)):
        node = fragments[index]
        v0, m0, c0 = _unpack(tests[node[0]], views)
        v1, m1, c1 = _unpack(tests[node[1]], views)
        v2, m2, c2 = _unpack(tests[node[2]], views)
        v3, m3, c3 = _unpack(tests[node[3]], views)
        v4, m4, c4 = _unpack(tests[node[4]], views)
        v5, m5, c5 = _unpack(tests[node[5]], views)
        v6, m6, c6 = _unpack(tests[node[6]], views)
        top, n7, n8, n9, n10 = node[0], node[7], node[8], node[9], node[10]
        n11, n12, n13, n14 = node[11], node[12], node[13], node[14]
        for i in range(len(at)):
            n3 = n8 if np.uint8(v3[i] & m3) > c3 else n7
            n4 = n10 if np.uint8(v4[i] & m4) > c4 else n9
            n5 = n12 if np.uint8(v5[i] & m5) > c5 else n11
            n6 = n14 if np.uint8(v6[i] & m6) > c6 else n13
            n1 = n4 if np.uint8(v1[i] & m1) > c1 else n3
            n2 = n6 if np.uint8(v2[i] & m2) > c2 else n5
            n0 = n2 if np.uint8(v0[i] & m0) > c0 else n1
            at[i] = n0 if at[i] == top else at[i]


@subkernel
def _walk(tests: Array, levels: int, views: Bytes, at: Array) -> None:
    """Take rows down the remaining levels one by one."""
    for _ in range(levels):
        for i in range(len(at)):
            test = tests[at[i]]
            view, mask, cut = _unpack(test, views)
            at[i] = (test >> np.uint64(40)) + np.uint64(np.uint8(view[i] & mask) > cut)

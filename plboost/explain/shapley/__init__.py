"""Exact path-dependent TreeSHAP for a block of rows at once. Importing this loads Numba.

Let z be the share of training weight that passes a path's splits on one feature, and o be 1 if the row passes
them too, else 0. With p(t) = z + t(o - z), a leaf of value v gives feature i the Shapley value

    v · ∫ (o_i - z_i) / p_i(t) · Π_j p_j(t) dt,  t from 0 to 1.

The integrand is a polynomial of degree below the path's length, so a few Gauss-Legendre points give it exactly.
A walk of the tree carries the product down at each point, with no table and no branch by row. A split on a
feature already on the path replaces that feature's terms.
"""

from plboost.explain.shapley.forest import Forest
from plboost.explain.shapley.many_outputs import add_for_many
from plboost.explain.shapley.one_output import add_for_one
from plboost.runtime.arrays import Array, Floats, Ints

_SHARED_WALK_PAYS_FROM_OUTPUTS = 4


def add_contributions(
    forest: Forest, bins: Array, first: int, columns: Ints, outputs: range, out: Floats
) -> None:
    """Add to `out[k, columns[i], first:]` what the feature in `bins[i]` gives the forest's `outputs[k]`."""
    if len(outputs) == forest.values.shape[1] >= _SHARED_WALK_PAYS_FROM_OUTPUTS:
        add_for_many(forest, bins, first, columns, out)
        return
    for output, of_output in zip(outputs, out, strict=True):
        add_for_one(forest, output, bins, first, columns, of_output)

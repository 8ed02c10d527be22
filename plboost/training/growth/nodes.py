"""A tree while it grows, and the requests that its grower makes of a shard."""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.training.growth.packing import Packing
from plboost.training.options import Settings

# A little over 256, so that the same bin of different features falls in different cache sets.
HISTOGRAM_STRIDE = 264

NODE = np.dtype(
    [
        ("left", np.int64),  # the left child, followed by the right one; the node itself if it is not split
        ("feature", np.int64),  # of the split, or the best candidate; an index into the usable features
        ("cut", np.int64),
        ("missing_right", np.int64),
        ("n_categories", np.int64),  # the bins of a categorical feature; 0 for an ordered one
        ("left_rows", np.int64),
        ("right_rows", np.int64),
        ("gain", np.float64),
        ("priority", np.float64),  # the least gain on the path: best-first growth splits in this order
        ("parent", np.int64),
        ("depth", np.int64),
        ("path", np.int64),  # 1 for the root; 2p and 2p + 1 for the children of p
        ("slot", np.int64),  # where its histogram is kept
    ]
)


class Layout(NamedTuple):
    """What is fixed for all the trees of a run, and the same on every shard."""

    settings: Settings
    packing: Packing
    n_bins: Ints  # of each usable feature, the missing bin included
    node_capacity: int
    pair_capacity: int  # the most histograms that one step may ask for


class Step(NamedTuple):
    """Move rows through the splits just made, then sum the histograms of some nodes."""

    nodes: Array  # of NODE
    goes_right: Bytes  # [node, bin]
    new_splits: Ints
    histogram_of: Array  # for each node, 1 + the index of its histogram, or 0 if none is wanted
    counts: Ints  # of the new splits, the histograms and the nodes

    @property
    def n_histograms(self) -> int:
        return int(self.counts[1])


class GrownTree(NamedTuple):
    """A finished structure, breadth first."""

    nodes: Array  # of NODE
    goes_right: Bytes
    final_of: Ints  # for each node of the growing tree, the node here that its rows ended in; empty if itself


class Leaves(NamedTuple):
    """For each node of a finished tree: at a leaf, its unshrunk value and its sums; elsewhere 0."""

    value: Floats
    weight: Floats
    hessian: Floats  # the weight, if the loss has no Hessian


class FittedTree(NamedTuple):
    tree: GrownTree
    values: Floats  # shrunk, [output, node]
    weight: Floats

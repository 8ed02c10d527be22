"""Growing one tree on given bins and gradients, with no table, loss or model around it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

import plboost as pb
from plboost.training.defaults import choose_settings
from plboost.training.growth.bundles import Bundles, bundle
from plboost.training.growth.grower import Grower, plan_layout
from plboost.training.growth.growing_rows import GrowingRows
from plboost.training.growth.packing import GradientSums, Packing
from plboost.training.growth.splits import FEATURE
from plboost.training.rows.spans import Spanned

PLAIN = replace(
    choose_settings({}, pb.SquaredError(), 1000, 1, 1, stops_early=False),
    max_depth=3,
    max_leaf_nodes=None,
    min_samples_leaf=1,
    l2_regularization=0.0,
    subsample=1.0,
    max_features=1.0,
    split_noise=0.0,
    category_smoothing=0.0,
    category_penalty=0.0,
)


def random_rows(seed, rows, n_bins):
    """Bins [feature, row], of which 0 is missing, with gradients and Hessians that a cell holds exactly."""
    random = np.random.default_rng(seed)
    bins = np.array([random.integers(random.integers(2), count, rows) for count in n_bins], np.uint8)
    return bins, random.integers(-(2**20), 2**20, rows) / 64, random.integers(1, 2**12, rows) / 2**10


class Growth:
    """`wide` takes the cells of a table of millions of rows, and `pairs` limits a step's histograms."""

    def __init__(
        self,
        bins,
        n_bins,
        gradient,
        hessian=None,
        *,
        wide=False,
        pairs=None,
        kinds=None,
        groups=None,
        bundled=False,
        **options,
    ):
        rows, has_hessian = len(gradient), hessian is not None
        layout = plan_layout(replace(PLAIN, **options), rows, np.array(n_bins), has_hessian=has_hessian)
        self.packing = Packing.of(1 << 20, has_hessian=has_hessian) if wide else layout.packing
        layout = layout._replace(packing=self.packing, pair_capacity=pairs or layout.pair_capacity)
        features = np.zeros(len(bins), FEATURE)
        features["n_bins"] = n_bins
        for field, values in (kinds or {}).items():
            features[field] = values

        starts, self.at = (
            np.arange(4) * rows // 3,
            np.zeros(rows, np.min_scalar_type(layout.node_capacity - 1)),
        )
        self.keys = np.random.default_rng(0).integers(0, 2**32, rows, np.uint32)
        codes = bins.copy()
        self.bundles = bundle(codes, layout.n_bins) if bundled else Bundles.none(layout.n_bins)
        codes = codes[: len(self.bundles.sizes)]
        self.rows = GrowingRows(codes, self.bundles, self.keys, self.at, starts, layout)
        self.grower = Grower(
            layout, features, np.ones((1, len(bins)), bool) if groups is None else groups, rows
        )
        self.grower.read_from(self.rows.histograms)

        sums = GradientSums(
            abs(gradient).sum(), np.linalg.norm(gradient), hessian.sum() if has_hessian else rows
        )
        self.scales = self.packing.scales(sums.absolute_gradient, sums.hessian)
        spans = [
            [each[a:b].copy() for a, b in pairwise(starts)] for each in [gradient, hessian][: 1 + has_hessian]
        ]
        self._columns, self._sums = Spanned.of(spans, starts), sums
        self.begin()

    def begin(self):
        self.rows.begin_tree(0, self.scales, self._columns.addresses)
        self.grower.begin(0, self.scales, self._sums)

    def tree(self):
        return self.rows.grow(self.grower)


def rows_of_nodes(tree, bins):
    """[node, row]: whether the row passes through the node, by the tree's tables alone."""
    passes = np.zeros((len(tree.nodes), bins.shape[1]), bool)
    passes[0] = True
    for index, node in enumerate(tree.nodes):
        if node["left"] != index:
            right = tree.goes_right[index][bins[node["feature"]]] != 0
            passes[node["left"]], passes[node["left"] + 1] = passes[index] & ~right, passes[index] & right
    return passes


def splits_of(tree):
    """Each split by its path, which does not depend on the order of growth."""
    return {
        int(node["path"]): (int(node["feature"]), float(node["gain"]), tree.goes_right[index].tobytes())
        for index, node in enumerate(tree.nodes)
        if node["left"] != index
    }

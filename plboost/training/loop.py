"""The boosting loop, one round at a time, on any shard."""

import math

from plboost.data.choose_bins import Binning
from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.losses.regression import Huber
from plboost.training.checkpoint import Checkpoint
from plboost.training.growth.constraints import describe_features, interaction_groups, make_monotone
from plboost.training.growth.grower import Grower, node_capacity, pair_capacity
from plboost.training.growth.growing_rows import Layout
from plboost.training.growth.nodes import FittedTree
from plboost.training.growth.packing import Packing
from plboost.training.options import Settings
from plboost.training.rows.columns import F, Y
from plboost.training.rows.formulas import require_rowwise_formulas
from plboost.training.rows.shard import Shard


def fixed_term(loss: Loss, shard: Shard) -> float:
    """The mean of the part of the loss that no tree changes."""
    fixed = loss.split_value(Y, F)[1]
    return 0.0 if fixed is None else shard.mean(fixed)


class Boosting:
    """One output of a model, growing."""

    def __init__(
        self,
        shard: Shard,
        loss: Loss,
        settings: Settings,
        binning: Binning,
        start: float | None,
        checkpoint: Checkpoint | None,
    ) -> None:
        """`start` is the constant to add before the first tree; None finds the best."""
        self.shard, self.loss, self.settings = shard, loss, settings
        self.start = loss.start(Y, F, shard) if start is None else start
        self._require_finite(self.start, "starting value")
        self._features = describe_features(binning, settings, shard.rows)
        self._is_constrained = bool(self._features["direction"].any())
        packing = Packing.of(shard.rows, has_hessian=shard.weighted or loss.hessian(Y, F) is not None)
        self.layout = Layout(
            settings,
            packing,
            self._features["n_bins"].copy(),
            node_capacity(settings, shard.rows),
            pair_capacity(settings, shard.rows, len(self._features), packing),
        )
        groups = interaction_groups(binning, settings.interactions)
        self._grower = Grower(settings, self._features, groups, shard.rows, packing)
        self._fixed_loss = fixed_term(loss, shard)
        shard.begin(loss, self.start, self.layout)
        self.rounds, self._checkpoint = 0, checkpoint
        self.deltas: list[float | None] = []
        self._losses: list[float] = []
        self._unscored: Loss | None = None

    def step(self, *, keep_history: bool = True) -> FittedTree:
        loss = self.loss.for_round(Y, F, self.shard)
        if self.rounds == 0:
            require_rowwise_formulas(loss)
        if fitted := self._checkpoint and self._checkpoint.next_saved():
            self.losses()
            self.shard.add(fitted.tree, fitted.values)
        else:
            fitted = self._fit_tree(loss)
            self.shard.add_grown(fitted.tree, fitted.values)
            if self._checkpoint:
                self._checkpoint.save(fitted)
        self.rounds += 1
        self._unscored = loss if keep_history else None
        if isinstance(self.loss, Huber):
            self.deltas.append(loss.delta if isinstance(loss, Huber) else 0.0)
        return fitted

    def _fit_tree(self, loss: Loss) -> FittedTree:
        shard, settings = self.shard, self.settings
        # The last round's loss is summed in the same pass over the rows as this round's gradients.
        sums = shard.gradients(loss, self._unscored)
        if self._unscored is not None:
            self._losses.append(sums.loss / shard.total_weight + self._fixed_loss)
        self._require_finite(sums.absolute_gradient, "gradient")
        self._require_finite(sums.hessian, "Hessian, or a negative one")

        scales = self.layout.packing.scales(sums.absolute_gradient, sums.hessian)
        shard.begin_tree(self.rounds, scales)
        tree = self._grower.grow(shard.histograms, self.rounds, scales, sums)

        leaves = shard.leaves(loss, tree)
        values = leaves.value * settings.learning_rate
        if settings.l2_regularization:
            values *= leaves.hessian / (leaves.hessian + settings.l2_regularization)
        self._require_finite(values.sum(), "leaf value")
        if self._is_constrained:
            make_monotone(tree, self._features, values, leaves.weight)
        return FittedTree(tree, values, leaves.weight)

    def losses(self) -> list[float]:
        """The mean training loss after each round, under that round's loss."""
        if self._unscored is not None:
            self._losses.append(self.shard.mean(self._unscored.split_value(Y, F)[0]) + self._fixed_loss)
            self._unscored = None
        return self._losses

    def _require_finite(self, number: float, what: str) -> None:
        if not math.isfinite(number):
            raise PlboostError(
                f"{type(self.loss).__name__} gave a null, NaN or infinite {what}. Check the loss's expressions, "
                "lower `learning_rate`, or rescale the target."
            )

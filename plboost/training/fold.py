"""One model under way: the rows that it learns from, any that it is judged on, and what grows its trees."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from plboost.data.choose_bins import Binned
from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.training.growth.constraints import describe_features, interaction_groups, make_monotone
from plboost.training.growth.grower import Grower, plan_layout
from plboost.training.growth.nodes import FittedTree, GrownTree, Leaves
from plboost.training.growth.packing import GradientSums
from plboost.training.options import Settings
from plboost.training.pace import rate_of_round
from plboost.training.rows.columns import F, Y
from plboost.training.rows.formulas import require_rowwise_formulas
from plboost.training.rows.shard import Outcomes, Shard


class Fold:
    def __init__(
        self,
        loss: Loss,
        settings: Settings,
        usable: Sequence[Binned],
        origins: Sequence[Sequence[str]],
        rows: Shard,
        held_out: Shard | None,
        start: Floats,
        earlier_rounds: int,
        metric: Callable[[Outcomes], float] | None,
    ) -> None:
        """`start` is added to each output. A continued model's draws go on from its `earlier_rounds`."""
        self.loss, self.settings, self.rows, self.held_out, self.start = loss, settings, rows, held_out, start
        self._require_finite(float(start.sum()), "starting value")
        self.rounds, self._earlier_rounds, self.metric = 0, earlier_rounds, metric
        self.validation_loss = loss.for_validation()
        #: The loss of the latest round, and its tree.
        self.round_loss = loss
        self.latest: FittedTree
        self._features = describe_features(usable, settings, rows.rows)
        self._is_constrained = bool(self._features["direction"].any())
        self._groups = interaction_groups(origins, settings.interactions)
        self._shards = [rows] if held_out is None else [rows, held_out]
        self._fixed_terms: dict[int, float] = {}
        for shard in self._shards:
            shard.begin(loss, start)
        self._lay_out(has_hessian=rows.weighted or loss.hessian(Y, F) is not None)

    def _lay_out(self, *, has_hessian: bool) -> None:
        settings, features, rows = self.settings, self._features, self.rows.rows
        layout = plan_layout(settings, rows, features["n_bins"].copy(), has_hessian=has_hessian)
        self._packing, self._grower = layout.packing, Grower(layout, features, self._groups, rows)
        for shard in self._shards:
            shard.lay_out(layout)
        self._grow = self.rows.connect(self._grower)

    def loss_for_round(self) -> Loss:
        loss = self.loss.for_round(Y, F, self.rows)
        if self.rounds == 0 or type(loss) is not type(self.round_loss):
            require_rowwise_formulas(loss)
        if loss is not self.round_loss and not self._packing.has_hessian and loss.hessian(Y, F) is not None:
            self._lay_out(has_hessian=True)
        self.round_loss = loss
        return loss

    def pseudo_residuals(self, loss: Loss) -> GradientSums:
        sums = self.rows.gradients(loss, self._earlier_rounds + self.rounds)
        self._require_finite(sums.absolute_gradient, "gradient")
        self._require_finite(sums.hessian, "Hessian, or a negative one")
        return sums

    def grow_tree(self, sums: GradientSums) -> GrownTree:
        scales, index = (
            self._packing.scales(sums.absolute_gradient, sums.hessian),
            self._earlier_rounds + self.rounds,
        )
        self.rows.begin_tree(index, scales)
        self._grower.begin(index, scales, sums)
        return self._grow()

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        return self.rows.leaves(loss, tree)

    def shrink(self, tree: GrownTree, leaves: Leaves, loss: Loss) -> FittedTree:
        """The step limit comes after λ, or a rare and strong signal would be held back twice."""
        settings, values, weight = self.settings, leaves.value, leaves.weight[: len(tree.nodes)]
        if settings.l2_regularization:
            values = np.where(leaves.hessian == 0, 0.0, values) * (
                leaves.hessian / (leaves.hessian + settings.l2_regularization)
            )
        if loss.step_limit is not None:
            values = values.clip(-loss.step_limit, loss.step_limit)
        values = (values * rate_of_round(settings, self.rounds + 1)).reshape(-1, len(tree.nodes))
        self._require_finite(values.sum(), "leaf value")
        if self._is_constrained:
            make_monotone(tree, self._features, values[0], weight)
        return FittedTree(tree, values, weight)

    def add(self, fitted: FittedTree, *, is_routed: bool) -> None:
        (self.rows.add_grown if is_routed else self.rows.add)(fitted.tree, fitted.values)
        if self.held_out is not None:
            self.held_out.add(fitted.tree, fitted.values)
        self.rounds, self.latest = self.rounds + 1, fitted

    def mean_loss(self, shard: Shard, loss: Loss) -> float:
        """The term of `y` alone is computed once."""
        if id(shard) not in self._fixed_terms:
            fixed = loss.split_value(Y, F)[1]
            self._fixed_terms[id(shard)] = 0.0 if fixed is None else shard.mean(fixed)
        return shard.mean_loss(loss) + self._fixed_terms[id(shard)]

    def _require_finite(self, number: float, what: str) -> None:
        if not math.isfinite(number):
            raise PlboostError(
                f"{type(self.loss).__name__} gave a null, NaN or infinite {what}. Check the loss's expressions, "
                "lower `learning_rate`, or rescale the target."
            )


class Standing:
    """The folds after a round. Each measure is their mean, and is computed only if it is asked for."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        self.folds, self.round = folds, folds[0].rounds

    @cached_property
    def loss(self) -> float:
        """On the training rows, under the round's loss."""
        return fmean(fold.mean_loss(fold.rows, fold.round_loss) for fold in self.folds)

    @cached_property
    def validation_losses(self) -> list[float]:
        """For each fold that has rows held out."""
        return [fold.mean_loss(fold.held_out, fold.validation_loss) for fold in self.folds if fold.held_out]

    @property
    def validation_loss(self) -> float | None:
        return fmean(self.validation_losses) if self.validation_losses else None

    @cached_property
    def metric(self) -> float | None:
        """On the rows held out or, if there are none, on the training rows. None where no fold defines it."""
        found = (
            fold.metric((fold.held_out or fold.rows).outcomes(1.0)) for fold in self.folds if fold.metric
        )
        defined = list(filter(math.isfinite, found))
        return fmean(defined) if defined else None

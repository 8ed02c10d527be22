"""The mean of unlike models, boosted as one."""

from collections.abc import Sequence

from plboost.losses.base import Loss
from plboost.training.fold import Fold
from plboost.training.growth.nodes import FittedTree, GrownTree, Leaves
from plboost.training.growth.packing import GradientSums


class Average(Fold):
    """Its members take turns to grow a tree, each from its own residuals. Its own rows hold their mean.

    So a round is still one tree, and the first trees of the model are a model too.
    """

    members: Sequence[Fold]

    @property
    def _member(self) -> Fold:
        return self.members[self.rounds % len(self.members)]

    def loss_for_round(self) -> Loss:
        self.round_loss = self._member.loss_for_round()
        return self.round_loss

    def pseudo_residuals(self, loss: Loss) -> GradientSums:
        return self._member.pseudo_residuals(loss)

    def grow_tree(self, sums: GradientSums) -> GrownTree:
        return self._member.grow_tree(sums)

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        return self._member.leaves(loss, tree)

    def shrink(self, tree: GrownTree, leaves: Leaves, loss: Loss) -> FittedTree:
        fitted = self._member.shrink(tree, leaves, loss)
        return fitted._replace(values=fitted.values / len(self.members))

    def add(self, fitted: FittedTree, *, is_routed: bool) -> None:
        self._member.add(fitted._replace(values=fitted.values * len(self.members)), is_routed=is_routed)
        super().add(fitted, is_routed=False)

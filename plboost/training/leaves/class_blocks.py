"""Leaves with a step for each class. A few classes are grouped at a time, so that memory stays bounded."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.training.growth.nodes import Leaves
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.leaves.plan import LeafPlan

_CELLS_AT_A_TIME = 1 << 19


def class_blocks(n_classes: int, rows: int) -> list[slice]:
    """All are of one size, so the last may overlap the one before it."""
    size = -(-n_classes // min(-(-n_classes * max(rows, 1) // _CELLS_AT_A_TIME), n_classes))
    return [slice(end - size, end) for end in [*range(size, n_classes, size), n_classes]]


class ClassesByLeaf:
    """Answers as `RowsByLeaf` does, for one class's nodes after another's."""

    def __init__(
        self, blocks: Sequence[slice], n_nodes: int, regroup: Callable[[int], RowsByLeaf], *, weighted: bool
    ) -> None:
        """`regroup` gives the rows of one of the blocks, which last until it is called again."""
        self._blocks, self._n_nodes, self._regroup, self.weighted = blocks, n_nodes, regroup, weighted

    def _joined(self, count: int, answer: Callable[[RowsByLeaf, slice], Floats | Leaves]) -> Floats:
        found = np.empty((count, self._blocks[-1].stop * self._n_nodes))
        for at, block in enumerate(self._blocks):
            groups = slice(block.start * self._n_nodes, block.stop * self._n_nodes)
            found[:, groups] = answer(self._regroup(at), groups)
        return found

    def leaves(self, loss: Loss) -> Leaves:
        return Leaves(*self._joined(len(Leaves._fields), lambda rows, _: rows.leaves(loss)))

    def sums(self, plan: LeafPlan, numbers: list[int], known: Mapping[int, Floats]) -> Floats:
        def of_block(rows: RowsByLeaf, groups: slice) -> Floats:
            return rows.sums(plan, numbers, {number: result[groups] for number, result in known.items()})

        return self._joined(len(numbers), of_block)

    def sketcher(self, *_: object) -> NoReturn:
        raise PlboostError(
            "On a cluster, a loss of classes cannot take quantiles in its leaves. Leave out `client`."
        )

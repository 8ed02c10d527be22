"""What is gathered from batches of rows, for metrics to be worked out from.

Sums are NumPy's, in an order that the rows alone decide, so no result depends on the number of threads.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.evaluation.judged import Judged
from plboost.evaluation.sorter import Sorter
from plboost.losses.links import SOFTMAX
from plboost.runtime.arrays import Array, Floats, Ints


class Tally(Protocol):
    def add(self, rows: Judged) -> None: ...

    def result(self) -> Array:
        """With an entry, or a row, for each part. It is asked for once."""


class Sums:
    """The weighted sum of a term."""

    def __init__(self, term: Callable[[Judged], Array]) -> None:
        self._term, self._sums = term, np.zeros(0)

    def add(self, rows: Judged) -> None:
        terms = np.asarray(self._term(rows), np.float64)
        terms = terms if rows.given_weight is None else terms * rows.weight
        self._sums = added(self._sums, rows.part, terms, rows.parts)

    def result(self) -> Floats:
        return self._sums


class ClassWeights:
    """[part, class]: the weight of the rows in each class. A target between 0 and 1 is shared by two."""

    def __init__(self) -> None:
        self._sums, self._classes = np.zeros(0), 2

    def add(self, rows: Judged) -> None:
        self._classes = max(len(rows.raw), 2)
        for code, share in rows.class_shares:
            cell = rows.part_of_row * self._classes + code
            self._sums = added(self._sums, cell, share * rows.weight, rows.parts * self._classes)

    def result(self) -> Floats:
        return self._sums.reshape(-1, self._classes)


class Steps(NamedTuple):
    """Distinct scores, from high to low within each curve, with the sums of their rows."""

    curve: Ints
    score: Floats
    found: Floats  # the weighted target
    size: Floats  # the weight, times any exposure
    found_so_far: Floats
    size_so_far: Floats


class Curves:
    """Rows in the order of their predictions: a curve for each part and, beyond two classes, each class."""

    def __init__(self) -> None:
        self._sorter = Sorter("curve", "rank", condense=_ties_merged)
        self._shape = (0, 0)

    def add(self, rows: Judged) -> None:
        if rows.outputs.link == SOFTMAX:
            codes = np.arange(len(rows.raw)) if len(rows.raw) > 2 else np.array([1])
            score, y = rows.chances[codes], rows.codes == codes[:, None]
        else:
            score, y = rows.rate[None], rows.y[None]
        self._shape = (rows.parts, count := len(score))
        columns = {
            "curve": rows.part_of_row * count + np.arange(count)[:, None],
            "rank": -score,
            "found": rows.weight * y,
            "size": np.tile(rows.weight * rows.exposure, count),
        }
        self._sorter.add(pl.DataFrame({name: values.ravel() for name, values in columns.items()}))

    def steps(self) -> Iterator[Steps]:
        last_curve, reached = -1, [0.0, 0.0]
        for piece in self._sorter.pieces():
            curve, rank, found, size = (column.to_numpy() for column in piece)
            if curve[0] == curve[-1]:
                so_far = [found.cumsum(), size.cumsum()]
            else:
                sums = piece.lazy().select(pl.col("found", "size").cum_sum().over("curve"))
                so_far = [column.to_numpy(writable=True) for column in sums.collect(engine="in-memory")]
            for values, before in zip(so_far, reached, strict=True):
                values[curve == last_curve] += before
            last_curve, reached = curve[-1], [values[-1] for values in so_far]
            yield Steps(curve, -rank, found, size, *so_far)

    def result(self) -> Floats:
        """[area, part, curve], as `areas` gives them."""
        return areas(self.steps(), self._shape[0] * self._shape[1]).reshape(-1, *self._shape)


def areas(steps: Iterator[Steps], curves: int) -> Floats:
    """[area, curve]: those under the ROC, precision-recall and gains curves. The last needs a total above 0."""
    sums = np.zeros((6, curves))
    for step in steps:
        # Rows that tie have half of each other before them.
        found_before, missed = step.found_so_far - step.found / 2, step.size - step.found
        precision = step.found_so_far / step.size_so_far
        strips = missed * found_before, step.found * precision, step.size * found_before
        first, last = step.curve[0], step.curve[-1]
        terms = (step.found, step.size, missed, *strips)
        sums[:, first : last + 1] += [np.bincount(step.curve - first, term) for term in terms]
    found, size, missed, roc, precise, gains = sums
    return np.array(
        [roc / (found * missed), precise / found, np.where(found > 0, gains / (found * size), np.nan)]
    )


class Queries:
    """NDCG at `depth`, averaged over the queries that have a relevant row, each with its rows' mean weight."""

    def __init__(self, depth: int) -> None:
        self._depth, self._parts, self._sorter = depth, 0, Sorter("query")

    def add(self, rows: Judged) -> None:
        if rows.query is None:
            raise PlboostError(
                "NDCG needs each row's query, and this model names no such column. Import it again with `group`."
            )
        self._parts = rows.parts
        known = {"query": rows.query, "part": rows.part_of_row, "y": rows.y, "weight": rows.weight}
        self._sorter.add(pl.DataFrame(known | {"score": rows.raw[0]}))

    def result(self) -> Floats:
        scores, weights = np.zeros(0), np.zeros(0)
        for piece in self._sorter.pieces():
            rows = piece.sort("query", "part", "score", descending=[False, False, True], maintain_order=True)
            name, part, y, weight, score = (column.to_numpy() for column in rows)
            starts = _run_starts(name, part)
            sizes = np.diff(starts, append=len(y))
            query, place = np.repeat(np.arange(len(starts)), sizes), np.arange(len(y)) - starts.repeat(sizes)
            discount = (place < self._depth) / np.log2(place + 2)
            # 2^y - 1, scaled for each query so that no grade overflows.
            best = np.maximum.reduceat(y, starts)[query]
            gain = np.exp2(y - best) - np.exp2(-best)
            ideal = np.add.reduceat(gain[np.lexsort((-gain, query))] * discount, starts)
            # Rows that tie share their places equally, as they would on average in a random order.
            ties = _run_starts(query, score)
            shared = np.add.reduceat(discount, ties) / np.diff(ties, append=len(y))
            found = np.bincount(query[ties], np.add.reduceat(gain, ties) * shared)
            counts = ideal > 0
            part, weight = part[starts][counts], (np.add.reduceat(weight, starts) / sizes)[counts]
            scores = added(scores, part, weight * found[counts] / ideal[counts], self._parts)
            weights = added(weights, part, weight, self._parts)
        return scores / weights


def added(sums: Floats, cell: Ints | None, terms: Floats, cells: int) -> Floats:
    """`sums`, grown to `cells`, with each term added to its cell. Without `cell` there is only one."""
    more = terms.sum(keepdims=True) if cell is None else np.zeros(cells)
    if cell is not None:
        np.add.at(more, cell, terms)
    more[: len(sums)] += sums
    return more


def _run_starts(major: Array, minor: Array) -> Ints:
    return np.flatnonzero(np.r_[True, (major[1:] != major[:-1]) | (minor[1:] != minor[:-1])])


def _ties_merged(rows: pl.DataFrame) -> pl.DataFrame:
    curve, rank, found, size = (column.to_numpy() for column in rows)
    starts = _run_starts(curve, rank)
    if len(starts) == rows.height:
        return rows
    merged = curve[starts], rank[starts], np.add.reduceat(found, starts), np.add.reduceat(size, starts)
    return pl.DataFrame(dict(zip(rows.columns, merged, strict=True)))

"""Which feature each of LightGBM's lists of pandas labels belongs to.

The file has a list for each pandas category column, in order, but does not name those columns. Nor are they just
its categorical features: it splits an ordered category as a number, and may take plain integers as categories.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plboost.trees.strict import require, typed

_MOST_PAIRINGS = 1 << 25


def pandas_labels(
    lists: Any, names: Sequence[str], ranges: Sequence[str], declared: str
) -> tuple[dict[int, Sequence[Any]], list[tuple[list[int], str]]]:
    """The pairing, in order, that best suits the features' ranges. Where several tie, there is a doubt."""
    lengths = np.array(
        [len(typed(labels, list, "labels")) for labels in typed(lists, list, "pandas_categorical")]
    )
    if not lists:
        return {}, []
    require(len(lists) * len(names) <= _MOST_PAIRINGS, "it has too many pandas categories")
    named = set(declared.removeprefix("name:").split(","))
    fits = np.stack(
        [
            _fit(text, lengths, not named.isdisjoint((str(at), name)))
            for at, (name, text) in enumerate(zip(names, ranges, strict=True))
        ],
        axis=1,
    )
    totals = _best_before(fits) + fits + _best_before(fits[::-1, ::-1])[::-1, ::-1]
    require(np.isfinite(totals.max()), "its pandas categories suit none of its features")
    candidates = [np.flatnonzero(of_list == totals.max()).tolist() for of_list in totals]
    doubt = "the file does not say which of these was a pandas category"
    return (
        {
            features[0]: labels
            for features, labels in zip(candidates, lists, strict=True)
            if len(features) == 1
        },
        [(features, doubt) for features in candidates if len(features) > 1],
    )


def _fit(text: str, lengths: Any, is_declared: bool) -> Any:
    """How well each list suits a feature: best if that is categorical, and if it reaches the last label."""
    if text == "none":
        return np.full(len(lengths), 4.0 if is_declared else 1.0)
    values = np.array(text.strip("[]").split(":"), np.float64)
    is_category = not text.startswith("[")
    are_codes = (values == values.round()).all() and (is_category or values.min() >= 0)
    return np.where(
        are_codes & (values.max() < lengths), 3.0 * is_category + (values.max() == lengths - 1), -np.inf
    )


def _best_before(fits: Any) -> Any:
    """[list, feature]: the best total of the earlier lists on the earlier features."""
    best = np.full(fits.shape, -np.inf)
    best[0] = 0
    for index in range(1, len(fits)):
        best[index, 1:] = np.maximum.accumulate(best[index - 1] + fits[index - 1])[:-1]
    return best

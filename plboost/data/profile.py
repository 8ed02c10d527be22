"""What a model remembers of each training column, as plain JSON that holds no row. See docs/checks.md.

A column's `counts` are of the sampled rows in each of its cells. Cell 0 holds the missing values. Then come,
for an ordered column, the values up to each of its `edges` and those beyond the last, so that the outer two
cells are out of range; and for text, the unseen names, the other known ones, and each of its `names`.
Its `peaks` are the greatest shares, in any of the model's fits, of "missing" values and of each sentinel.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from plboost.data.ordered import NANOSECONDS, Domain, Stored, Threshold
from plboost.data.schema import Feature
from plboost.runtime.arrays import Array, Floats, Ints

#: `rows` of training, how many were `sampled`, and a Summary for each of `columns` and `predictions` by name.
Profile: TypeAlias = dict[str, Any]
Summary: TypeAlias = dict[str, Any]

MISSING, UNSEEN, OTHER = range(3)
#: The quantiles of a column's absolute values, zeros apart, that its `sizes` hold.
SIZE_LEVELS = (0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 1)
#: What feeds write where they have no value. The last is 1900-01-01.
SENTINELS = np.array(
    [0, -1, -9, 2**8 - 1, 2**15 - 1, 2**16 - 1, 2**31 - 1]
    + [sign * (10**digits - 1) for digits in range(2, 11) for sign in (1, -1)]
    + [sign * nines for nines in (99.9, 999.9, 9999.9) for sign in (1, -1)]
    + [-25_567.0 * NANOSECONDS["day"]]
)
#: A value that fewer rows had could identify them.
FEWEST_ROWS_NAMED = 5

_DECILES = np.arange(1, 10) / 10
_LARGEST = 1e300
_SLACK = np.abs(SENTINELS) * 1e-7


def as_floats(column: Stored) -> Floats:
    """The values that are present, in the canonical unit."""
    return _canonical(column.values[column.present()], column.domain)


def _canonical(values: Array, domain: Domain) -> Floats:
    numbers = values.astype(np.float64, copy=False)
    return (numbers + domain.shift) * domain.unit if (domain.shift, domain.unit) != (0, 1) else numbers


def count_sentinels(rising: Floats) -> Ints:
    """How often each of SENTINELS occurs, also as a 32-bit float."""
    counts: Ints = rising.searchsorted(SENTINELS + _SLACK, "right") - rising.searchsorted(SENTINELS - _SLACK)
    return counts


def quantiles_of(rising: Array, levels: Any) -> Array:
    positions: Ints = np.rint(np.multiply(levels, len(rising) - 1)).astype(np.int64)
    return rising[positions]


def summary_of(counts: list[int], sentinels: Mapping[str, int] = {}, **more: Any) -> Summary:
    peaks = {name: count / sum(counts) for name, count in {"missing": counts[MISSING], **sentinels}.items()}
    return {"counts": counts, "peaks": peaks, **more}


def summarise_ordered(column: Stored) -> Summary:
    """For numbers, dates and times, in training order."""
    rows, is_present = len(column.values), column.present()
    present = column.values if is_present.all() else column.values[is_present]
    rising = np.sort(present)
    finite = (
        rising[rising.searchsorted(-np.inf, "right") : rising.searchsorted(np.inf)]
        if rising.dtype.kind == "f"
        else rising
    )
    if not len(finite):
        return summary_of([rows - len(rising), len(rising)])
    edges = _edges(Stored(column.domain, finite, None))
    reached = rising.searchsorted(column.domain.floor(edges), "right").tolist()
    reached = [0] * (1 + len(edges) - len(reached)) + reached + [len(rising)]

    numbers = _canonical(finite, column.domain)
    negative, positive = numbers[: numbers.searchsorted(0)], numbers[numbers.searchsorted(0, "right") :]
    sizes = np.sort(np.concatenate([-negative[::-1], positive]), kind="stable")  # which merges the two runs
    sizes = quantiles_of(sizes, SIZE_LEVELS).clip(1 / _LARGEST, _LARGEST) if len(sizes) else sizes
    outwards = [0.9] * 4 + [1] + [1.1] * 4  # so that rounding leaves no training value beyond a tail
    rises, falls = (np.count_nonzero(test(present[1:], present[:-1])) for test in (np.greater, np.less))
    sentinels = zip(SENTINELS.tolist(), count_sentinels(numbers).tolist(), strict=True)
    return summary_of(
        [rows - len(rising), *(high - low for low, high in pairwise(reached))],
        {repr(value): count for value, count in sentinels if count >= FEWEST_ROWS_NAMED},
        edges=edges,
        sizes=[float(f"{size * nudge:.2g}") for size, nudge in zip(sizes, outwards, strict=False)],
        grows=bool(rises > 10 * falls),  # as a counter does
    )


def _edges(column: Stored) -> list[Threshold]:
    """Just below the least value, and just above each decile and the greatest value, as round numbers."""
    (_, unit, shift), rising, _ = column
    deciles = quantiles_of(rising, _DECILES)
    first, end = rising.searchsorted(deciles), rising.searchsorted(deciles, "right")
    before_common = rising[first[(first > 0) & (10 * (end - first) > len(rising))] - 1]
    cuts = [*deciles.tolist(), *before_common.tolist(), rising[-1].item()]

    def canonical(value: float) -> Threshold:
        is_whole = isinstance(value, int) or unit > 1
        return (int(value) + shift) * unit if is_whole else min(max(value, -_LARGEST), _LARGEST) + 0.0

    knots = sorted(set(map(canonical, [rising[0].item(), *cuts])))
    gaps = [high - low for low, high in pairwise(knots)] or [1 if unit > 1 else abs(knots[0]) or 1]
    room = dict(zip(knots, map(min, [gaps[0], *gaps], [*gaps, gaps[-1]]), strict=False))
    above = (_round_past(cut, room[cut], 1) for cut in map(canonical, cuts))
    return sorted({_round_past(knots[0], gaps[0], -1), *above})


def _round_past(value: Threshold, room: Threshold, side: int) -> Threshold:
    """A round number within a few hundredths of `room`: at or above `value`, or for side -1 below it."""
    digits = 2 - math.floor(math.log10(room))
    if isinstance(value, int) and digits >= 0:
        return value if side > 0 else value - 1
    rounded: Threshold = round(value + side * 10**-digits, digits)
    return max(rounded, value) if side > 0 else min(rounded, math.nextafter(value, -math.inf))


def widened(summary: Summary, earlier: Summary) -> Summary:
    """The summary, with a range and peaks that also cover an earlier one's."""
    peaks = {name: max(share, summary["peaks"].get(name, 0.0)) for name, share in earlier["peaks"].items()}
    summary = summary | {"peaks": summary["peaks"] | peaks}
    if "edges" not in summary or "edges" not in earlier:
        return summary
    (low, *inner, high), sizes = summary["edges"], summary["sizes"] or earlier["sizes"]
    if earlier["sizes"]:
        tails = earlier["sizes"]
        sizes = [*map(min, sizes[:3], tails[:3]), *sizes[3:-3], *map(max, sizes[-3:], tails[-3:])]
    edges = [min(low, earlier["edges"][0]), *inner, max(high, earlier["edges"][-1])]
    return summary | {"edges": edges, "sizes": sizes}


def require_profile(profile: Any, inputs: Iterable[Feature]) -> None:
    """Raise a ValueError unless this is a profile that suits a model with these inputs."""
    _require(_has_fields(profile, {"rows", "sampled", "columns", "predictions"}), "its fields are wrong")
    sampled = profile["sampled"]
    _require(_are_counts([sampled, profile["rows"]]) and 0 < sampled <= profile["rows"], "its rows are wrong")
    for group, kinds in (("columns", {each.name: each.type for each in inputs}), ("predictions", {})):
        _require(isinstance(profile[group], dict), f"its {group} must be an object")
        for name, summary in profile[group].items():
            _require(
                _is_summary(summary, kinds.get(name, "float"), sampled), f"its account of {name!r} is wrong"
            )


def _is_summary(summary: Any, kind: str, sampled: int) -> bool:
    common = {"counts", "peaks"}
    if kind != "category" and _has_fields(summary, common):
        cells, is_sound = 2, True
    elif kind == "category" and _has_fields(summary, common | {"names"}):
        names = summary["names"]
        is_sound = _are(names, str) and len(set(names)) == len(names) < 250 and all(map(_is_utf8, names))
        cells = is_sound and OTHER + 1 + len(names)
    elif kind not in ("category", "nested", "empty") and _has_fields(
        summary, common | {"edges", "sizes", "grows"}
    ):
        edges, sizes = summary["edges"], summary["sizes"]
        is_sound = (
            _are(edges, int, float)
            and 2 <= len(edges) < 250
            and all(-2 * _LARGEST < low < high < 2 * _LARGEST for low, high in pairwise(edges))
            and _are(sizes, float)
            and len(sizes) in (0, len(SIZE_LEVELS))
            and all(0 < size < math.inf for size in sizes)
            and isinstance(summary["grows"], bool)
        )
        cells = is_sound and len(edges) + 2
    else:
        return False
    counts, peaks = summary["counts"], summary["peaks"]
    return (
        is_sound
        and _are_counts(counts)
        and len(counts) == cells
        and 0 < sum(counts) <= sampled
        and isinstance(peaks, dict)
        and "missing" in peaks
        and all(type(share) is float and 0 <= share <= 1 for share in peaks.values())
    )


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(f"in the profile, {fault}")


def _has_fields(value: Any, names: set[str]) -> bool:
    return isinstance(value, dict) and set(value) == names


def _are(values: Any, *kinds: type) -> bool:
    return isinstance(values, list) and all(type(value) in kinds for value in values)


def _are_counts(values: Any) -> bool:
    return _are(values, int) and all(0 <= value < 2**63 for value in values)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name

"""Telling a broken column from ordinary change. docs/checks.md gives these rules in words.

One segment or one day can differ from the whole of training in any way that some training rows did. So each
rule asks for a symptom that training all but lacked, in more rows than training could account for.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import polars as pl

from plboost.data.ordered import NANOSECONDS, store
from plboost.data.profile import (
    MISSING,
    OTHER,
    SENTINELS,
    SIZE_LEVELS,
    UNSEEN,
    Profile,
    Summary,
    as_floats,
    count_sentinels,
    quantiles_of,
)
from plboost.evaluation.gauges import Gauge, TextGauge
from plboost.runtime.arrays import Floats

#: A smaller batch is not judged.
FEWEST_ROWS = 30
_NEARLY_ALL, _MANY, _RARE = 0.9, 0.2, 0.02
#: How many times the training rows with a symptom are too many to be those rows' segment.
_EXCESS = 3
#: Ratios of size: to training's median, with and without values beyond all of training's; and to its extreme.
_UNIT_FACTOR, _LARGE_UNIT_FACTOR, _FAR_FACTOR = 8, 50, 30
_DAY = float(NANOSECONDS["day"])
_YEAR = 365.25 * _DAY
_NO_VALUE = frozenset(
    ["", "?", "-", "\\n", "na", "nan", "nil", "none", "null", "missing", "unknown", "undefined"]
)
_SPELLING = [
    (r"[\u0300-\u036f]", ""),
    ("_", " "),
    (r"(\p{L})[\s./-]+\b|\b[\s./-]+(\p{L})", "${1}${2}"),
    (r"^0*(\d+)(\.0*)?$", "${1}"),
]
#: The most that two lists of category shares can differ, in total variation, and be one mix under other names.
_SAME_MIX = 0.2


@dataclass(frozen=True)
class _Evidence:
    profile: Profile
    summary: Summary
    rows: int  # in the job
    present: int  # of those, with a value

    def exceeds(self, rows: float, trained_share: float = 0.0) -> bool:
        """Whether so many rows with a symptom are no segment of training, where this share had it."""
        trained, sampled = self.profile["rows"], self.profile["sampled"]
        unsampled = trained / sampled - 1  # as many could have had it, and the sample show none
        is_rare: bool = trained_share <= _RARE
        return is_rare and rows >= FEWEST_ROWS + _EXCESS * (trained_share * trained + unsampled)


def fault_of(gauge: Gauge, profile: Profile, rows: int, missing: int, sample: pl.Series) -> str | None:
    """How a column is unmistakably broken, as the end of a sentence, if it is."""
    assert gauge.summary is not None
    evidence, kind = _Evidence(profile, gauge.summary, rows, rows - missing), gauge.feature.type
    trained = gauge.summary["peaks"]["missing"]
    if missing >= _NEARLY_ALL * rows and evidence.exceeds(missing, trained):
        return f"is missing in {missing / rows:.0%} of rows, against {trained:.1%} in training"
    if isinstance(gauge, TextGauge):
        return _text_fault(evidence, gauge, gauge.feature.conform(sample).cast(pl.String).drop_nulls())
    if "edges" not in gauge.summary or kind in ("boolean", "time"):
        return None
    values = np.sort(as_floats(store(gauge.feature.conform(sample))))
    if not len(values):
        return None
    if kind in ("date", "datetime"):
        return _sentinel(evidence, values, _as_date) or _other_era(evidence, values)
    show = "{:,.10g}".format if kind != "duration" else lambda value: f"{value / 1e9:,.10g} s"
    return _sentinel(evidence, values, show) or _other_units(
        evidence, values, lambda size: show(float(f"{size:.3g}"))
    )


def _as_date(nanoseconds: float) -> str:
    days = np.clip(nanoseconds // _DAY, -719_162, 2_932_896)  # as far as Python's dates go
    return str(date(1970, 1, 1) + timedelta(int(days)))


def _sentinel(evidence: _Evidence, values: Floats, show: Callable[[float], str]) -> str | None:
    summary = evidence.summary
    low, *_, high = summary["edges"]
    distinct, counts = np.unique(values, return_counts=True)
    value, count = float(distinct[counts.argmax()]), counts.max()
    share, usual = count / len(values), SENTINELS[count_sentinels(np.array([value])) > 0].tolist()
    trained = summary["peaks"].get(repr(usual[0]), 0.0) if usual else 0.0
    if summary["grows"] and high < value < 10 * high:  # a counter has to pass 99 and 999
        return None
    if low < value <= high or value == 0:
        is_flag = not summary["sizes"] or summary["sizes"][-1] < 1.5 * summary["sizes"][0]
        is_sentinel = bool(usual) and share >= _NEARLY_ALL and not (is_flag and low < value <= high)
    else:
        is_alone = np.count_nonzero(values > high if value > high else values <= low) < 1.1 * count
        reach = max(abs(low), abs(high))
        is_wild = abs(value) > 1000 * reach or (value < -reach and low > -0.01 * reach)
        could_be_an_id = 0 < value < 999 and not summary["peaks"]["missing"]
        is_sentinel = (
            (bool(usual) or is_wild) and is_alone and share >= (_NEARLY_ALL if could_be_an_id else _MANY)
        )
    if not (is_sentinel and evidence.exceeds(share * evidence.present, trained)):
        return None
    return (
        f"is {show(usual[0] if usual else value)} in {share * evidence.present / evidence.rows:.0%} of rows, "
        f"against {trained:.1%} in training, as if that stood for no value"
    )


def _other_era(evidence: _Evidence, values: Floats) -> str | None:
    low, *_, high = evidence.summary["edges"]
    is_far = (values < low - 50 * _YEAR) | (values > high + 50 * _YEAR)
    is_far |= (np.abs(values) < _YEAR) & (low > 5 * _YEAR)  # seconds since 1970, read as a finer unit
    if is_far.mean() < _MANY or not evidence.exceeds(is_far.mean() * evidence.present):
        return None
    return (
        f"has dates such as {_as_date(quantiles_of(values[is_far], 0.5).item())}, where training ran from "
        f"about {_as_date(low)} to {_as_date(high)}"
    )


def _other_units(evidence: _Evidence, values: Floats, show: Callable[[float], str]) -> str | None:
    summary, sizes = evidence.summary, np.sort(np.abs(values[(values != 0) & np.isfinite(values)]))
    if not len(sizes) or not summary["sizes"]:
        return None
    trained = dict(zip(SIZE_LEVELS, summary["sizes"], strict=True))
    low, middle, high = quantiles_of(sizes, [0.1, 0.5, 0.9]).tolist()
    rows = evidence.present * len(sizes) / len(values)
    trained_share = (
        1 - summary["counts"][MISSING] / evidence.profile["sampled"] - summary["peaks"].get("0.0", 0)
    )

    def beyond(tail: float, factor: float, share: float, *, upwards: bool) -> bool:
        found = sizes > trained[1 - tail] * factor if upwards else sizes < trained[tail] / factor
        return bool(found.mean() >= share) and evidence.exceeds(found.mean() * rows, tail * trained_share)

    upwards, factor = middle > trained[0.5], max(middle / trained[0.5], trained[0.5] / middle)
    is_counter = upwards and summary["grows"]
    # A change of units keeps a column's spread. One new id, or one day of a counter, has none.
    is_spread = (high / low) ** 2 >= trained[0.9] / trained[0.1] / 1.5
    is_spread |= upwards and not is_counter and 2 * (high - low) >= trained[0.9] - trained[0.1]
    tails = (
        (0, 0.001, 0.01)
        if factor >= _LARGE_UNIT_FACTOR
        else (0,) * (factor >= _UNIT_FACTOR and not is_counter)
    )
    if is_spread and high > low and any(beyond(tail, 1, _MANY, upwards=upwards) for tail in tails):
        return (
            f"is typically {show(middle)} in size, against about {show(trained[0.5])} in training, "
            "as if in other units"
        )
    share = _MANY if len(np.unique(sizes[-len(sizes) // 5 :])) > 5 else _NEARLY_ALL
    if not summary["grows"] and beyond(0, _FAR_FACTOR, share, upwards=True):
        return f"has values such as {show(high)}, where training had none above {show(trained[1])} in size"
    if beyond(0, _FAR_FACTOR, _NEARLY_ALL, upwards=False):
        return f"has values such as {show(middle)}, where training had none below {show(trained[0])} in size"
    return None


def _text_fault(evidence: _Evidence, gauge: TextGauge, values: pl.Series) -> str | None:
    unseen = values.filter(gauge.cells(values) == UNSEEN)
    share = len(unseen) / max(len(values), 1)
    usual = evidence.summary["counts"][UNSEEN] / max(sum(evidence.summary["counts"][UNSEEN:]), 1)
    if share < min(usual + _MANY, _NEARLY_ALL) or not evidence.exceeds(share * evidence.present):
        return None
    counted = unseen.alias("name").value_counts().sort("count", "name", descending=[True, False])
    shares = {name: count / len(values) for name, count in counted.rows()}
    commonest = next(iter(shares))

    folded, known = _folded(shares), _folded(gauge.known.categories)
    if (respelt := counted.filter(folded.is_in(known.implode())))["count"].sum() >= max(
        _MANY, share / 2
    ) * len(values):
        name = respelt["name"][0]
        trained = gauge.known.categories[known.index_of(_folded([name]).item()) or 0]
        return f"has {name!r} where training had {trained!r}, as if respelt"
    if shares[commonest] >= _NEARLY_ALL and folded[0].strip("<>()[]#") in _NO_VALUE:
        return f"is {commonest!r} in {shares[commonest]:.0%} of rows, as if that stood for no value"
    if share >= _NEARLY_ALL and _is_recoded(evidence.summary, shares):
        return (
            f"has new names such as {commonest!r} in {share:.0%} of rows, in the same mix as training's "
            f"{gauge.names[0]!r} and others, as if recoded"
        )
    return None


def _is_recoded(summary: Summary, shares: dict[str, float]) -> bool:
    """New stores or months are named like the old ones, or come in another mix."""
    named = np.array(summary["counts"][OTHER + 1 :]) / max(sum(summary["counts"][UNSEEN:]), 1)
    if len(shares) < 2 or named.sum() < 0.5 or _patterns(shares) & _patterns(summary["names"]):
        return False
    found = np.pad(list(shares.values()), (0, len(named)))[: len(named)]
    return bool(np.abs(found - named).sum() + abs(found.sum() - named.sum()) <= 2 * _SAME_MIX)


def _patterns(names: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name) for name in names if re.search(r"\d", name)}


def _folded(names: Iterable[str]) -> pl.Series:
    """Without case, accents, padding, quotes, separators beside a letter, or a number's idle zeros."""
    text = pl.first().str.to_lowercase().str.normalize("NFKD").str.strip_chars("\"' \t\r\n\ufeff")
    for pattern, kept in _SPELLING:
        text = text.str.replace_all(pattern, kept)
    return pl.DataFrame(pl.Series(list(names), dtype=pl.String)).select(text).to_series()

"""`pb.Checks`: what must hold before a job publishes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from plboost.errors import PlboostError, is_number, require_whole, suggest
from plboost.evaluation.gauges import Gauge, figures
from plboost.evaluation.watch import Watch
from plboost.jobs.faults import FEWEST_ROWS, fault_of
from plboost.jobs.report import Failure
from plboost.jobs.tally import Tally

Limit: TypeAlias = float | Mapping[str | None, float] | Mapping[str, float] | None

#: Each limit, the figure that it bounds, and how a breach is worded.
LIMITS = {
    "max_missing": ("missing_share", "is missing in {:.2%} of rows"),
    "max_unseen": ("unseen_share", "has unseen categories in {:.2%} of rows"),
    "max_out_of_range": ("out_of_range_share", "is out of its training range in {:.2%} of rows"),
    "max_drift": ("psi", "has a population stability index of {:.3g}"),
}
_NEED_A_PROFILE = ("max_out_of_range", "max_drift")


@dataclass(frozen=True, kw_only=True)
class Checks:
    """What a job must pass before it publishes, given as `checks` to `Model.score`.

    `min_rows` is the fewest rows to score. `max_missing`, `max_unseen` and `max_out_of_range` bound a column's
    share of such values, and `max_drift` its population stability index. Each is a number for every column, or a
    dict by name, where "prediction" is the prediction and None is every other column. Dates move on by nature,
    so the last two bound a date or timestamp only by name.

    `broken_feed=False` turns off the default checks for a column that is unmistakably broken, and `ignore`
    names columns that nothing checks.
    """

    min_rows: int = 0
    max_missing: Limit = None
    max_unseen: Limit = None
    max_out_of_range: Limit = None
    max_drift: Limit = None
    broken_feed: bool = True
    ignore: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        require_whole("min_rows", self.min_rows, 0, 10**18)
        for option in LIMITS:
            for bound in self.bounds(option).values():
                if not (is_number(bound) and 0 <= bound <= (np.inf if option == "max_drift" else 1)):
                    wanted = "a number from 0 up" if option == "max_drift" else "a share from 0 to 1"
                    raise PlboostError(f"`{option}` must be {wanted}, not {bound!r}.")
        if not isinstance(self.broken_feed, bool):
            raise PlboostError(f"`broken_feed` must be True or False, not {self.broken_feed!r}.")
        if not isinstance(self.ignore, Sequence | set) or not all(
            isinstance(name, str) for name in self.ignore
        ):
            raise PlboostError(f"`ignore` takes column names, not {self.ignore!r}.")

    def bounds(self, option: str) -> dict[str | None, float]:
        limit = getattr(self, option)
        return dict(limit) if isinstance(limit, Mapping) else {} if limit is None else {None: limit}


class Inspection:
    """Checks bound to one model. One that could never be made is refused before any row is read."""

    def __init__(self, checks: Checks | bool | None, watch: Watch) -> None:
        if checks is None or isinstance(checks, bool):
            checks = Checks(broken_feed=checks is not False)
        elif not isinstance(checks, Checks):
            raise PlboostError(f"`checks` must be a pb.Checks, True or False, not {checks!r}.")
        self._watch, self._min_rows = watch, checks.min_rows
        ignored = [checks.ignore] if isinstance(checks.ignore, str) else checks.ignore
        names = [watch.names_of(gauge) for gauge in watch.gauges]
        known = dict.fromkeys(name for each in names for name in each)
        for name in [*ignored, *(name for option in LIMITS for name in checks.bounds(option))]:
            if name is not None and name not in known:
                raise PlboostError(f"`checks` names {name!r}, which the model lacks. {suggest(name, known)}")
        checked = [index for index, each in enumerate(names) if set(each).isdisjoint(ignored)]
        #: The gauges that the default checks look at.
        self.sampled = sorted(set(watch.mattering).intersection(checked)) if checks.broken_feed else []
        self._limits = [
            limit for option in LIMITS for limit in self._bind(option, checks.bounds(option), checked)
        ]

    def _bind(
        self, option: str, bounds: dict[str | None, float], checked: list[int]
    ) -> Iterator[tuple[str, int, float]]:
        if not bounds:
            return
        if option in _NEED_A_PROFILE and self._watch.profile is None:
            raise PlboostError(
                f"`{option}` compares with training, and this model is imported or older and has no profile "
                "of that. Fit it again, or leave the limit out."
            )
        gauges = self._watch.gauges
        measured = figures(gauges, [np.ones((1, gauge.size), np.int64) for gauge in gauges])[
            LIMITS[option][0]
        ]
        for index in checked:
            named = [name for name in self._watch.names_of(gauges[index]) if name in bounds]
            if named and measured[index] is None and gauges[index].feature.type != "nested":
                raise PlboostError(f"This model cannot measure `{option}` for {named[0]!r}. Leave that out.")
            if named or (None in bounds and _is_bounded_by_default(option, gauges[index])):
                yield option, index, bounds[named[0] if named else None]

    def failures(self, tally: Tally) -> Iterator[Failure]:
        counts, gauges, profile = tally.counts(), self._watch.gauges, self._watch.profile
        if counts.rows < self._min_rows:
            message = f"The source has {counts.rows:,} rows, fewer than min_rows={self._min_rows:,}."
            yield Failure("min_rows", None, message)
        for index in self.sampled if counts.rows >= FEWEST_ROWS else ():
            assert profile is not None
            gauge, sample = gauges[index], counts.sample[str(index)]
            if fault := fault_of(gauge, profile, counts.rows, counts.missing(index), sample):
                yield _failure("broken_feed", gauge, fault)
        if not self._limits:
            return
        table = tally.table()
        for option, index, bound in self._limits:
            figure, wording = LIMITS[option]
            if (found := table[index, figure]) is not None and found > bound:
                yield _failure(option, gauges[index], f"{wording.format(found)}, above {option}={bound}")


def _is_bounded_by_default(option: str, gauge: Gauge) -> bool:
    kind = gauge.feature.type
    return kind != "empty" and not (option in _NEED_A_PROFILE and kind in ("date", "datetime"))


def _failure(check: str, gauge: Gauge, fault: str) -> Failure:
    subject = "The output" if gauge.role == "prediction" else "Column"
    return Failure(check, gauge.feature.name, f"{subject} {gauge.feature.name!r} {fault}.")

"""Whether a query gives the same rows in the same order each time that it runs."""

from dataclasses import dataclass, replace

import polars as pl
import polars.selectors as cs

from plboost.io.sources.plans import Step, varying_function

_NAMES = {"GroupBy": "GROUP BY", "Distinct": "UNIQUE", "MergeSorted": "MERGE SORTED", "Scan": "UNION"}


@dataclass(frozen=True)
class _Disorder:
    step: str
    #: The keys of a later sort, which leaves only their ties open. None for one that is out of sight.
    sorted_by: tuple[str | None, ...] = ()


def unfixed_step(query: pl.LazyFrame, last: Step) -> str | None:
    """The step that leaves the order open, if one does. Where the plan cannot tell, the rows do."""
    disorder, doubt = _disorder(last), varying_function(query)
    if disorder is not None:
        if not disorder.sorted_by:
            return disorder.step
        keys = [key for key in disorder.sorted_by if key is not None]
        if len(keys) < len(disorder.sorted_by):
            doubt = doubt or disorder.step
        elif _has_ties(query, keys):
            return disorder.step
    for step in last.walk():
        # The first rows or the row numbers of a join stay a matter of chance, whatever is sorted later.
        if step.kind in ("Slice", "MapFunction") and (earlier := _disorder(step.inputs[0])):
            doubt = doubt or earlier.step
    return doubt if doubt and _digest(query) != _digest(query) else None


def _disorder(step: Step) -> _Disorder | None:
    earlier = next(filter(None, map(_disorder, step.follows or [])), None)
    if step.kind == "Sort" and (step.follows is None or earlier):
        return _Disorder("SORT with ties", (*step.keys, *(earlier.sorted_by if earlier else ())))
    if step.follows is None:
        return _Disorder(_NAMES.get(step.kind, step.kind.upper()))
    return earlier and replace(
        earlier, sorted_by=tuple(key if key in step.unchanged else None for key in earlier.sorted_by)
    )


def _has_ties(query: pl.LazyFrame, keys: list[str]) -> bool:
    """Rows that are equal throughout can change places unnoticed."""
    by_key, by_row = pl.struct(cs.by_name(set(keys))).hash(), pl.struct(~cs.object()).hash()
    return bool(query.select(by_key.n_unique() < by_row.n_unique()).collect().item())


def _digest(query: pl.LazyFrame) -> int:
    # The last digits of a float sum differ from run to run.
    rows = query.select(row=pl.struct(~cs.object() - cs.float(), cs.float().cast(pl.Float32)).hash())
    return int(rows.with_row_index().select(pl.struct("index", "row").hash().sum()).collect().item())

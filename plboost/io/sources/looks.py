"""What a sample of each CSV column looks like.

Here and in the census, columns are laid end to end as one series, so a wide file costs what a long one does.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plboost.io.sources import cells

_ROWS = 10_000
_FEWEST_VALUES, _ENOUGH_VALUES, _MOST_VALUES = 3, 150, 200


def stacked(batch: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    return cells.tidied(pl.concat([batch[name].alias("") for name in names], rechunk=True))


def distinct(text: pl.Series, n_columns: int, most: int | None = None) -> list[dict[str, int]]:
    """The values of each of the stacked columns, and how often they occur."""
    long = pl.DataFrame({"at": np.repeat(np.arange(n_columns), len(text) // n_columns), "text": text})
    counts = long.drop_nulls().group_by("at", "text", maintain_order=True).len()
    found: list[dict[str, int]] = [{} for _ in range(n_columns)]
    for at, value, count in (counts.group_by("at").head(most) if most else counts).iter_rows():
        found[at][value] = count
    return found


def sample(
    batches: Iterable[pl.DataFrame], names: Sequence[str], needed: Collection[str]
) -> dict[str, Counter[str]]:
    """Values from the first rows, and from further down while a `needed` column has too few."""
    found: dict[str, Counter[str]] = {name: Counter() for name in names}
    wanting, seen = list(names), 0
    for batch in batches if names else ():
        cuts = [0, *(max(0, rows - seen) for rows in (_MOST_VALUES, _ROWS)), None]
        for rows in (batch[start:stop] for start, stop in pairwise(cuts)):
            if wanting and len(rows):
                more = distinct(stacked(rows, wanting), len(wanting), _MOST_VALUES)
                for name, counts in zip(wanting, more, strict=True):
                    found[name].update(counts)
                if (seen := seen + len(rows)) < _ROWS:
                    wanting = [name for name in wanting if len(found[name]) < _ENOUGH_VALUES]
                else:
                    wanting = [
                        name for name in wanting if name in needed and len(found[name]) < _FEWEST_VALUES
                    ]
        if not wanting:
            break
    return {name: counts for name, counts in found.items() if counts}


@dataclass(frozen=True)
class Looks:
    dtype: pl.DataType
    #: The layouts that some of its values fit as dates.
    layouts: tuple[str, ...] = ()


def looks(samples: Mapping[str, Counter[str]], date_format: str | None) -> dict[str, Looks]:
    """What most distinct values are. A stray word or an unknown marker, however common, is only one."""
    if not samples:
        return {}
    text = pl.Series([value for values in samples.values() for value in values])
    sizes = np.array([len(values) for values in samples.values()])
    starts = np.cumsum(sizes) - sizes
    counts = np.array([count for values in samples.values() for count in values.values()])
    # How often they occur only breaks a tie.
    weights = 1 + counts / np.repeat(2 * np.add.reduceat(counts, starts), sizes)

    def share(*tests: pl.Series) -> NDArray[np.float64]:
        met = np.any([test.fill_null(False).to_numpy() for test in tests], axis=0)
        return np.asarray(np.add.reduceat(met * weights, starts) / np.add.reduceat(weights, starts))

    plain = text.cast(pl.Float64, strict=False).is_not_null()
    other = text.set(plain | ~text.str.contains(r"\d"), None)
    fits = {date_format: cells.is_date(text, date_format)} if date_format else {}
    for layout in cells.DATE_LAYOUTS if other.count() else [cells.ISO]:
        fits.setdefault(layout, cells.is_date(other, layout))
    by_layout = {layout: share(met) for layout, met in fits.items() if met.any()}
    dates, zoned = share(*fits.values()), share(other.str.contains(cells.ZONE))
    numbers = share(plain, cells.looks_like_number(other))
    times = share(*(cells.by_layout(other, layout, pl.Time()).is_not_null() for layout in cells.TIME_LAYOUTS))
    booleans = share(text.str.to_lowercase().is_in(["true", "false"]))

    def dtype(at: int) -> pl.DataType:
        if dates[at] > 0.5:
            return pl.Datetime("us", "UTC") if zoned[at] else pl.Date()
        if numbers[at] > 0.5:
            return pl.Int64()
        return pl.Time() if times[at] > 0.5 else pl.Boolean() if booleans[at] == 1 else pl.String()

    return {
        name: Looks(dtype(at), tuple(layout for layout, shares in by_layout.items() if shares[at]))
        for at, name in enumerate(samples)
    }

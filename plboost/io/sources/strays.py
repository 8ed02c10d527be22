"""A category as a person typed it into a CSV file: padded, or with its accents stored as separate characters."""

from collections.abc import Mapping, Sequence
from itertools import compress

import polars as pl

from plboost.data.schema import unnamed

_MAY_STRAY = r"^\s|\s$|[\u00a0\p{M}\u1100-\u11ff]"
_FIRST_ROWS = 10_000


def _plain(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all("\u00a0", " ", literal=True).str.strip_chars().str.normalize("NFC")


def _with_strays(batch: pl.DataFrame, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    found = pl.concat([unnamed(batch[name]) for name in names]).str.contains(_MAY_STRAY).fill_null(False)
    return list(compress(names, found.to_numpy().reshape(len(names), -1).any(axis=1).flat))


def plain_names(first: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
    """With no model to know them, the names that the first rows spell plainly."""
    found = {name: unnamed(first[name]).head(_FIRST_ROWS).unique() for name in names}
    untidy = _with_strays(first.head(_FIRST_ROWS), names)
    return found | {name: found[name].filter(found[name] == _plain(found[name])) for name in untidy}


def mended(batch: pl.DataFrame, known: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """The columns that change, where a cell is no known name and its plain form is one."""
    changed = {}
    for name in _with_strays(batch, [name for name in known if name in batch]):
        cells, names = unnamed(batch[name]), known[name].implode()
        plain = _plain(cells)
        changed[name] = plain.zip_with((plain.is_in(names) & ~cells.is_in(names)).fill_null(False), cells)
    return changed

"""LightGBM writes each space in a feature's name as an underscore, so an underscore also binds to a space."""

from collections.abc import Collection, Iterable

import polars as pl
import polars.selectors as cs


def respellings(names: Iterable[str], columns: Collection[str]) -> dict[str, str]:
    """For each of `names` that is absent, the one column that has spaces for underscores, as {column: name}."""
    wanted = set(names)
    absent = wanted.difference(columns)
    found: dict[str, list[str]] = {}
    for column in columns if absent else ():
        if (name := column.replace(" ", "_")) in absent and column not in wanted:
            found.setdefault(name, []).append(column)
    return {spellings[0]: name for name, spellings in found.items() if len(spellings) == 1}


def either_spelling(names: Collection[str]) -> cs.Selector:
    """Whichever of these columns are present, and any that could stand in for one."""
    exact = cs.by_name(names, require_all=False)
    patterns = [pl.escape_regex(name).replace("_", "[ _]") for name in names if "_" in name]
    return exact | cs.matches(f"^(?:{'|'.join(patterns)})$") if patterns else exact

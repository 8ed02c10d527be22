"""The one exception that plboost raises, and helpers that check arguments and word it."""

import difflib
import importlib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from types import ModuleType

_NAMES_LISTED = 12


class PlboostError(ValueError):
    """A refusal. The message names the column, option or file, and the fix."""


def suggest(name: str, known: Iterable[str], elsewhere: Mapping[str, str] | None = None) -> str:
    """A sentence that offers the nearest of `known`, or else lists them.

    `elsewhere` gives, for some known names, those that other libraries use, separated by spaces.
    """
    for ours, theirs in (elsewhere or {}).items():
        if str(name).casefold() in theirs.split():
            return f"In plboost it is {ours!r}."
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if near := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return f"Choose from: {', '.join(map(repr, names[:_NAMES_LISTED]))}{more}." if names else ""


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def require_whole(name: str, value: object, low: int, high: int) -> int:
    if not (is_number(value) and isinstance(value, Integral) and low <= int(value) <= high):
        raise PlboostError(f"`{name}` must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PlboostError(
            f"This needs the package {module!r}. In a clone of plboost, run: pip install '.[{extra}]'"
        ) from error

"""Reading an untrusted document. A fault raises ValueError, which `refusing` turns into one line for the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.runtime.arrays import Array

_Value = TypeVar("_Value")


class Unsupported(Exception):
    """A sound document that holds what we cannot use, which the message names."""


@contextmanager
def refusing(problem: str, fix: str) -> Iterator[None]:
    try:
        yield
    except PlboostError:  # about the user's own arguments
        raise
    except (
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        pl.exceptions.PolarsError,
    ) as error:
        cause = str(error).splitlines()[0][:200].rstrip(".") if str(error) else type(error).__name__
        raise PlboostError(f"{problem}: {cause}. {fix}") from None


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def fields(document: Any, *names: str, **optional: Any) -> list[Any]:
    """Exactly these fields. An optional one that is left out takes its default, and is never written as that."""
    require(
        isinstance(document, dict) and set(document) - set(optional) == set(names),
        f"expected the fields {', '.join(names)}",
    )
    for name in optional.keys() & document.keys():
        require(document[name] is not None and document[name] != optional[name], f"{name} is empty")
    return [document[name] for name in names] + [document.get(*item) for item in optional.items()]


def present(**optional: Any) -> dict[str, Any]:
    """The optional fields that are to be written."""
    return {name: value for name, value in optional.items() if value is not None and value != []}


def typed(value: Any, kind: type[_Value], what: str) -> _Value:
    # A pickle keeps the type that a name was given in, such as NumPy's own str.
    suits = isinstance(value, str) if kind is str else type(value) is kind
    require(suits, f"{what} must be of type {kind.__name__}")
    if kind is str:
        value.encode()  # JSON can spell a lone surrogate, which Polars cannot hold
    return value  # type: ignore[no-any-return]


def optional_text(value: Any, what: str) -> str | None:
    return None if value is None else typed(value, str, what)


def numbers(values: Any, what: str, *, whole: bool, length: int | None = None) -> Array:
    """From a list or, as in a pickle, an array."""
    if isinstance(values, np.ndarray):
        suits = values.ndim == 1 and values.dtype.kind in ("i" if whole else "if")
    else:
        suits = set(map(type, typed(values, list, what))) <= ({int} if whole else {int, float})
    require(suits, f"{what} must be numbers")
    require(length in (None, len(values)), f"{what} has the wrong length")
    array = np.array(values, np.int64 if whole else np.float64)
    require(np.isfinite(array).all(), f"{what} must be finite")
    return array


def texts(values: Any, what: str) -> tuple[str, ...]:
    kinds = set(map(type, typed(values, list, what)))
    require(all(issubclass(kind, str) for kind in kinds), f"{what} must be texts")
    "".join(values).encode()
    return tuple(values)

"""Finding the classes of a target."""

from collections.abc import Iterable

import polars as pl

from plboost.data.roles import label_text
from plboost.errors import PlboostError
from plboost.losses.outputs import MAX_CLASSES

_FEW_NUMBERS = 10


def labels_in(target: str, batches: Iterable[tuple[pl.DataFrame, object]]) -> set[str]:
    found: set[str] = set()
    for batch, _ in batches:
        labels = batch.select(label_text(target, batch.schema[target]).unique().drop_nulls())
        found.update(labels.to_series().head(MAX_CLASSES + 1))
        if len(found) > MAX_CLASSES:
            break
    return found


def classes_of(labels: set[str], target: str, dtype: pl.DataType, *, asked_for: bool) -> tuple[str, ...]:
    """The labels in order: an Enum's own, that of numbers, or that of text. `asked_for` if by the loss."""
    if len(labels) > MAX_CLASSES:
        raise PlboostError(
            f"The target {target!r} has over {MAX_CLASSES:,} classes, which is the limit. If it holds amounts, "
            "cast it to a number and leave `loss` out; otherwise merge the rare classes."
        )
    if not labels:
        raise PlboostError(f"The target {target!r} has no labels: the data has no rows, or all are null.")
    if len(labels) == 1:
        raise PlboostError(
            f"The target {target!r} has one class only, {min(labels)!r}. It needs rows of two or more."
        )
    text = pl.Series(sorted(labels), dtype=pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    are_codes = numbers.round().eq_missing(numbers).all() and not numbers.has_nulls()
    if dtype.is_numeric() and not are_codes:
        raise PlboostError(
            f"The target {target!r} has fractions, so it is not classes. Choose another `loss`."
        )
    if not (asked_for or are_codes) and numbers.count() > max(_FEW_NUMBERS, numbers.null_count()):
        odd = "".join(f" apart from {label!r}" for label in text.filter(numbers.is_null())[:1])
        raise PlboostError(
            f"The target {target!r} is text, but looks like amounts{odd}. "
            'Cast it to a number, or give loss="softmax" if these are classes.'
        )
    if isinstance(dtype, pl.Enum):
        return tuple(label for label in dtype.categories if label in labels)
    return tuple(text.gather(numbers.arg_sort()) if dtype.is_numeric() else text)

"""What a job asks of its destination: which rows go, which may come, and what is refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from plboost.data.schema import require_columns
from plboost.errors import PlboostError, suggest
from plboost.io.conditions import Condition

Mode = Literal["error", "overwrite", "append", "overwrite_partitions", "merge"]

_INSIST = 'To replace everything all the same, add replace_where="true" (--replace-where true).'


def spelt(mode: Mode) -> str:
    return f'mode="{mode}" (--mode {mode})'


@dataclass(frozen=True)
class Change:
    mode: Mode
    #: None keeps the partitioning that the destination has.
    partition_by: tuple[str, ...] | None = None
    replace_where: Condition | None = None
    #: Whether `replace_where` was "true", which asks for a whole overwrite whatever that drops.
    insists: bool = False
    key: tuple[str, ...] = ()
    job_id: str | None = None
    #: The columns that the source's `where` tests.
    source_filter: frozenset[str] = frozenset()

    @property
    def replaces_all(self) -> bool:
        return self.mode == "overwrite" and self.replace_where is None

    @property
    def is_incremental(self) -> bool:
        """Whether old rows may stay. Such jobs can overlap, and cannot change the columns."""
        return self.mode != "error" and not self.replaces_all

    def refuse_existing(self, name: str) -> None:
        """Call this on finding earlier output."""
        if self.mode == "error":
            raise PlboostError(f"{name} already exists. To replace it, use {spelt('overwrite')}.")

    def keep_partitioning(self, name: str, existing: Sequence[str]) -> tuple[str, ...]:
        if self.partition_by is not None and self.partition_by != tuple(existing):
            raise PlboostError(
                f"{name} is partitioned by {list(existing)}, not {list(self.partition_by)}. "
                "Leave out partition_by, or write to a new place."
            )
        return tuple(existing)

    def require_possible(self, name: str, schema: pl.Schema, keys: Sequence[str]) -> None:
        """Refuse what cannot be done to a destination with these columns and partition columns."""
        if self.mode == "overwrite_partitions" and not keys:
            raise PlboostError(
                f'mode="overwrite_partitions" needs partitions, and {name} has none. Give a new destination '
                f"partition_by (--partition-by), or use {spelt('overwrite')} with replace_where."
            )
        require_columns(self.key, schema, "`key`")
        for column in self.key:
            if schema[column].is_nested():
                raise PlboostError(f"`key` cannot be {column!r}, of dtype {schema[column]}.")
        if self.replace_where is not None:
            self.replace_where.check(schema, name)

    def refuse_emptying(self, name: str, *, has_rows: Callable[[], bool]) -> None:
        """Call this on finding that there are no new rows."""
        if self.replaces_all and not self.insists and has_rows():
            raise PlboostError(
                f"There are no new rows, so overwriting would empty {name}. Check that the source has landed; "
                f"{spelt('overwrite_partitions')} replaces only where rows fall. {_INSIST}"
            )

    def refuse_dropping(self, name: str, keys: Sequence[str], *, dropped: Callable[[], int]) -> None:
        """`dropped` counts the old partitions in which no new row falls."""
        tested = [key for key in keys if key in self.source_filter]
        if self.replaces_all and not self.insists and tested and (count := dropped()):
            raise PlboostError(
                f"The source is filtered on {tested[0]!r}, so overwriting {name} would drop {count:,} other "
                f"partition{'s' * (count != 1)}. You probably mean {spelt('overwrite_partitions')}. {_INSIST}"
            )


def read_change(
    mode: Mode,
    *,
    partition_by: tuple[str, ...] | None,
    replace_where: str | None,
    key: str | Sequence[str] | None,
    job_id: str | None,
    source_filter: frozenset[str],
) -> Change:
    """Check a user's options against each other."""
    if mode not in get_args(Mode):
        raise PlboostError(f"Unknown mode {mode!r}. {suggest(mode, get_args(Mode))}")
    keys = tuple(key) if isinstance(key, list | tuple) else () if key is None else (key,)
    options: list[tuple[str, Sequence[object], Mode]] = [
        ("replace_where", [] if replace_where is None else [replace_where], "overwrite"),
        ("key", keys, "merge"),
        ("job_id", [] if job_id is None else [job_id], "append"),
    ]
    for option, values, its_mode in options:
        for value in values:
            if not isinstance(value, str) or not value.strip():
                raise PlboostError(f"`{option}` must be text that is not empty, not {value!r}.")
            if mode != its_mode:
                raise PlboostError(f'`{option}` goes with {spelt(its_mode)}, not mode="{mode}".')
    if mode == "merge" and not keys:
        raise PlboostError('mode="merge" needs `key` (--key): the columns that identify a row.')

    condition = None if replace_where is None else Condition(replace_where, option="replace_where")
    insists = condition is not None and not condition.columns
    if condition is not None and insists and not condition.holds(pl.DataFrame({"row": [0]})).item():
        raise PlboostError(f"`replace_where` is {replace_where!r}, which no row can meet.")
    unique_keys = tuple(dict.fromkeys(map(str, keys)))
    return Change(
        mode, partition_by, None if insists else condition, insists, unique_keys, job_id, source_filter
    )

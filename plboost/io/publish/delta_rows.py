"""Changes to a Delta table that rewrite some of its files, which deltalake's own operations make."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import polars as pl

from plboost.errors import PlboostError
from plboost.io.conditions import Condition
from plboost.io.storage.failures import attempting


def sink(rows: pl.LazyFrame, table: Any, **how: Any) -> Any:
    """The one use of this unstable method."""
    return rows.sink_delta(table, **how)


def merge(key: Sequence[str], rows: pl.LazyFrame, table: Any, *, commit_properties: Any) -> None:
    same_key = " AND ".join(f"old.{_quoted(name)} = new.{_quoted(name)}" for name in key)
    options = {
        "predicate": same_key,
        "source_alias": "new",
        "target_alias": "old",
        # Only with all the new rows at hand does it skip the files that their keys rule out.
        "streamed_exec": False,
        "commit_properties": commit_properties,
    }
    every = {_quoted(name): f"new.{_quoted(name)}" for name in rows.collect_schema()}
    merger = sink(rows, table, mode="merge", delta_merge_options=options)
    merger.when_matched_update(every).when_not_matched_insert(every).execute()


def replace_where(condition: Condition, rows: pl.LazyFrame, table: Any, *, commit_properties: Any) -> None:
    # The new rows were checked by Polars' reading of the SQL, and the old are removed by deltalake's.
    ours = condition.keep(pl.scan_delta(table, version=table.version())).select(pl.len()).collect().item()
    if ours != (theirs := _count(table, condition, condition.sql)):
        raise PlboostError(
            f"`replace_where` matches {ours:,} old rows for Polars and {theirs:,} for deltalake. "
            "Write it with plain comparisons."
        )
    _overwrite(condition.sql, rows, table, commit_properties)


def replace_partitions(
    values: pl.DataFrame, rows: pl.LazyFrame, table: Any, *, commit_properties: Any
) -> None:
    def equals(name: str, text: str | None) -> str:
        return (
            f"{_quoted(name)} IS NULL" if text is None else f"{_quoted(name)} = {_quoted(text, mark=chr(39))}"
        )

    partitions = [" AND ".join(map(equals, values.columns, row)) for row in values.cast(pl.String).rows()]
    _overwrite(_any_of(partitions), rows, table, commit_properties)


def require_understood(table: Any, condition: Condition) -> None:
    with attempting(f"use `replace_where` {condition.sql!r} on a Delta table"):
        _count(table, condition, f"({condition.sql}\n) AND FALSE")


def _count(table: Any, condition: Condition, predicate: str) -> int:
    import pyarrow as pa

    # deltalake's own reader would hold the GIL while it waits for the store.
    batches = pa.RecordBatchReader.from_stream(table.scan(sorted(condition.columns), predicate))
    return sum(map(len, batches))


def files_that_may_match(table: Any, files: pl.DataFrame, condition: Condition) -> pl.DataFrame:
    """Those of `live_files` that their statistics do not rule out."""
    try:
        uris = table.file_uris(file_pruning_predicate=condition.sql)
    except Exception:  # It cannot prune by every condition that it can evaluate.
        return files
    names = {_file_name(uri) for uri in uris}
    return files.filter(
        pl.Series([_file_name(unquote(path)) in names for path in files["path"]], dtype=pl.Boolean)
    )


def _file_name(path: str) -> str:
    return unquote(path.rpartition("/")[2])


def _overwrite(predicate: str, rows: pl.LazyFrame, table: Any, commit_properties: Any) -> None:
    options = {"predicate": predicate, "commit_properties": commit_properties}
    sink(rows, table, mode="overwrite", delta_write_options=options)


def _any_of(conditions: Sequence[str]) -> str:
    """Balanced, since a long chain of ORs is as deep as it is long."""
    half = len(conditions) // 2
    return f"({_any_of(conditions[:half])}) OR ({_any_of(conditions[half:])})" if half else conditions[0]


def _quoted(text: str, mark: str = '"') -> str:
    return f"{mark}{text.replace(mark, mark * 2)}{mark}"

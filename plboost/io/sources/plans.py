"""What a caller's query reads and does. All use of Polars' query plans, which are unstable, is here."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plboost.data.batches import Stream
from plboost.runtime.unstable import UNOPTIMISED

# The text of a plan does not say whether these are seeded or ordered, only that they are there.
_MAY_VARY = re.compile(r"\.(shuffle|sample|unique|value_counts|mode)\(")


@dataclass
class Step:
    #: Polars' name for the node, such as "Join", or "Opaque" for one that it does not describe.
    kind: str
    inputs: list["Step"]
    #: The inputs whose order decides this step's, or None if it gives its rows in any order.
    follows: list["Step"] | None
    #: A sort's keys. None stands for one that is computed.
    keys: list[str | None] = field(default_factory=list)
    #: The columns that come out as they went in, for a step that neither adds nor moves rows.
    unchanged: set[str] = field(default_factory=set)
    files: list[str] = field(default_factory=list)
    format: str | None = None

    def walk(self) -> Iterator["Step"]:
        yield self
        for step in self.inputs:
            yield from step.walk()


class _Seen(Exception):
    pass


def last_step(query: pl.LazyFrame) -> Step:
    """The query as it was written, with tables and globs resolved to files. No row is read."""
    found: list[Step] = []

    def look(plan: Any, *_: object) -> None:
        found.append(_step(plan))
        raise _Seen

    # The hook of the GPU engine. Asking for the plan directly deadlocks on a Delta or Iceberg scan.
    try:
        query.collect(engine="in-memory", optimizations=UNOPTIMISED, post_opt_callback=look)  # type: ignore[call-overload]
    except pl.exceptions.ComputeError:
        if not found:
            raise
    # Polars has turned a union of scans into one scan by now, and no longer says that it is unordered.
    if "UNION[maintain_order: false]" in query.explain(optimized=False):
        for step in found[0].walk():
            if step.kind == "Scan" and len(step.files) > 1:
                step.follows = None
    return found[0]


def varying_function(query: pl.LazyFrame) -> str | None:
    """A function in the query that may give another result each time."""
    found = _MAY_VARY.search(query.explain(optimized=False))
    return found and found[1]


def scans_table(query: pl.LazyFrame) -> bool:
    return "PythonDataset SCAN" in query.explain(optimized=False)


def _step(plan: Any) -> Step:
    at, inputs = plan.get_node(), []
    for child in plan.get_inputs():
        plan.set_node(child)
        inputs.append(_step(plan))
    plan.set_node(at)
    try:
        node = plan.view_current_node()
    except NotImplementedError:
        return Step("Opaque", inputs, inputs)
    step = Step(type(node).__name__, inputs, inputs if getattr(node, "maintain_order", True) else None)
    match step.kind:
        case "Scan":
            is_iceberg = node.file_options.column_mapping is not None
            step.files, step.format = list(node.paths), "iceberg" if is_iceberg else node.scan_type[0]
        case "PythonScan":
            stream = getattr(node.options[0], "io_source", None)
            step.files = list(stream.files) if isinstance(stream, Stream) else []
        case "Join":
            step.follows = _join_follows(node.options[0], node.options[5], inputs)
        case "Distinct":
            step.follows = inputs if node.options[2] else None
        case "Sort":
            step.follows = inputs if node.sort_options[0] else None
            step.keys = [_column_name(plan, key) for key in node.by_column]
        case "Select" | "HStack" | "SimpleProjection" | "Filter" | "Slice":
            made = plan.get_exprs() if step.kind in ("Select", "HStack") else []
            changed = {each.output_name for each in made if _column_name(plan, each) != each.output_name}
            step.unchanged = set(plan.get_schema()) - changed
    return step


def _join_follows(how: Any, order: str, inputs: list[Step]) -> list[Step] | None:
    if how[0] == "AsOf":
        return inputs[:1]
    if how == "Full":  # The rows of the other side that find no match have a place too.
        return inputs if "_" in order else None
    return None if order == "none" else [inputs[order.startswith("right")]]


def _column_name(plan: Any, expression: Any) -> str | None:
    with suppress(NotImplementedError):
        if type(node := plan.view_expression(expression.node)).__name__ == "Column":
            return str(node.name)
    return None

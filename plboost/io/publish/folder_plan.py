"""Work out which files a change adds to a folder of Parquet parts, and which it removes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish.change import Change
from plboost.io.publish.folder_contents import JOBS, TOP, Contents
from plboost.io.publish.folder_parts import (
    Layout,
    Part,
    has_rows,
    new_part,
    recorded_keys,
    rewritten,
    sink_part,
)
from plboost.io.publish.partition_names import Values, is_misread, keys_of, kind_of, parsed, value_of
from plboost.io.publish.schemas import require_fit
from plboost.io.sources.partitions import require_quoted
from plboost.io.storage.failures import FAILURES

_OWN_PART = re.compile(r"part-(\d+)-\d+\.parquet")


@dataclass(frozen=True)
class FolderPlan:
    """Holds for one turn, so a commit makes a new one and sees what other jobs did meanwhile."""

    name: str
    change: Change
    old: Contents

    @cached_property
    def _placeholder(self) -> PurePath | None:
        """The empty file that stands for no rows. It fixes no columns, and goes when rows come."""
        top = self.old.level(TOP)
        is_alone = len(top.parts) == 1 and not any(
            next(self.old.parts(each), None) for each in top.partitions
        )
        return top.parts[0] if is_alone and not has_rows(self.old.root / top.parts[0]) else None

    def old_keys(self) -> tuple[str, ...]:
        if self._placeholder:
            with suppress(*FAILURES):
                return tuple(recorded_keys(self.old.root / self._placeholder))
        return keys_of(next(self.old.parts(), TOP).parent)

    def layout(self, schema: pl.Schema) -> Layout:
        """How rows of this schema are stored. Anything that can be refused without the rows is."""
        change = self.change
        if not change.is_incremental:
            if any(not item.is_dir() for item in self.old.root.rglob("*")):
                change.refuse_existing(self.name)
            list(self.old.parts())  # All of it will go, so all of it is checked.
        if layout := self.kept_layout(schema):
            require_fit(schema, layout.schema, self.name)
        else:
            layout = Layout.new(
                schema, change.partition_by or tuple(key for key in self.old_keys() if key in schema)
            )
        change.require_possible(self.name, layout.schema, layout.keys)
        if change.replace_where and (others := sorted(change.replace_where.columns - set(layout.keys))):
            raise PlboostError(
                f"A Parquet folder can replace only whole partitions, and `replace_where` tests {others[0]!r}, "
                f'which {self.name} is not partitioned by. Write a table, with format="delta" (--format delta).'
            )
        return layout

    def kept_layout(self, schema: pl.Schema) -> Layout | None:
        """That of the old rows, if some may stay."""
        if not self.change.is_incremental or self._placeholder or not any(self.old.parts()):
            return None
        keys = self.change.keep_partitioning(self.name, self.old_keys())
        parts = (self.old.root / part for part in self.old.parts())
        newest = next(parts)
        for part in chain([newest], parts):
            with suppress(*FAILURES):  # A damaged part may be the very one to replace.
                return Layout.like(part, keys, schema)
        return Layout.like(newest, keys, schema)

    def files(
        self, written: Layout, parts: Sequence[Part], scratch: Path, metadata: Mapping[str, str]
    ) -> tuple[dict[PurePath, Path], set[PurePath]]:
        """The staged file for each new path, and the files and folders that go."""
        layout = self.layout(written.schema)
        if layout.keys != written.keys:
            raise PlboostError(f"Another writer repartitioned {self.name} during this job. Run it again.")
        wanted = {part.values for part in parts}
        if self.change.is_incremental:
            folders = self.old.find(layout.schema, layout.keys, wanted)
            replaced = self._replaced(layout, folders)
        else:
            folders = Contents(scratch / "nothing", self.name).find(layout.schema, layout.keys, wanted)
            self._permit_overwrite(layout, wanted)
            replaced = {TOP}

        def staying() -> Iterator[PurePath]:
            every = () if TOP in replaced else self.old.partitions(layout.keys)
            return (each for each in every if each not in replaced and any(self.old.parts(each)))

        filled = {each[0] for each in folders.values()}
        removed = self._removed(replaced, filled)
        if self._placeholder:
            removed.add(self._placeholder)
        if not parts and not any(staying()):
            empty = sink_part(layout.schema.to_frame().lazy(), new_part(scratch), layout.footer(metadata))
            return {PurePath(_part_name(0, 0)): empty}, removed

        added: dict[PurePath, Path] = {}
        if self._must_store_keys(layout, lambda: chain(wanted, map(_values, staying()))):
            layout = replace(layout, stores_keys=True)
            for path in (path for partition in staying() for path in self.old.parts(partition)):
                added[path] = rewritten(Part(self.old.root / path, _values(path.parent)), layout, scratch)
        # Numbering the runs keeps appended rows after older ones, for readers that sort by name.
        beside = (part for folder in filled if TOP not in replaced for part in self.old.level(folder).parts)
        run = 1 + max((int(own[1]) for part in beside if (own := _OWN_PART.fullmatch(part.name))), default=-1)
        for index, part in enumerate(parts):
            file = part.file if layout.stored == written.stored else rewritten(part, layout, scratch)
            added[folders[part.values][0] / _part_name(run, index)] = file
        return added, removed

    def _replaced(self, layout: Layout, folders: Mapping[Values, list[PurePath]]) -> set[PurePath]:
        if self.change.mode == "overwrite_partitions":
            return set(chain.from_iterable(folders.values()))
        if (condition := self.change.replace_where) is None:
            return set()
        partitions = list(self.old.partitions(layout.keys))
        values = {}
        for key in condition.columns:
            texts = [value_of(partition.parts[layout.keys.index(key)]) for partition in partitions]
            if (typed := parsed(texts, layout.schema[key])) is None:
                raise PlboostError(
                    f"{self.name} has a folder whose {key!r} is no {layout.schema[key]}, so `replace_where` "
                    "cannot test it. Cast that column to text, or move the folder away."
                )
            require_quoted([{key: text} for text in texts], {key: typed.dtype}, condition)
            values[key] = typed
        matches = condition.holds(pl.DataFrame(values))
        return {partition for partition, match in zip(partitions, matches, strict=True) if match}

    def _removed(self, replaced: set[PurePath], filled: set[PurePath]) -> set[PurePath]:
        if TOP in replaced:
            top = self.old.root.iterdir() if self.old.root.exists() else ()
            return {PurePath(item.name) for item in top} - {JOBS}
        removed = set()
        for partition in replaced:
            list(self.old.parts(partition))  # Nothing of a stranger's may go with it.
            level = self.old.level(partition)
            if partition not in filled:
                removed.add(partition)
            else:
                removed |= {*level.parts, *level.partitions, *level.markers} - {partition / "_SUCCESS"}
        outer = {folder for each in replaced for folder in each.parents[:-1]}
        for folder in sorted(outer.difference(*(each.parents for each in filled)), reverse=True):
            if removed.issuperset(
                inner := self.old.level(folder).partitions
            ):  # A day goes with its last hour.
                removed.difference_update(inner)
                removed.add(folder)
        return removed

    def _permit_overwrite(self, layout: Layout, wanted: set[Values]) -> None:
        def with_rows() -> Iterator[PurePath]:
            return (part for part in self.old.parts() if has_rows(self.old.root / part))

        def dropped() -> int:
            old = {part.parent for part in self.old.parts() if part != self._placeholder}
            if self.old_keys() == layout.keys:
                old -= set(chain.from_iterable(self.old.find(layout.schema, layout.keys, wanted).values()))
            return len(old)

        if not wanted:
            self.change.refuse_emptying(self.name, has_rows=lambda: any(with_rows()))
        self.change.refuse_dropping(self.name, self.old_keys(), dropped=dropped)

    def _must_store_keys(self, layout: Layout, partitions: Callable[[], Iterable[Values]]) -> bool:
        """Whether folder names alone would now turn a text column into something else, 007 into 7."""
        texts = [index for index, key in enumerate(layout.keys) if kind_of(layout.schema[key]) == "text"]
        return (layout.is_ours and not layout.stores_keys) and any(
            is_misread(values[index] for values in partitions()) for index in texts
        )


def _values(partition: PurePath) -> Values:
    return tuple(map(value_of, partition.parts))


def _part_name(run: int, index: int) -> str:
    return f"part-{run:06}-{index:06}.parquet"

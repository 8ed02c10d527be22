"""Look into a local folder of Parquet parts, one level at a time, so that cost follows what is asked."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish.partition_names import Values, folder_name, keys_of, parsed, value_of
from plboost.io.sources.listing import is_bookkeeping
from plboost.io.sources.partitions import is_partition

TOP = PurePath()
#: Holds an empty file for each `job_id` that has landed.
JOBS = PurePath("_plboost_jobs")

# Outside a partition, only a name that a writer made up shows that a file is a part: those of plboost,
# Spark, Dask, Polars, DuckDB and PyArrow.
_PART_NAME = re.compile(r"(part[-.]\d.*|[0-9a-f]{8}|data_\d+|[0-9a-f]{32}-\d+)\.parquet")
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|\..*\.crc|\.DS_Store")


@dataclass
class Level:
    """What one folder holds, sorted, as paths below the destination."""

    partitions: list[PurePath] = field(default_factory=list)
    parts: list[PurePath] = field(default_factory=list)
    markers: list[PurePath] = field(default_factory=list)


class Contents:
    """A folder as it is during one turn. Any level that holds a stranger's file is refused."""

    def __init__(self, root: Path, name: str) -> None:
        if root.exists() and not root.is_dir():
            raise PlboostError(f"{name} is a file, and this output is a folder. Choose another name.")
        self.root, self._name = root, name
        self._levels: dict[PurePath, Level] = {}

    def level(self, folder: PurePath) -> Level:
        if folder not in self._levels:
            self._levels[folder] = self._list(folder) if (self.root / folder).is_dir() else Level()
        return self._levels[folder]

    def _list(self, folder: PurePath) -> Level:
        level, holds_data = Level(), all(map(is_partition, folder.parts))
        with os.scandir(self.root / folder) as entries:
            found = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries)
        for name, is_folder in found:
            path = folder / name
            is_data = holds_data and name.endswith(".parquet") and not is_bookkeeping(name)
            if is_folder and holds_data and is_partition(name):
                level.partitions.append(path)
            elif is_folder:
                if name != JOBS.name:
                    level.markers += self._list(path).markers
            elif is_data and (folder != TOP or _PART_NAME.fullmatch(name)):
                level.parts.append(path)
            elif _MARKER.fullmatch(name):
                level.markers.append(path)
            else:
                raise PlboostError(
                    f"{self._name} holds {path}, which is not a part of a Parquet data set. "
                    "Move it away, or write to a folder of its own."
                )
        return level

    def parts(self, folder: PurePath = TOP) -> Iterator[PurePath]:
        """Every part below a folder, from the last by name, which is usually the newest."""
        level = self.level(folder)
        for partition in reversed(level.partitions):
            yield from self.parts(partition)
        yield from reversed(level.parts)

    def partitions(self, keys: Sequence[str], folder: PurePath = TOP) -> Iterator[PurePath]:
        """The innermost partitions."""
        if len(folder.parts) == len(keys):
            yield folder
            return
        for partition in self._below(folder, keys):
            yield from self.partitions(keys, partition)

    def find(
        self, schema: pl.Schema, keys: Sequence[str], wanted: set[Values]
    ) -> dict[Values, list[PurePath]]:
        """Each partition's folders, under any spelling of its values, or else the folder to make for it."""
        found: dict[Values, list[PurePath]] = {(): [TOP]}
        for depth, key in enumerate(keys):
            prefixes = list({values[: depth + 1] for values in wanted})
            outer = {folder for folders in found.values() for folder in folders}
            old = [partition for folder in sorted(outer) for partition in self._below(folder, keys)]
            texts = [*(value_of(partition.name) for partition in old), *(each[-1] for each in prefixes)]
            typed = parsed(texts, schema[key])
            values = texts if typed is None else typed.to_physical().to_list()
            spellings: dict[tuple[PurePath, object], list[PurePath]] = {}
            for partition, value in zip(old, values, strict=False):
                spellings.setdefault((partition.parent, value), []).append(partition)
            found = {
                prefix: [each for folder in found[prefix[:-1]] for each in spellings.get((folder, value), ())]
                or [self._new_folder(found[prefix[:-1]][0], key, prefix[-1], old)]
                for prefix, value in zip(prefixes, values[len(old) :], strict=True)
            }
        return {values: found[values] for values in wanted}

    def _new_folder(self, parent: PurePath, key: str, value: str | None, old: list[PurePath]) -> PurePath:
        name = folder_name(key, value)
        if old:  # Readers want the column spelt the same way throughout.
            name = f"{old[0].name.partition('=')[0]}={name.partition('=')[2]}"
        if (self.root / parent / name).exists():
            raise PlboostError(
                f"The file system of {self._name} cannot tell {name} from a partition that it has. "
                "Spell the values alike, or write a table."
            )
        return parent / name

    def _below(self, folder: PurePath, keys: Sequence[str]) -> list[PurePath]:
        level, key = self.level(folder), keys[len(folder.parts)]
        starts = {partition.name.partition("=")[0]: partition for partition in level.partitions}
        odd = [partition for partition in starts.values() if keys_of(partition)[-1] != key]
        if odd or (level.partitions and level.parts):
            raise PlboostError(
                f"{self._name} is partitioned by {list(keys)}, and yet holds {(odd or level.parts)[0]}. "
                "Move that away, or overwrite the whole folder."
            )
        return level.partitions

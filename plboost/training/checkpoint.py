"""A log of finished rounds, from which a killed fit resumes.

The first line names the fit. Each later line is one round. A fit makes its rounds in a fixed order, so to
resume is to run it again, taking rounds from the log for as long as there are any.
"""

import base64
import hashlib
import os
import zlib
from collections import deque
from pathlib import Path

import numpy as np

from plboost.errors import PlboostError
from plboost.io.storage.failures import attempting
from plboost.io.storage.files import write_bytes
from plboost.io.storage.locations import PathLike, is_remote, locate
from plboost.training.fold import Standing
from plboost.training.growth.nodes import NODE, FittedTree, GrownTree

_MAGIC = b"plboost checkpoint 1 "


def checkpoint_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or is_remote(locate(path)):
        raise PlboostError(
            "`checkpoint` must be the path of a local file, since each round is appended to it."
        )
    return Path(locate(path))


class Checkpoint:
    def __init__(self, path: Path, identity: object, n_outputs: int) -> None:
        """The `repr` of `identity` stands for the data and every option. A tree moves `n_outputs` outputs."""
        sides, values = ("goes_right", np.uint8, 32), ("value", float, (n_outputs,))
        self._stored = np.dtype([("node", NODE), sides, values, ("weight", float)])
        self._path, self._seen = path, 0
        self._saved: deque[FittedTree] = deque()
        header = _MAGIC + hashlib.sha256(repr(identity).encode()).hexdigest().encode() + b"\n"
        with attempting(f"open the checkpoint {path}", None):
            if not path.exists() or path.stat().st_size == 0:
                write_bytes(path, header)
            with path.open("r+b") as log:
                if (found := log.readline(len(header))) != header:
                    fault = (
                        "was made from other data or options, or by another version"
                        if found.startswith(_MAGIC)
                        else "is some other file"
                    )
                    raise PlboostError(f"The `checkpoint` {path} {fault}. Give a new path, or delete it.")
                end = log.tell()
                while tree := _decode(log.readline(), len(self._saved), self._stored):
                    self._saved.append(tree)
                    end = log.tell()
                self._count = len(self._saved)
                log.truncate(end)  # a round cut short by the kill is grown again

    def after_round(self, done: Standing) -> None:
        """Append those of a round's trees that did not come from the log."""
        for fold in done.folds:
            if self._seen >= self._count:
                self._save(fold.latest)
            self._seen += 1

    def next_saved(self) -> FittedTree | None:
        return self._saved.popleft() if self._saved else None

    def _save(self, fitted: FittedTree) -> None:
        stored = np.empty(len(fitted.weight), self._stored)
        stored["node"], stored["value"], stored["weight"] = fitted.tree.nodes, fitted.values.T, fitted.weight
        stored["goes_right"] = np.packbits(fitted.tree.goes_right, axis=1)
        line = b"%d %s\n" % (self._count, base64.b64encode(zlib.compress(stored.tobytes(), 1)))
        with attempting(f"write the checkpoint {self._path}", None), self._path.open("ab") as log:
            log.write(line)
        self._count += 1


def _decode(line: bytes, position: int, dtype: np.dtype[np.void]) -> FittedTree | None:
    """The round on a line, unless the line is cut, out of place or fails zlib's checksum."""
    number, _, payload = line.partition(b" ")
    if number != b"%d" % position or not line.endswith(b"\n"):
        return None
    try:
        stored = np.frombuffer(zlib.decompress(base64.b64decode(payload)), dtype)
    except (ValueError, zlib.error):
        return None
    tree = GrownTree(
        stored["node"].copy(), np.unpackbits(stored["goes_right"], axis=1), np.arange(len(stored))
    )
    return FittedTree(tree, stored["value"].T.copy(), stored["weight"].copy())

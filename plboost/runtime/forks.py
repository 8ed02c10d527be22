"""A forked process has none of its parent's threads, so Polars waits there for ever once the parent has used it."""

import multiprocessing
import os
from contextlib import suppress
from pathlib import Path

from plboost.errors import PlboostError

_POLARS_THREADS = (b"polars-0", b"async-executor", b"tokio")


def _has_polars_threads(process: int) -> bool:
    """Only Linux shows them. Elsewhere it is safer to say yes."""
    if not (threads := Path(f"/proc/{process}/task")).exists():
        return True
    for thread in threads.iterdir():
        with suppress(OSError):  # it has just ended
            if (thread / "comm").read_bytes().startswith(_POLARS_THREADS):
                return True
    return False


def _imported_after_the_fork() -> bool:
    """No hook of ours ran then, so this looks at the parent as it is now."""
    return (
        multiprocessing.parent_process() is not None
        and multiprocessing.get_start_method(allow_none=True) == "fork"
        and _has_polars_threads(os.getppid())
        and not (Path("/proc/self/task").exists() and _has_polars_threads(os.getpid()))
    )


_threads_are_lost = _child_will_lose_them = _imported_after_the_fork()


def _before_fork() -> None:
    global _child_will_lose_them
    _child_will_lose_them = _child_will_lose_them or _has_polars_threads(os.getpid())


def _in_child() -> None:
    global _threads_are_lost
    _threads_are_lost = _child_will_lose_them


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_if_forked() -> None:
    """Call this before work that needs Polars' threads. A fork from before Polars started them is fine."""
    if _threads_are_lost:
        raise PlboostError(
            "This process was forked from one that had used Polars, which would hang here. "
            'Start processes with multiprocessing.get_context("spawn"), or use threads.'
        )

"""Threads that share out a kernel's tasks, and never take the GIL.

A task is a kernel `(task, member, *arguments)`, where `member` numbers the thread, to choose its scratch space.
The caller posts a call on the team's board and works at it too. Members claim tasks from a counter, so any
subset of them can finish it: a member that is slow to wake delays nobody, and a caller that finds the team
taken works alone.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from plboost.runtime.arrays import Ints, aligned
from plboost.runtime.kernels import kernel, subkernel
from plboost.runtime.native import (
    CALL_WORDS,
    acquire,
    exchange,
    fetch_add,
    invoke,
    new_lock,
    peek,
    record_call,
    release,
)
from plboost.runtime.threads import thread_count

Task = Callable[..., None]

# Places on the board. Each counter has a cache line, and so has each member: whether it sleeps, and its lock.
_LINE = 8
_SIZE, _TAKEN, _CALL, _TASKS, _FAILED = range(5)
_UNCLAIMED, _UNFINISHED, _MEMBERS = _LINE, 2 * _LINE, 3 * _LINE
_PEEKS_BEFORE_SLEEP = 8000  # about as long as waking takes

_addresses: dict[tuple[Task, int], int] = {}


class Call(NamedTuple):
    """A task with its arguments. Kernels take its `address`, so that they compile once for any task."""

    address: int
    keeps_alive: object


def bind(task: Task, *arguments: object) -> Call:
    words = np.empty(CALL_WORDS, np.int64)
    address, entry = _record(words, arguments)
    if (key := (task, entry)) not in _addresses:  # an entry stands for the arguments' types
        _addresses[key] = _compile(task, arguments)
    words[1] = _addresses[key]
    return Call(address, (words, arguments))


def _compile(task: Any, arguments: tuple[object, ...]) -> int:
    task.compile(kinds := tuple(map(numba.typeof, (0, 0, *arguments))))
    compiled = task.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def share_out(task: Task, count: int, *arguments: object) -> None:
    """Run tasks 0 to `count` - 1."""
    if count == 1:
        task(0, 0, *arguments)
    else:
        run(bind(task, *arguments), count)


def run(call: Call, count: int) -> None:
    _share(board(count), call.address, count)


def board(tasks: int) -> Ints:
    """That of the process's team or, for one task at a time, one with no members."""
    return _team(thread_count() if tasks > 1 else 1)


@cache
def _team(size: int) -> Ints:
    places = aligned(np.int64, _MEMBERS + size * _LINE)
    places[:], places[_SIZE] = 0, size
    for member in range(size if size > 1 else 0):
        _join(places, member)  # compiled here, as a thread must not be compiling when the process ends
        if member:
            threading.Thread(target=_join, args=(places, member), name="plboost-team", daemon=True).start()
    return places


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)


@kernel
def _record(words: Ints, arguments: tuple[object, ...]) -> tuple[int, int]:
    record_call(words, arguments)
    return np.int64(words.ctypes.data), words[0]  # type: ignore[return-value]


@kernel
def _share(places: Ints, call: int, count: int) -> None:
    share(places, call, count)


@subkernel
def share(places: Ints, call: int, count: int | np.int64) -> None:
    """`run`, for kernels."""
    failed = False
    if count < 2 or places[_SIZE] < 2 or exchange(places, _TAKEN, 1):
        for task in range(count):
            failed |= invoke(call, task, 0)
    else:
        places[_CALL], places[_TASKS], places[_FAILED] = call, count, 0
        exchange(places, _UNFINISHED, count)
        exchange(places, _UNCLAIMED, count)
        _take_part(places, np.int64(0))
        failed = places[_FAILED] != 0
        exchange(places, _TAKEN, 0)
    if failed:  # only where bounds are checked
        raise IndexError("a task read or wrote out of bounds")


@kernel
def _join(places: Ints, member: int) -> None:
    """The first call makes a member's lock. The second never returns."""
    lock = _MEMBERS + member * _LINE + 1
    if places[lock]:
        _take_part(places, member)
    places[lock] = new_lock()
    acquire(places[lock], 1)


@subkernel
def _take_part(places: Ints, member: Any) -> None:
    """Work and wait: the caller, who is member 0, until its call is finished, and the others for ever."""
    asleep, peeks = _MEMBERS + member * _LINE, 0
    while member or peek(places, _UNFINISHED):
        left, peeks = fetch_add(places, _UNCLAIMED, -1) if peek(places, _UNCLAIMED) > 0 else 0, peeks + 1
        if left > 0:
            # Each wakes two more, so that the caller does not pay for them all.
            for other in range(2 * member + 1, min(2 * member + min(left, 3), places[_SIZE])):
                _wake(places, other)
            if invoke(places[_CALL], places[_TASKS] - left, member):
                places[_FAILED] = 1
            if fetch_add(places, _UNFINISHED, -1) == 1:
                _wake(places, np.int64(0))
            peeks = 0
        elif peeks >= _PEEKS_BEFORE_SLEEP:
            exchange(places, asleep, 1)
            has_news = peek(places, _UNCLAIMED) > 0 if member else peek(places, _UNFINISHED) == 0
            if not (has_news and exchange(places, asleep, 0)):  # whoever clears the mark releases the lock
                acquire(places[asleep + 1], 1)
            peeks = 0


@subkernel
def _wake(places: Ints, member: Any) -> None:
    asleep = _MEMBERS + member * _LINE
    if peek(places, asleep) and exchange(places, asleep, 0):
        release(places[asleep + 1])

"""A thread pool for Python functions that spend their time without the GIL. Kernels have `team` instead."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import polars as pl

_Result = TypeVar("_Result")


@cache
def thread_count() -> int:
    """As many as Polars has, but no more than the processors that this process may run on."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(pl.thread_pool_size(), processors or 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), thread_name_prefix="plboost")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def even_ranges(length: int, parts: int) -> list[tuple[int, int]]:
    """`parts` consecutive (start, stop) pairs that cover range(length)."""
    return list(pairwise(length * part // parts for part in range(parts + 1)))


def in_parallel(work: Callable[[int], _Result], parts: int, most_threads: int | None = None) -> list[_Result]:
    """`work(0) ... work(parts - 1)`, shared between the pool and the calling thread."""
    if (threads := min(parts, most_threads or parts, thread_count())) <= 1:
        return [work(part) for part in range(parts)]
    unclaimed, done = iter(range(parts)), {}

    def claim() -> None:
        try:
            for part in unclaimed:
                done[part] = work(part)
        finally:
            deque(unclaimed, 0)  # after a failure nobody begins another

    futures = [_pool().submit(claim) for _ in range(threads - 1)]
    try:
        claim()
    finally:
        # Take back what the pool has not begun, so that a busy pool never holds a caller up.
        wait(begun := [future for future in futures if not future.cancel()])
    for future in begun:
        future.result()
    return [done[part] for part in range(parts)]

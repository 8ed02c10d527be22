"""A thread pool, sized as Polars' is, for kernels that release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

import polars as pl

_Result = TypeVar("_Result")


@cache
def thread_count() -> int:
    return pl.thread_pool_size()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, thread_count() - 1), thread_name_prefix="plboost")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def even_ranges(length: int, parts: int) -> list[tuple[int, int]]:
    """`parts` consecutive (start, stop) pairs that cover range(length)."""
    return list(pairwise(length * part // parts for part in range(parts + 1)))


def in_parallel(work: Callable[[int], _Result], parts: int) -> list[_Result]:
    """`work(0) ... work(parts - 1)`, shared between the pool and the calling thread."""
    if parts == 1:
        return [work(0)]
    if thread_count() == 1:
        return [work(part) for part in range(parts)]
    futures = {part: _pool().submit(work, part) for part in range(1, parts)}
    try:
        done = {0: work(0)}
        # Take back what the pool has not begun, so that a busy pool never holds a caller up.
        for part in reversed(futures):
            if futures[part].cancel():
                done[part] = work(part)
        return [done[part] if part in done else futures[part].result() for part in range(parts)]
    except BaseException:
        wait([future for future in futures.values() if not future.cancel()])
        raise

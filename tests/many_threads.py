"""Running as if on a machine with any number of cores."""

from contextlib import contextmanager
from unittest.mock import patch

from plboost.runtime.threads import thread_count
from plboost.training.growth import growing_rows


@contextmanager
def threads(count):
    """Even the smallest table is then shared between them all."""
    with (
        patch("polars.thread_pool_size", return_value=count),
        patch("os.sched_getaffinity", return_value=range(count), create=True),
        patch.object(growing_rows, "_CELLS_FOR_A_THREAD", 1),
    ):
        thread_count.cache_clear()
        try:
            yield
        finally:
            thread_count.cache_clear()

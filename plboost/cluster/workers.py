"""Finding a cluster's workers, and running plain tasks on them."""

import logging
import pickle
import time
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any, TypeVar

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.runtime.version import __version__

_Result = TypeVar("_Result")

distributed = import_extra("distributed", "dask")
# Unlike pickle, it can carry a loss that was defined in a script or a notebook.
_cloudpickle = import_extra("cloudpickle", "dask")

WAIT_FOR_A_WORKER_SECONDS = 300.0
POLL_SECONDS = 0.05
_TASKS_PER_THREAD = 2

_log = logging.getLogger("plboost")


def pickled(value: object) -> bytes:
    return bytes(_cloudpickle.dumps(value, protocol=5))


def require_client(client: Any) -> None:
    if not isinstance(client, distributed.Client):
        raise PlboostError(
            f"`client` must be a dask.distributed.Client, not {type(client).__name__}. "
            "Make one with Client(cluster) or Client(address)."
        )
    if client.asynchronous or client.status != "running":
        raise PlboostError("`client` must be open and not asynchronous. Make one with Client(address).")


def free_workers(client: Any) -> dict[str, int]:
    """The thread count of each worker that takes tasks, by address. One that is paused for memory takes none."""
    return dict(sorted(client.sync(client.scheduler.ncores_running).items()))


def worker_threads(client: Any) -> dict[str, int]:
    """The free workers, once there is one."""
    deadline, warned = time.monotonic() + WAIT_FOR_A_WORKER_SECONDS, False
    while not (threads := free_workers(client)):
        are_paused = bool(client.nthreads())
        if time.monotonic() > deadline:
            waited = f"for {WAIT_FOR_A_WORKER_SECONDS:g} seconds"
            raise PlboostError(
                f"Every worker has been paused {waited}, for lack of memory. Restart them, or give each more."
                if are_paused
                else f"The cluster has had no worker {waited}. Start some."
            )
        if are_paused and not warned:
            warned = True
            _log.warning("Every worker is paused for lack of memory. Waiting for one to resume.")
        time.sleep(POLL_SECONDS)
    return threads


def versions() -> str:
    return f"plboost {__version__} and Polars {pl.__version__}"


def require_versions(of_driver: str) -> None:
    """Pickled queries and trees mean the same only to the same code."""
    if (own := versions()) != of_driver:
        raise PlboostError(f"A worker has {own}, but the driver has {of_driver}. Install the same on both.")


def cannot_import(error: ImportError) -> PlboostError:
    return PlboostError(
        f"The cluster cannot load {error.name or 'a package'}. Install it on the scheduler and every worker."
    )


class _Task:
    """A call that Dask cannot look into: it logs a failed task's arguments, and these hold credentials."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._versions, self._call = versions(), pickled(call)

    def __call__(self) -> object:
        try:
            require_versions(self._versions)
            return pickle.loads(self._call)()
        except PlboostError as error:
            return error  # for the driver to raise, without a traceback in the worker's log


def run_tasks(
    client: Any, calls: Sequence[Callable[[], _Result]]
) -> Generator[tuple[int, _Result], None, None]:
    """Yield the position and result of each call as it ends. Dask repeats those whose worker dies.

    Dask cannot stop a running task. So only a few are submitted ahead, and on leaving these are waited for.
    """
    waiting, running = enumerate(calls), dict[Any, int]()
    try:
        while True:
            room = _TASKS_PER_THREAD * sum(worker_threads(client).values()) - len(running)
            for position, call in islice(waiting, max(room, 0)):
                running[client.submit(_Task(call), pure=False)] = position
            if not running:
                return
            for future in _some_finished(client, list(running)):
                yield running.pop(future), _outcome(future)
    finally:
        while client.status == "running" and not all(f.done() for f in running) and free_workers(client):
            time.sleep(POLL_SECONDS)
        for future in running:
            future.release()


def _some_finished(client: Any, futures: list[Any]) -> list[Any]:
    try:
        with client.as_current():
            return list(distributed.wait(futures, timeout=1, return_when="FIRST_COMPLETED").done)
    except TimeoutError:
        return []


def _outcome(future: Any) -> Any:
    try:
        result = future.result()
    except distributed.KilledWorker:
        raise kept_dying() from None
    except ImportError as error:
        raise cannot_import(error) from None
    finally:
        future.release()
    if isinstance(result, PlboostError):
        raise result
    return result


def kept_dying() -> PlboostError:
    return PlboostError(
        "Workers died again and again on the same rows, most likely for lack of memory. "
        "Add workers, or give each more memory."
    )

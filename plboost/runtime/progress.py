"""Progress of long work: a bar on a terminal or in a notebook, and lines in the `plboost` log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: Stages and progress go here at the INFO level, which `--verbose` prints.
log = logging.getLogger("plboost")

_DELAY_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


def _is_watched() -> bool:
    if log.handlers and log.isEnabledFor(logging.INFO):  # its lines would break up a bar
        return False
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    label: str, *, total: int | None, unit: str, show: bool | None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that any thread can advance by. `show=None` shows a bar when work is long and watched."""
    with ExitStack() as stack:
        bar = None
        if _is_watched() if show is None else show:
            from tqdm import tqdm

            delay = 0 if show else _DELAY_SECONDS
            bar = stack.enter_context(
                tqdm(desc=label, total=total, unit=f" {unit}", delay=delay, leave=False)
            )
        lock, done = threading.Lock(), 0
        started = logged = time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, logged
            with lock:
                done += steps
                if bar is not None:
                    bar.update(steps)
                if (now := time.monotonic()) - logged >= _SECONDS_BETWEEN_LINES:
                    logged = now
                    log.info(f"{label}: {done:,}{f' of {total:,}' if total else ''} {unit} so far")

        log.info(label)
        yield advance
        log.info(f"{label}: {done:,} {unit} in {time.monotonic() - started:.1f} s")

"""A progress bar for long work: shown on a terminal or in a notebook, silent in a pipe."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 1.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    label: str, *, total: int | None, unit: str, show: bool | None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar. `show=None` shows it when work is long and watched."""
    if not (_is_watched() if show is None else show):
        yield lambda _steps: None
        return
    from tqdm import tqdm

    delay = 0 if show else _DELAY_SECONDS
    with tqdm(desc=label, total=total, unit=f" {unit}", delay=delay, leave=False) as bar:
        yield bar.update

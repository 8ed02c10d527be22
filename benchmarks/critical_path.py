"""A model of a fit's time on more cores than this machine has, from a trace of its tasks.

    python benchmarks/critical_path.py [--cores 16] [--only TEXT ...] [--profile]

The fit runs on one thread, cut into the tasks that it would have on that many cores. Each task is timed, and each
group of tasks is charged the time until its last one would end. A Polars query of a round is taken as a task for
each chunk or leaf, on one core fewer: on two cores a query's CPU time is often no more than its wall time, as if
its threads shared one. Of a task on the Python pool, only its kernels and sorts run beside others.
All else counts as serial: time under the GIL, and Polars' reading and surveying too.
The model ignores memory bandwidth, and caches that cores share.
"""

import argparse
import heapq
import json
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from unittest.mock import patch

import numpy as np
from cores import REPEATS, fitting, in_own_process, least_seconds
from numba.core.dispatcher import Dispatcher

from plboost.runtime import team, threads
from plboost.runtime.kernels import kernel
from plboost.runtime.native import invoke
from plboost.training.growth import grower
from plboost.training.leaves import group_by
from plboost.training.rows import row_frames

FITS = {
    "1M x 20, squared": partial(fitting, 1_000_000, 20),
    "1M x 20, Huber": partial(fitting, 1_000_000, 20, "huber"),
    "10M x 20, squared": partial(fitting, 10_000_000, 20),
}
# Seconds. A thread idle for SPIN sleeps, and then takes WAKE to start; each that starts wakes two more.
SPIN, WAKE = 50e-6, 30e-6
# What a second thread that has its own core does not shorten of a Polars query on a million rows, as measured.
SERIAL_IN_A_QUERY = {"expressions": 0.3e-3, "group-bys": 0.5e-3}


@kernel
def _run_task(call, task):
    invoke(call, task, 0)


class Trace:
    """Keeps a modelled clock, which runs with the real one except during tasks."""

    def __init__(self, cores):
        self.now, self._idle_since, self._seen = 0.0, [-1.0] * cores, perf_counter()
        self.spent, self._without_gil = Counter(), 0.0

    def catch_up(self):
        self._advance("serial", perf_counter() - self._seen)

    def _advance(self, name, seconds):
        self.now, self._seen = self.now + seconds, perf_counter()
        self.spent[name] += seconds

    def schedule(self, name, durations, *, asleep=False, unused=0):
        """Each task goes to the first thread that is free."""
        free = [(self.now, 0)]
        for member, since in list(enumerate(self._idle_since))[1 + unused :]:
            wakings = ((member + 1).bit_length() - 1) * (asleep or self.now - since > SPIN)
            heapq.heappush(free, (self.now + WAKE * wakings, member))
        end = self.now
        for seconds in durations:
            start, member = free[0]
            heapq.heapreplace(free, (start + seconds, member))
            self._idle_since[member], end = start + seconds, max(end, start + seconds)
        self._advance(name, end - self.now)

    def share(self, name, _board, call, count):
        durations = []
        for task in range(count):
            started = perf_counter()
            _run_task(call, task)
            durations.append(perf_counter() - started)
        self.schedule(name, durations)

    def kernels(self, *arguments):
        self.catch_up()
        self.share("other kernels", *arguments)

    def tree(self, grow, board, states, parts_for, *calls):
        """The kernel's own loop, as Python. Its time between tasks is Python's, and is left out."""
        self.catch_up()
        names = dict(
            zip(
                calls,
                ["routing", "routing", "histograms", "split scan", "frontier", "sum and scan"],
                strict=False,
            )
        )
        with patch.object(grower, "share", lambda *given: self.share(names[given[1]], *given)):
            grow.py_func(board, states.view(np.recarray), parts_for, *calls)
        self._seen = perf_counter()

    def releasing(self, function, *arguments, **options):
        started = perf_counter()
        result = function(*arguments, **options)
        self._without_gil += perf_counter() - started
        return result

    def pool(self, work, parts, _most_threads=None):
        self.catch_up()
        results, durations = [], []
        for part in range(parts):
            self._without_gil = 0.0
            results.append(work(part))
            durations.append(self._without_gil)
        self._advance("serial", perf_counter() - self._seen - sum(durations))
        self.schedule("binning", durations, asleep=True)
        return results

    def query(self, name, method, shares, rows, *arguments):
        self.catch_up()
        result = method(rows, *arguments)
        seconds, parts = perf_counter() - self._seen, np.asarray(shares(rows))
        self._advance("serial", serial := min(SERIAL_IN_A_QUERY[name], seconds))
        durations = (seconds - serial) * parts[parts > 0] / parts.sum()
        self.schedule(name, durations.tolist(), asleep=True, unused=1)
        return result


def traced(fit, cores):
    """Modelled seconds, by what they are spent on."""
    with ExitStack() as patches:

        def replace(owner, name, new):
            patches.enter_context(patch.object(owner, name, new))

        def as_query(owner, name, label, shares):
            method = getattr(owner, name)
            replace(owner, name, lambda *given: trace.query(label, method, shares, *given))

        patches.enter_context(patch("polars.thread_pool_size", return_value=cores))
        patches.enter_context(patch("os.sched_getaffinity", return_value=range(cores), create=True))
        threads.thread_count.cache_clear()
        fit(n_estimators=2)
        _run_task.compile("(int64, int64)")
        trace = Trace(cores)
        replace(np, "sort", partial(trace.releasing, np.sort))
        for module in [module for name, module in sys.modules.items() if name.startswith("plboost.")]:
            for name, value in list(vars(module).items()):
                if value is threads.in_parallel and module is not threads:
                    replace(module, name, trace.pool)
                elif isinstance(value, Dispatcher) and module.__name__.startswith("plboost.data."):
                    replace(module, name, partial(trace.releasing, value))
        replace(team, "_share", trace.kernels)
        replace(grower, "_grow", partial(trace.tree, grower._grow))
        as_query(group_by.RowsByLeaf, "_for_each_leaf", "group-bys", lambda rows: rows.sizes)
        as_query(row_frames.RowFrames, "_evaluated", "expressions", lambda rows: np.diff(rows._chunks)[:, 0])
        fit()
        trace.catch_up()
    return trace.spent


def measured(name, cores):
    """Seconds on one core, on two, and modelled on two and on `cores`; and what those last are spent on."""
    two = in_own_process(__file__, 2, "--time", name)
    one, *traces = in_own_process(__file__, 1, "--trace", name, "--cores", str(cores))
    return [one, two, *(sum(trace.values()) for trace in traces)], traces[-1]


def table(names, cores, repeats=REPEATS, *, profile=False):
    """The lines of a Markdown table. The two real cores test the model."""
    yield f"| Fit | 1 core | 2 cores | 2 cores, modelled | {cores} cores, modelled |\n|---|---|---|---|---|"
    for name in names:
        times, spent = zip(*(measured(name, cores) for _ in range(repeats)), strict=True)
        one, *others = np.median(times, axis=0)
        shares = ", ".join(f"{part} {seconds:.2g}" for part, seconds in spent[-1].items())
        gains = "".join(f" {seconds:.3g} s, {one / seconds:.2f}x |" for seconds in others)
        yield f"| {name} | {one:.3g} s |{gains}" + f" {shares} |" * profile


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name holds one of these")
    parser.add_argument("--profile", action="store_true", help="show what the modelled seconds are spent on")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--time", help=argparse.SUPPRESS)
    parser.add_argument("--trace", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.time:
        print(least_seconds(FITS[args.time]()))
    elif args.trace:
        fit = FITS[args.trace]()
        print(json.dumps([least_seconds(fit), traced(fit, 2), traced(fit, args.cores)]))
    else:
        chosen = [name for name in FITS if any(map(name.count, args.only))]
        for line in table(chosen, args.cores, args.repeats, profile=args.profile):
            print(line, flush=True)

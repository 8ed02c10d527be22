"""A scoring job in a process of its own, which meets a fault."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path
from unittest.mock import patch

from lakehouse import Target
from numba.core.registry import cpu_target

import plboost as pb
from plboost.io.publish import delta, folder_swap, iceberg, parquet_file
from plboost.jobs import job

# Starting these takes longer than a job does, so it is done once, in a process that each job is forked from.
_IMPORTS = [
    "faulty_job",
    "deltalake",
    "pyiceberg.catalog.sql",
    "pyiceberg.io.pyarrow",
    "filelock",
    "pandas",
    "rich.console",
]
cpu_target.target_context.refresh()


def run_job(target, source, fault, **settings):
    """The process's exit code, and the error that it caught. The model is `model.json` beside the source."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTS)
    errors = context.SimpleQueue()
    process = context.Process(target=_job, args=(target, source, fault, settings, errors))
    with patch.dict(
        os.environ, PYTHONPATH=os.pathsep.join(sys.path)
    ):  # Python 3.11 preloads without our path.
        process.start()
    process.join(300)
    return process.exitcode, "" if errors.empty() else errors.get()


def _job(target: Target, source: Path, fault, settings, errors):
    model = pb.load(source.parent / "model.json")
    _arrange(fault)
    try:
        model.score(source, target.address, **target.settings | settings)
    except (pb.PlboostError, KeyboardInterrupt) as error:
        errors.put(repr(error))


def _around(owner, name, *, before=lambda: None, after=lambda: None, call=1):
    original, seen = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        seen.append(None)
        is_due = len(seen) == call
        if is_due:
            before()
        result = original(*args, **kwargs)
        if is_due:
            after()
        return result

    setattr(owner, name, wrapper)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)


def _arrange(fault):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    event, _, moment = fault.partition(" ")
    action = _die if event == "killed" else _interrupt
    if fault == "disk full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
    elif moment == "while scoring":
        _around(job.Tally, "add", after=action, call=3)
    else:
        commits = [
            (parquet_file, "put_in_place"),
            (folder_swap, "put_in_place"),
            (delta.DeltaDestination, "_send"),
            (iceberg.ResolvingCatalog, "commit_table"),
        ]
        for owner, name in commits:
            _around(owner, name, **{moment.removesuffix(" the commit"): action})

"""A scoring job in a process of its own, which meets a fault."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest.mock import patch

from lakehouse import Target

import plboost as pb
from plboost.io.publish import delta, folder_swap, iceberg, parquet_file
from plboost.jobs import job

# Starting these takes longer than a job does, so it is done once, in a process that each job is forked from.
_IMPORTS = [
    "faulty_job",
    "numba",
    "deltalake",
    "pyiceberg.catalog.sql",
    "pyiceberg.io.pyarrow",
    "filelock",
    "pandas",
    "rich.console",
]


def run_jobs(target, source, faults, **settings):
    """Run a job once for each fault, in one process, and yield the error that it caught or its exit code.

    The model is `model.json` beside the source.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTS)
    ours, theirs = context.Pipe()
    process = context.Process(target=_jobs, args=(target, source, settings, theirs), daemon=True)
    with patch.dict(
        os.environ, PYTHONPATH=os.pathsep.join(sys.path)
    ):  # Python 3.11 preloads without our path.
        process.start()
    theirs.close()
    try:
        for fault in faults:
            ours.send(fault)
            assert ours.poll(300)
            try:
                yield ours.recv()
            except EOFError:
                process.join()
                yield process.exitcode
    finally:
        process.kill()
        process.join()


def run_job(target, source, fault, **settings):
    (outcome,) = run_jobs(target, source, [fault], **settings)
    return outcome


def _jobs(target: Target, source: Path, settings, parent):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = pb.load(source.parent / "model.json")
    while fault := parent.recv():
        outcome = "No error"
        with ExitStack() as undo:
            _arrange(fault, undo)
            try:
                model.score(source, target.address, **target.settings | settings)
            except (pb.PlboostError, KeyboardInterrupt) as error:
                outcome = repr(error)
        parent.send(outcome)


def _around(owner, name, *, before=lambda: None, after=lambda: None, call=1):
    original, calls = getattr(owner, name), count(1)

    def wrapper(*args, **kwargs):
        is_due = next(calls) == call
        if is_due:
            before()
        result = original(*args, **kwargs)
        if is_due:
            after()
        return result

    return patch.object(owner, name, wrapper)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)


def _arrange(fault, undo):
    event, _, moment = fault.partition(" ")
    action = _die if event == "killed" else _interrupt
    if fault == "disk full":
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
        undo.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
    elif moment == "while scoring":
        undo.enter_context(_around(job.Tally, "add", after=action, call=3))
    else:
        commits = [
            (parquet_file, "put_in_place"),
            (folder_swap, "put_in_place"),
            (delta.DeltaDestination, "_send"),
            (iceberg.ResolvingCatalog, "commit_table"),
        ]
        for owner, name in commits:
            undo.enter_context(_around(owner, name, **{moment.removesuffix(" the commit"): action}))

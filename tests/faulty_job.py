"""A scoring job that meets a fault: `python faulty_job.py KIND FOLDER MODE FAULT`, with FOLDER/../in as input."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from lakehouse import Target

import plboost as pb
from plboost.io.publish import delta, iceberg, parquet_file, parquet_folder, table_runs
from plboost.jobs.report import Tally


def after(owner, name, action, *, calls=1):
    original, seen = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        result = original(*args, **kwargs)
        seen.append(None)
        if len(seen) == calls:
            action()
        return result

    setattr(owner, name, wrapper)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)


def arrange(fault):
    if fault == "killed while scoring":
        after(Tally, "add", die, calls=6)
    elif fault == "killed before the commit":
        parquet_file.put_in_place = parquet_folder.put_in_place = die
        after(table_runs.Run, "prepare_commit", die)
    elif fault == "killed after the commit":
        after(parquet_file, "put_in_place", die)
        after(parquet_folder, "put_in_place", die)
        after(delta.DeltaDestination, "_commit", die)
        after(iceberg.IcebergDestination, "_commit", die)
    elif fault == "interrupted":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        after(Tally, "add", interrupt, calls=3)
    elif fault == "disk full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))


if __name__ == "__main__":
    kind, folder, mode, fault = sys.argv[1:]
    target = Target(kind, Path(folder))
    model = pb.load(target.folder.parent / "model.json")
    arrange(fault)
    try:
        model.score(target.folder.parent / "in", target.address, mode=mode, **target.settings)
    except (pb.PlboostError, KeyboardInterrupt) as error:
        sys.exit(repr(error))

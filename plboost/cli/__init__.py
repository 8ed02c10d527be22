"""The `plboost` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NoReturn

from plboost import __version__
from plboost.cli import calibrate, compile, describe, drift, evaluate, export, fit, import_, report, score
from plboost.errors import PlboostError
from plboost.jobs.report import CheckError
from plboost.runtime.progress import log
from plboost.runtime.termination import Terminated, cleaning_up_on_sigterm

_COMMANDS = (fit, score, evaluate, drift, calibrate, describe, report, import_, export, compile)
_REFUSED, _WRONG_FLAG, _CHECK_FAILED = 1, 2, 3
_INTERRUPTED, _PIPE_CLOSED, _TERMINATED = 130, 141, 143  # as shells report those signals


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_WRONG_FLAG, f"plboost: error: {message}. See `{self.prog} --help`.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="plboost", description="Gradient-boosted trees native to Polars.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"plboost {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].rstrip("_")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", help="log stages and progress to standard error"
        )
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the locale
    try:
        with cleaning_up_on_sigterm(), _logging_to_stderr() if args.verbose else nullcontext():
            log.info("plboost %s: %s", __version__, args.command)
            args.run(args)
            sys.stdout.flush()
            log.info("Done")
    except PlboostError as error:
        print(f"plboost: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return _CHECK_FAILED if isinstance(error, CheckError) else _REFUSED
    except Terminated:
        print("plboost: terminated", file=sys.stderr)
        return _TERMINATED
    except KeyboardInterrupt:
        print("plboost: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return _PIPE_CLOSED
    return 0


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(logging.Formatter("%(asctime)s plboost: %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)

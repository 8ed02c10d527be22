"""Score data with a model, check the result, and publish it whole or not at all."""

import argparse
from typing import Any, get_args

import polars as pl
import polars.selectors as cs

from plboost.cli.scheduler import add_scheduler_flag, client_from
from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.errors import PlboostError
from plboost.io.publish import Mode, OutputFormat
from plboost.io.storage.failures import attempting
from plboost.jobs.checks import LIMITS, Checks
from plboost.jobs.report import CheckError
from plboost.losses.outputs import PREDICTION, Output
from plboost.model import load

_PASSED_ON = ["partition_by", "mode", "replace_where", "key", "job_id", "format", "name", "explain"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument("--json", action="store_true", help="print the job's report as JSON")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, help="(default: on a terminal)")
    add_scheduler_flag(parser)
    _add_destination_flags(parser)
    _add_column_flags(parser)
    _add_check_flags(parser)
    add_source_flags(parser)


def _list_of(metavar: str, least: str = "+") -> dict[str, Any]:
    return {"nargs": least, "action": "extend", "metavar": metavar}


def _add_destination_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("publishing").add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a .parquet file, a folder, a Delta table, or iceberg://CATALOG/NAMESPACE.TABLE",
    )
    add("--mode", choices=get_args(Mode), default="error", help="what to do if OUT exists (default: error)")
    add("--replace-where", metavar="SQL", help="with overwrite: replace only the rows that meet this")
    add("--key", **_list_of("COLUMN"), help="with merge: the columns that identify a row")
    add("--job-id", metavar="ID", help="with append: land once, however often this job runs")
    add("--partition-by", **_list_of("COLUMN", "*"), help="write a folder for each value of these columns")
    add("--format", choices=get_args(OutputFormat), help="(default: that of the table at OUT, or parquet)")


def _add_column_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("columns written").add_argument
    add("--keep", **_list_of("COLUMN", "*"), help="the input columns to write (default: all)")
    add("--keep-sql", **_list_of("SQL"), default=[], help='computed ones too, such as "km * 1000 AS metres"')
    add("--name", default=PREDICTION, help="of the output column (default: %(default)s)")
    add(
        "--output-type",
        choices=get_args(Output),
        default="prediction",
        help="the prediction (default), the raw value before the link, or the likeliest class",
    )
    add("--explain", action="store_true", help="add each feature's contribution")
    add(
        "--fingerprint-column",
        nargs="?",
        const=True,
        default=False,
        metavar="NAME",
        help="add the model's fingerprint (default name: fingerprint)",
    )


def _add_check_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "checks", "A failed check publishes nothing, and exits with 3."
    ).add_argument
    add("--min-rows", type=int, default=0, metavar="N", help="the fewest rows to score")
    for option, (figure, _) in LIMITS.items():
        meaning = f"the greatest {figure.replace('_', ' ')} of any column, or of one; repeatable"
        add(f"--{option.replace('_', '-')}", action="append", metavar="[COLUMN=]LIMIT", help=meaning)
    add("--ignore", **_list_of("COLUMN"), default=[], help="columns that nothing checks")
    add("--no-checks", action="store_true", help="publish a feed that looks broken; limits given still hold")


def _checks_from(args: argparse.Namespace) -> Checks:
    limits: dict[str, Any] = {option: {} for option in LIMITS}
    for option, bounds in limits.items():
        for text in getattr(args, option) or ():
            name, is_named, bound = text.rpartition("=")
            try:
                bounds[name if is_named else None] = float(bound)
            except ValueError:
                flag = option.replace("_", "-")
                raise PlboostError(f"--{flag} takes a number, or COLUMN=NUMBER, not {text!r}.") from None
    return Checks(min_rows=args.min_rows, broken_feed=not args.no_checks, ignore=args.ignore, **limits)


def _keep_from(args: argparse.Namespace) -> list[str | pl.Expr]:
    keep: list[str | pl.Expr] = [cs.all()] if args.keep is None else args.keep
    for sql in args.keep_sql:
        with attempting(f"read --keep-sql {sql!r}"):
            keep.append(pl.sql_expr(sql))
    return keep


def run(args: argparse.Namespace) -> None:
    options, checks, keep = storage_options_from(args), _checks_from(args), _keep_from(args)
    model = load(args.model, storage_options=options)
    try:
        with client_from(args) as client:
            report = model.score(
                source_from(args, args.data),
                args.output,
                **{name: getattr(args, name) for name in _PASSED_ON},
                keep=keep,
                checks=checks,
                output=args.output_type,
                fingerprint_column=args.fingerprint_column,
                storage_options=options,
                progress=args.progress,
                client=client,
            )
    except CheckError as error:
        print(error.report.to_json() if args.json else error.report)
        raise
    print(report.to_json() if args.json else report)

"""Score data with a model, and publish the result whole or not at all."""

import argparse
from typing import get_args

from plboost.cli.scheduler import add_scheduler_flag, client_from
from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.io.publish import Mode, OutputFormat
from plboost.losses.outputs import PREDICTION
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a .parquet file, a folder, a Delta table, or iceberg://CATALOG/NAMESPACE.TABLE",
    )
    parser.add_argument(
        "--mode", choices=get_args(Mode), default="error", help="what to do if OUT exists (default: error)"
    )
    parser.add_argument(
        "--format",
        choices=get_args(OutputFormat),
        help="of OUT (default: that of the table there, or parquet)",
    )
    for flag, meaning in [
        ("--keep", "the input columns to write (default: all)"),
        ("--partition-by", "write a folder for each value of these columns"),
    ]:
        parser.add_argument(flag, nargs="*", action="extend", metavar="COLUMN", help=meaning)
    parser.add_argument("--name", default=PREDICTION, help="of the output column (default: %(default)s)")
    parser.add_argument("--explain", action="store_true", help="add each feature's contribution")
    parser.add_argument("--json", action="store_true", help="print the job's report as JSON")
    add_scheduler_flag(parser)
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    options = storage_options_from(args)
    model = load(args.model, storage_options=options)
    with client_from(args) as client:
        report = model.score(
            source_from(args, args.data),
            args.output,
            keep=args.keep,
            partition_by=args.partition_by,
            mode=args.mode,
            format=args.format,
            name=args.name,
            explain=args.explain,
            storage_options=options,
            client=client,
        )
    print(report.to_json() if args.json else report)

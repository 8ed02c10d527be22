"""Measure a model on data that holds the target."""

import argparse

from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.cli.tables import print_table
from plboost.errors import PlboostError
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument(
        "--by", nargs="+", action="extend", metavar="COLUMN", help="give metrics for each group"
    )
    parser.add_argument(
        "--metrics", nargs="+", action="extend", metavar="NAME", help="give these in place of the usual ones"
    )
    parser.add_argument(
        "--thresholds",
        nargs="*",
        type=float,
        metavar="PROBABILITY",
        help="for classes, give a table by threshold in place of metrics",
    )
    parser.add_argument(
        "--label", metavar="CLASS", help="the class that --thresholds flags; by default the last"
    )
    parser.add_argument("--unweighted", action="store_true", help="ignore the model's weight column")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.thresholds is None and args.label is not None:
        raise PlboostError("--label chooses the class of --thresholds. Give both.")
    if args.thresholds is not None and (args.by or args.metrics):
        raise PlboostError("--thresholds gives one table for all rows. Leave out --by and --metrics.")
    model = load(args.model, storage_options=storage_options_from(args))
    data, weighted = source_from(args, args.data), not args.unweighted
    if args.thresholds is None:
        table = model.evaluate(data, by=args.by, metrics=args.metrics, weighted=weighted)
    else:
        table = model.thresholds(data, args.thresholds or None, label=args.label, weighted=weighted)
    print_table(table, args.json, labels=table.columns.index("rows"))

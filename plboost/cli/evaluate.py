"""Measure a model on data that holds the target."""

import argparse

from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.cli.tables import print_table
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument(
        "--by", nargs="+", action="extend", metavar="COLUMN", help="give metrics for each group"
    )
    parser.add_argument("--unweighted", action="store_true", help="ignore the model's weight column")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    model = load(args.model, storage_options=storage_options_from(args))
    metrics = model.evaluate(source_from(args, args.data), by=args.by, weighted=not args.unweighted)
    print_table(metrics, args.json, labels=metrics.columns.index("rows"))

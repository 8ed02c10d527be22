"""Compare data with what a model was trained on."""

import argparse

from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.cli.tables import print_table
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument("--by", nargs="+", action="extend", metavar="COLUMN", help="compare each group")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    model = load(args.model, storage_options=storage_options_from(args))
    print_table(model.drift(source_from(args, args.data), by=args.by), args.json, len(args.by or ()))

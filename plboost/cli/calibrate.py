"""Adjust a quantile model to its nominal coverage, on rows that it was not trained on."""

import argparse

from plboost.cli.model_output import add_model_output, check_model_output
from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("data", nargs="+", help="the holdout rows")
    add_model_output(parser)
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    storage, data = storage_options_from(args), source_from(args, args.data)
    check_model_output(args.output, data.pinned.places())
    model = load(args.model, storage_options=storage).calibrate(data)
    model.save(args.output, storage_options=storage)

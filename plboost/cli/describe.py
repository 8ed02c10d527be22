"""Summarise a model."""

import argparse

from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")


def run(args: argparse.Namespace) -> None:
    model = load(args.model)
    print(model)
    print(f"  {'fingerprint':<11} {model.fingerprint}\n\ncolumns that scoring reads")
    dtypes = model.booster.dtypes
    width = max(map(len, dtypes))
    for name, dtype in dtypes.items():
        print(f"  {name:<{width}}  {dtype}")

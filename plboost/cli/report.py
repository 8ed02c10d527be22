"""Write one HTML page about a model: metrics, charts and, if asked, the worst rows."""

import argparse

from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.errors import PlboostError
from plboost.io.storage.locations import canonical, locate
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument(
        "data", nargs="+", help="rows that hold the target, best ones that it was not trained on"
    )
    parser.add_argument("-o", "--output", required=True, metavar="PAGE", help="the HTML file to write")
    parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="list the worst rows, with these columns; without it the page holds no row",
    )
    parser.add_argument("--other", metavar="COLUMN", help="other predictions, to compare with by double lift")
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    if canonical(locate(args.output)) == canonical(locate(args.model)):
        raise PlboostError(f"-o {args.output} is the model itself. Give the page a file of its own.")
    options = storage_options_from(args)
    model = load(args.model, storage_options=options)
    model.report(
        source_from(args, args.data), args.output, keep=args.keep, other=args.other, storage_options=options
    )
    print(f"Wrote {args.output}")

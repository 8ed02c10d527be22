"""Turn a LightGBM or XGBoost model file into a plboost one."""

import argparse
from functools import partial

from plboost.cli.model_output import add_model_output, check_model_output
from plboost.cli.source_flags import add_storage_flag, storage_options_from
from plboost.errors import PlboostError
from plboost.importing import from_lightgbm, from_xgboost
from plboost.io.storage.files import read_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="LightGBM's text file, or XGBoost's JSON or UBJSON file")
    add_model_output(parser)
    parser.add_argument("--features", nargs="+", metavar="COLUMN", help="a name for each feature, in order")
    parser.add_argument(
        "--categories",
        nargs="+",
        action="append",
        default=[],
        metavar=("COLUMN", "LABEL"),
        help="a feature, and the labels that its codes 0, 1, ... stand for; repeat for each",
    )
    parser.add_argument("--classes", nargs="+", metavar="LABEL", help="the label of each class, in order")
    parser.add_argument("--target", default="target", metavar="COLUMN", help="what to evaluate against")
    parser.add_argument("--offset", metavar="COLUMN", help="what held init_score or base_margin")
    parser.add_argument("--exposure", metavar="COLUMN", help="the column whose logarithm that was")
    parser.add_argument("--group", metavar="COLUMN", help="what names a ranking model's queries")
    parser.add_argument("--missing", type=float, metavar="NUMBER", help="what XGBoost took as missing")
    add_storage_flag(parser)


def run(args: argparse.Namespace) -> None:
    storage = storage_options_from(args)
    check_model_output(args.output, [args.file], "the imported file")
    is_xgboost = read_bytes(args.file, storage).lstrip().startswith(b"{")
    if args.missing is not None and not is_xgboost:
        raise PlboostError("--missing is for XGBoost. A LightGBM file says itself what is missing.")
    model = (partial(from_xgboost, missing=args.missing) if is_xgboost else from_lightgbm)(
        args.file,
        categories={name: labels for name, *labels in args.categories},
        storage_options=storage,
        **{
            name: getattr(args, name)
            for name in ("features", "classes", "target", "offset", "exposure", "group")
        },
    )
    model.save(args.output, storage_options=storage)

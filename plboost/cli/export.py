"""Write a model as ONNX, or as one SQL expression."""

import argparse
import sys
from typing import get_args

from plboost.cli.model_output import check_model_output
from plboost.cli.source_flags import add_storage_flag, storage_options_from
from plboost.convert.sql import DIALECTS
from plboost.errors import PlboostError
from plboost.io.storage.files import write_bytes
from plboost.losses.outputs import Output
from plboost.model import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("--to", required=True, choices=["onnx", *DIALECTS], help="the format or SQL dialect")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to write (default: standard output)")
    parser.add_argument(
        "--output-type",
        choices=get_args(Output),
        default="prediction",
        help="what the export gives for each row",
    )
    add_storage_flag(parser)


def run(args: argparse.Namespace) -> None:
    if args.output is not None:
        check_model_output(args.output, [args.model], "the model")
    elif args.to == "onnx" and sys.stdout.isatty():
        raise PlboostError("ONNX is not text. Name a file with -o.")
    storage = storage_options_from(args)
    model = load(args.model, storage_options=storage)
    if args.to == "onnx":
        from plboost.convert.onnx_model import to_onnx

        content = to_onnx(model.booster, args.output_type, model.fingerprint)
    else:
        content = f"{model.to_sql(args.to, output=args.output_type)}\n".encode()
    if args.output is None:
        sys.stdout.buffer.write(content)  # as bytes, since a category must not change with the locale
    else:
        write_bytes(args.output, content, storage)

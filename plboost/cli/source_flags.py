"""The flags that say how to read data, shared by every command that reads it."""

import argparse
from typing import get_args

from plboost.errors import PlboostError
from plboost.io.sources import Source, scan
from plboost.io.sources.opening import InputFormat


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("reading data")
    data.add_argument("--where", metavar="SQL", help="use only the rows that meet this condition")
    data.add_argument(
        "--input-format", choices=get_args(InputFormat), help="what the data is, where its name does not say"
    )
    data.add_argument(
        "--table-version",
        metavar="VERSION",
        help="a Delta version, an Iceberg snapshot id, tag or branch, or an ISO 8601 time (default: newest)",
    )
    add_storage_flag(data)
    csv = parser.add_argument_group("reading CSV")
    csv.add_argument("--separator", metavar="CHAR", help=r"between fields; \t for a tab (default: as found)")
    csv.add_argument(
        "--decimal-comma",
        action=argparse.BooleanOptionalAction,
        help="whether 1,500 is one and a half (default: as found)",
    )
    csv.add_argument("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    for flag, metavar, meaning in [
        (
            "--null-values",
            "TEXT",
            "spellings of a missing value, besides an empty field, and NA and the like among numbers",
        ),
        ("--text-columns", "COLUMN", "categories that look like numbers or dates"),
    ]:
        csv.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)
    csv.add_argument("--date-format", metavar="LAYOUT", help="such as %%d/%%m/%%Y (default: as found)")


def add_storage_flag(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--storage-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an object store setting, repeatable; keep secrets in the store's environment variables",
    )


def storage_options_from(args: argparse.Namespace) -> dict[str, str] | None:
    if not all("=" in option for option in args.storage_option):
        # The option itself is not shown, since it may be a secret that lost its key.
        raise PlboostError("Write each --storage-option as KEY=VALUE.")
    return dict(option.split("=", 1) for option in args.storage_option) or None


def source_from(args: argparse.Namespace, path: str | list[str]) -> Source:
    return scan(
        path,
        where=args.where,
        format=args.input_format,
        version=args.table_version,
        separator="\t" if args.separator == r"\t" else args.separator,
        decimal_comma=args.decimal_comma,
        skip_rows=args.skip_rows,
        null_values=args.null_values,
        date_format=args.date_format,
        text_columns=args.text_columns,
        storage_options=storage_options_from(args),
    )

"""The flag that says where a command writes its model."""

import argparse
import os
from collections.abc import Iterable

from plboost.errors import PlboostError
from plboost.io.storage.locations import canonical, is_remote, locate


def add_model_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")


def check_model_output(output: str, inputs: Iterable[str], what: str = "the data") -> None:
    """Refuse, before the long work, a place where the model cannot go or would replace one of the `inputs`."""
    place = canonical(locate(output))
    if any(place == canonical(locate(path)) for path in inputs):
        raise PlboostError(f"-o {output} is {what} itself. Give the output a file of its own.")
    if not is_remote(place) and os.path.isdir(place):
        raise PlboostError(f"-o {output} is a folder. Give a file name, such as model.json.")

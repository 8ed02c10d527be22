"""Fit a model and save it."""

import argparse
import inspect
import re
from typing import Any, get_args

from plboost.cli.model_output import add_model_output, check_model_output
from plboost.cli.scheduler import add_scheduler_flag, client_from
from plboost.cli.source_flags import add_source_flags, source_from, storage_options_from
from plboost.errors import PlboostError
from plboost.fitting import fit
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.losses.catalogue import LOSSES, resolve_loss
from plboost.model import load

_LOSS_PARAMETERS = ("alpha", "delta", "leaf", "power")
_COLUMNS = ("weight", "offset", "exposure", "group", "time")
_SWITCHES = ("derived", "members", "trend", "balance", "calibration", "progress")
_NUMBERS = {
    name: int if parameter.annotation is int or int in get_args(parameter.annotation) else float
    for name, parameter in inspect.signature(fit).parameters.items()
    if name != "init" and {int, float} & {parameter.annotation, *get_args(parameter.annotation)}
}
_OTHERS: dict[str, dict[str, Any]] = {
    "features": {"nargs": "+", "action": "extend", "metavar": "COLUMN", "help": "(default: all the others)"},
    "monotone": {
        "nargs": "+",
        "action": "extend",
        "metavar": "COLUMN=1|-1",
        "help": "predictions only rise, or only fall",
    },
    "interactions": {
        "nargs": "+",
        "action": "append",
        "metavar": "COLUMN",
        "help": "features that may share a path; repeatable",
    },
    "init": {"metavar": "MODEL|NUMBER"},
    "validation": {"metavar": "DATA|FRACTION"},
    "metric": {"metavar": "NAME", "help": "what picks the best round in place of the loss, such as auc"},
    "checkpoint": {"metavar": "PATH"},
    "histograms": {"choices": ("numba", "polars")},
}
_FLAGS: dict[str, dict[str, Any]] = (
    {name: {"metavar": "COLUMN"} for name in _COLUMNS}
    | {name: {"type": kind, "metavar": "N" if kind is int else "X"} for name, kind in _NUMBERS.items()}
    | {name: {"action": argparse.BooleanOptionalAction} for name in _SWITCHES}
    | _OTHERS
)
# The others are explained as in `fit`, which for these tells of values that only Python can give.
_MEANINGS: dict[str, Any] = {
    "n_estimators": "How many trees; with --validation, the most.",
    "derived": "Whether to look for derived features, such as a date's weekday. By default it does.",
    "members": "Whether it may average unlike models. By default it may.",
    "trend": "Whether it may fit a trend over --time. By default it may.",
    "calibration": "Whether its own holdout moves quantiles to their true levels. By default it does.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", help="Parquet, Arrow or CSV files, a folder, a glob, or a table")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the column to predict")
    add_model_output(parser)

    loss = parser.add_argument_group("loss")
    loss.add_argument("--loss", metavar="NAME", help=f"{', '.join(LOSSES)} (default: by the target's type)")
    loss.add_argument(
        "--alpha", type=float, nargs="+", help="the quantile or quantiles; for huber, that of delta"
    )
    loss.add_argument("--delta", type=float, help="for huber: a fixed delta")
    loss.add_argument("--leaf", choices=("friedman", "mean_gradient"), help="for huber: the leaf rule")
    loss.add_argument("--power", type=float, help="for tweedie: from 1 to 2")

    options = parser.add_argument_group(
        "options", "What is not given is chosen from the data; `describe` shows it."
    )
    meanings = dict(re.findall(r"^ +(\w+): (.+)$", fit.__doc__ or "", re.MULTILINE)) | _MEANINGS
    for name in filter(_FLAGS.__contains__, inspect.signature(fit).parameters):
        meaning = meanings.get(name, "").replace("λ", "lambda").replace(" or an expression", "")
        options.add_argument(f"--{name.replace('_', '-')}", **{"help": meaning} | _FLAGS[name])
    add_scheduler_flag(parser)
    add_source_flags(parser)


def run(args: argparse.Namespace) -> None:
    storage = storage_options_from(args)
    options = {name: value for name in _FLAGS if (value := getattr(args, name)) is not None}
    if args.init is not None:
        options["init"] = _number_or(args.init, lambda path: load(path, storage_options=storage))
    if args.validation is not None:
        # A version picks a state of the training table, and means nothing to another.
        unversioned = argparse.Namespace(**vars(args) | {"table_version": None})
        options["validation"] = _number_or(args.validation, lambda path: source_from(unversioned, path))
    if args.monotone is not None:
        options["monotone"] = dict(map(_direction, args.monotone))
    loss, data = _loss(args), source_from(args, args.data)
    for table in data, options.get("validation"):
        if isinstance(table, Source):
            check_model_output(args.output, table.pinned.places())
    with client_from(args) as client:
        model = fit(data, args.target, loss=loss, storage_options=storage, client=client, **options)
    model.save(args.output, storage_options=storage)
    print(model)


def _number_or(text: str, open_path: Any) -> Any:
    try:
        return float(text)
    except ValueError:
        return open_path(text)


def _direction(text: str) -> tuple[str, int]:
    name, _, sign = text.rpartition("=")
    if not name or sign not in ("1", "+1", "-1", "0"):
        raise PlboostError(f"Write --monotone as COLUMN=1 or COLUMN=-1, not {text!r}.")
    return name, int(sign)


def _loss(args: argparse.Namespace) -> Loss | None:
    given = {name: value for name in _LOSS_PARAMETERS if (value := getattr(args, name)) is not None}
    if args.alpha is not None and len(args.alpha) == 1:
        given["alpha"] = args.alpha[0]
    for name in given:
        takers = [loss for loss, kind in LOSSES.items() if name in inspect.signature(kind).parameters]
        if args.loss not in takers:
            raise PlboostError(f"--{name} needs --loss {' or '.join(takers)}.")
    if args.loss == "quantile" and args.alpha is None:
        raise PlboostError("--loss quantile needs its level, as in --alpha 0.9.")
    if args.loss is None:
        return None
    return LOSSES[args.loss](**given) if given else resolve_loss(args.loss)

"""Summarise a model."""

import argparse
import json
from typing import Any

from plboost.cli.source_flags import add_storage_flag, storage_options_from
from plboost.model import Model, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    add_storage_flag(parser)


def run(args: argparse.Namespace) -> None:
    model = load(args.model, storage_options=storage_options_from(args))
    if args.json:
        print(json.dumps(_as_json(model)))
        return
    print(model)
    print(f"  {'fingerprint':<11} {model.fingerprint}\n\ncolumns that scoring reads")
    dtypes = model.booster.dtypes
    width = max(map(len, dtypes))
    for name, dtype in dtypes.items():
        print(f"  {name:<{width}}  {dtype}")


def _as_json(model: Model) -> dict[str, Any]:
    booster, record = model.booster, model.record
    return {
        "fingerprint": model.fingerprint,
        **{name: getattr(record, name) for name in ("target", "weight", "group", "time", "loss", "rows")},
        **{name: getattr(booster, name) for name in ("offset", "exposure", "n_trees")},
        **{name: getattr(model, name) for name in ("classes", "features", "options")},
        "columns": {name: str(dtype) for name, dtype in booster.dtypes.items()},
        "importance": model.importance().rows_by_key("feature", named=True, unique=True),
        "has_profile": record.profile is not None,
    }

"""Gradient-boosted trees native to Polars."""

from plboost.errors import PlboostError
from plboost.evaluation.cross_validation import CrossValidation, cross_validate
from plboost.evaluation.metrics import Metric
from plboost.fitting import fit
from plboost.importing import from_lightgbm, from_xgboost
from plboost.io.sources import Source, scan
from plboost.jobs.checks import Checks
from plboost.jobs.report import CheckError, ScoreReport
from plboost.losses.base import AllRows, LeafRows, Loss
from plboost.losses.likelihood import Gamma, LogLoss, Poisson, Tweedie
from plboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError
from plboost.losses.softmax import Ranking, Softmax
from plboost.model import Model, load
from plboost.runtime.version import __version__
from plboost.training.round import Round

__all__ = [
    "AbsoluteError",
    "AllRows",
    "CheckError",
    "Checks",
    "CrossValidation",
    "Gamma",
    "Huber",
    "LeafRows",
    "LogLoss",
    "Loss",
    "Metric",
    "Model",
    "PlboostError",
    "Poisson",
    "Quantile",
    "Ranking",
    "Round",
    "ScoreReport",
    "Softmax",
    "Source",
    "SquaredError",
    "Tweedie",
    "__version__",
    "cross_validate",
    "fit",
    "from_lightgbm",
    "from_xgboost",
    "load",
    "scan",
]

"""scikit-learn estimators over `pb.fit`."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from numbers import Integral
from typing import Any, Literal, Never, Self, TypeVar

import numpy as np
import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.evaluation.judged import raw_by_class
from plboost.evaluation.metrics import Metric
from plboost.explain.outputs import Field, unused_name
from plboost.fitting import fit
from plboost.io.sources import open_source
from plboost.io.sources.frames import from_pandas
from plboost.losses.base import Loss
from plboost.losses.catalogue import resolve_loss
from plboost.model import Model
from plboost.runtime.arrays import Array, Floats
from plboost.training.checking import refuse_unknown
from plboost.training.round import Round

import_extra("sklearn", "sklearn")

from sklearn import __version__ as _installed  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils import check_random_state, multiclass, validation  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402

if tuple(map(int, re.findall(r"\d+", _installed)[:2])) < (1, 9):
    raise PlboostError(
        f"scikit-learn {_installed} does not see the column names of a Polars frame, and would bind columns by "
        "position. Upgrade it with: pip install 'scikit-learn>=1.9'"
    )

__all__ = ["PlboostClassifier", "PlboostRegressor"]

_Weights = list[Floats] | None
_Kind = TypeVar("_Kind", bound=type)


def _refuse_unknown(kind: Any, names: Iterable[str]) -> None:
    refuse_unknown(names, kind._get_param_names(), kind.__name__, {"random_state": "seed random_seed"})


def _naming_our_options(kind: _Kind) -> _Kind:
    """In place of Python's own error for an unknown keyword, which offers nothing."""
    plain = kind.__init__  # type: ignore[misc]

    @wraps(plain)
    def checked(self: Any, *positional: Any, **given: Any) -> None:
        _refuse_unknown(kind, given)
        plain(self, *positional, **given)

    kind.__init__ = checked  # type: ignore[misc]
    return kind


# A dataclass keeps its defaults on the class, so an estimator pickled before an option existed still has it.
@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    loss: str | Loss | None = None
    n_estimators: int | Sequence[int] | None = None
    learning_rate: float | None = None
    warmup_rounds: int | None = None
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int | None = None
    l2_regularization: float | None = None
    max_bins: int | None = None
    subsample: float | None = None
    max_features: float | None = None
    split_noise: float | None = None
    category_smoothing: float | None = None
    category_penalty: float | None = None
    category_min_rows: int | None = None
    category_groups: int | None = None
    monotone: Mapping[str, int] | None = None
    interactions: Sequence[Sequence[str]] | None = None
    derived: bool | Sequence[Sequence[str]] | None = None
    members: bool | Sequence[Mapping[str, float]] | None = None
    trend: bool | Mapping[str, Any] | None = None
    balance: bool | None = None
    calibration: bool | Sequence[Sequence[float]] | None = None
    offset: str | None = None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None
    validation: float | None = None
    early_stopping_rounds: int | None = None
    metric: str | Metric | None = None
    callbacks: Sequence[Callable[[Round], object]] = ()
    random_state: int | np.random.RandomState | None = 0
    progress: bool | None = False
    histograms: Literal["numba", "polars"] = "numba"

    def set_params(self, **params: Any) -> Self:
        _refuse_unknown(type(self), [name.partition("__")[0] for name in params])
        return super().set_params(**params)  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **unknown: Never,
    ) -> Self:
        """Fit `model_`. `X_val` and `y_val` are rows for early stopping, which are never trained on."""
        of_fit = ["sample_weight", "X_val", "y_val", "sample_weight_val"]
        refuse_unknown(unknown, of_fit, f"{type(self).__name__}.fit", {"X_val": "eval_set"})
        self.__dict__.pop("model_", None)  # a failed fit must not leave the old model with new columns
        options = {option.name: getattr(self, option.name) for option in fields(_Estimator)}
        seed = options.pop("random_state")
        options["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        if y is None:
            raise PlboostError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = self._features(X, reset=True)
        tables = [(features, y, sample_weight)]
        if any(given is not None for given in (X_val, y_val, sample_weight_val)):
            if X_val is None or y_val is None or self.validation is not None:
                raise PlboostError("Give both `X_val` and `y_val`, or else a `validation` fraction.")
            tables.append((self._features(X_val), y_val, sample_weight_val))
        labels = [validation.column_or_1d(y, warn=True) for _, y, _ in tables]
        for (frame, _, _), values in zip(tables, labels, strict=True):
            validation.check_consistent_length(frame, values)
        weights = None
        if sample_weight is not None or sample_weight_val is not None:
            weights = [_weights(given, frame.height) for frame, _, given in tables]
        options["loss"], targets, weights = self._encoded(labels, weights)

        target, weight = (unused_name(name, features.columns) for name in ("target", "sample_weight"))
        rows = [table[0].with_columns(y.alias(target)) for table, y in zip(tables, targets, strict=True)]
        if weights is not None:
            rows = [each.with_columns(pl.Series(weight, w)) for each, w in zip(rows, weights, strict=True)]
            options["weight"] = weight
        if rows[1:]:
            options["validation"] = rows[1]
        self.model_: Model = fit(rows[0], target, **options)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain."""
        validation.check_is_fitted(self)
        shares = dict(self.model_.importance().select("feature", "gain_share").iter_rows())
        return np.array([shares.get(name, 0.0) for name in self._names()])

    def _encoded(self, labels: list[Array], weights: _Weights) -> tuple[Loss, list[pl.Series], _Weights]:
        """The loss, and the targets and weights for it: of the training rows, and then of any for validation."""
        loss = resolve_loss("squared_error" if self.loss is None else self.loss)
        if loss.link == "softmax":
            raise PlboostError(f"The `loss` {self.loss!r} predicts classes. Use PlboostClassifier.")
        return loss, [pl.Series(_numbers(y, "y")) for y in labels], weights

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))

    def _features(self, X: Any, *, reset: bool = False) -> pl.DataFrame:
        """A frame keeps its dtypes, so that text and dates need no encoding. Anything else must be numbers."""
        pandas = sys.modules.get("pandas")
        if isinstance(X, pl.LazyFrame):
            with (source := open_source(X)).reading():
                source.require_fixed_order("Collect X and y together")
                X = X.collect()
        if isinstance(X, pl.DataFrame) or (pandas is not None and isinstance(X, pandas.DataFrame)):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            if isinstance(X, pl.DataFrame):
                return X.rename(dict(zip(X.columns, self._names(), strict=True)))
            return from_pandas(X.set_axis(self._names(), axis=1), scoring=not reset)
        X = validation.validate_data(self, X, reset=reset, ensure_all_finite=False)
        return pl.from_numpy(X, self._names(), orient="row")

    def _fitted_on(self, X: Any) -> pl.DataFrame:
        validation.check_is_fitted(self)
        return self._features(X)


def _numbers(values: Any, name: str) -> Floats:
    return validation.check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)  # type: ignore[no-any-return]


def _weights(given: Any, rows: int) -> Floats:
    if given is None or np.isscalar(given):
        given = np.full(rows, 1.0 if given is None else given)
    weights = _numbers(given, "sample_weight")
    if weights.shape != (rows,):
        raise PlboostError(
            f"`sample_weight` must hold one number for each of {rows} rows, not {weights.shape}."
        )
    return weights


@_naming_our_options
class PlboostRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor with the options of `pb.fit`, `random_state` being its seed. The fitted `pb.Model` is `model_`.

    The columns of an array are named x0, x1 and so on, for options that name a column.

    >>> regressor = PlboostRegressor(loss="huber", n_estimators=200).fit([[0], [1]] * 50, [100, 900] * 50)
    >>> regressor.predict([[1]]).round()
    array([900.])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie") or (
            isinstance(self.loss, Loss) and self.loss.link == "log"
        )
        return tags

    def predict(self, X: Any) -> Floats:
        """A prediction for each row or, for a quantile set, a column for each quantile."""
        features = self._fitted_on(X)
        prediction = self.model_.predict(features)
        table = prediction.struct.unnest() if prediction.dtype == pl.Struct else prediction
        return table.to_numpy(writable=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². For a quantile set, that of the quantile nearest the median."""
        prediction = self.predict(X)
        if prediction.ndim > 1:
            prediction = prediction[:, Field.usual(self.model_.booster.outputs).place]
        return float(r2_score(y, prediction, sample_weight=sample_weight))


@_naming_our_options
@dataclass(kw_only=True, eq=False, repr=False)
class PlboostClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier for up to 1,000 classes, with the options of `PlboostRegressor`.

    `class_weight` maps labels to what their rows' weights are multiplied by, or is "balanced" for equal totals.

    >>> PlboostClassifier(n_estimators=20).fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    def _encoded(self, labels: list[Array], weights: _Weights) -> tuple[Loss, list[pl.Series], _Weights]:
        for y in labels:
            validation.assert_all_finite(y, input_name="y")
            multiclass.check_classification_targets(y)
        self.classes_: Array = np.unique(labels[0])
        if len(self.classes_) < 2:
            raise PlboostError("A classifier needs two or more classes, and y has one class.")
        if not all(np.isin(y, self.classes_).all() for y in labels[1:]):
            raise PlboostError(
                f"`y_val` has classes other than those of y, {self.classes_.tolist()}. Drop those rows."
            )
        codes = [self.classes_.searchsorted(y) for y in labels]
        if self.class_weight is not None:
            weights = weights or [np.ones(len(y)) for y in labels]
            by_class = self._class_weights(labels[0], weights[0])
            weights = [each * by_class[code] for each, code in zip(weights, codes, strict=True)]
        loss = resolve_loss("log_loss" if self.loss is None else self.loss)
        if loss.link not in ("logit", "softmax"):
            raise PlboostError(
                f"A classifier needs a `loss` with the logit link or softmax, not {self.loss!r}. Leave it out."
            )
        if loss.link == "logit" and len(self.classes_) == 2:
            return loss, [pl.Series(code, dtype=pl.Float64) for code in codes], weights
        names = pl.Series(self._labels(), dtype=pl.Enum(self._labels()))
        return loss, list(map(names.gather, codes)), weights

    def _class_weights(self, y: Array, weights: Floats) -> Floats:
        given = dict(self.class_weight) if isinstance(self.class_weight, Mapping) else self.class_weight
        with np.errstate(divide="ignore"):
            by_class = compute_class_weight(given, classes=self.classes_, y=y, sample_weight=weights)
        # Balancing divides by a class's total, which is 0 if none of its rows has any weight.
        return np.asarray(np.where(np.isinf(by_class), 0, by_class) if given == "balanced" else by_class)

    def _labels(self) -> list[str]:
        return [str(label) for label in self.classes_]

    def _by_class(self, values: Floats, absent: float) -> Floats:
        """A column for each of `classes_`. The model lacks any whose rows all had no weight."""
        place = {label: index for index, label in enumerate(self._labels())}
        columns = np.full((len(values), len(place)), absent)
        columns[:, [place[label] for label in self.model_.classes or place]] = values
        return columns

    def _scores(self, X: Any) -> Floats:
        features = self._fitted_on(X)
        return self._by_class(raw_by_class(self.model_.scorer.raw(features)).T, -np.inf)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two `classes_` or, with more, a raw output for each."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Floats:
        features = self._fitted_on(X)
        prediction = self.model_.predict(features)
        if prediction.dtype != pl.Struct:
            return np.stack([1 - prediction.to_numpy(), prediction.to_numpy()], axis=1)
        return self._by_class(prediction.struct.unnest().to_numpy(), 0.0)

    def predict(self, X: Any) -> Array:
        likeliest = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

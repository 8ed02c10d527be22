"""scikit-learn estimators over `pb.fit`."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.explain.outputs import Field, unused_name
from plboost.fitting import fit
from plboost.losses.base import Loss
from plboost.losses.catalogue import resolve_loss
from plboost.model import Model
from plboost.runtime.arrays import Array, Floats

import_extra("sklearn", "sklearn")

from sklearn import __version__ as _installed  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils import check_random_state, multiclass, validation  # noqa: E402

if tuple(map(int, re.findall(r"\d+", _installed)[:2])) < (1, 9):
    raise PlboostError(
        f"scikit-learn {_installed} does not see the column names of a Polars frame, and would bind columns by "
        "position. Upgrade it with: pip install 'scikit-learn>=1.9'"
    )

__all__ = ["PlboostClassifier", "PlboostRegressor"]


# A dataclass keeps its defaults on the class, so an estimator pickled before an option existed still has it.
@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):  # type: ignore[misc]
    loss: str | Loss | None = None
    n_estimators: int | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int | None = None
    l2_regularization: float | None = None
    max_bins: int | None = None
    subsample: float | None = None
    max_features: float | None = None
    monotone: Mapping[str, int] | None = None
    interactions: Sequence[Sequence[str]] | None = None
    offset: str | None = None
    validation: float | None = None
    early_stopping_rounds: int | None = None
    random_state: int | np.random.RandomState | None = 0
    progress: bool | None = False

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
    ) -> Self:
        """Fit `model_`. `X_val` and `y_val` are rows for early stopping, which are never trained on."""
        self.__dict__.pop("model_", None)  # a failed fit must not leave the old model with new columns
        options = self.get_params(deep=False) | {"loss": self._loss()}
        seed = options.pop("random_state")
        options["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        if y is None:
            raise PlboostError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = self._features(X, reset=True)
        target = unused_name("target", features.columns)
        weighted = sample_weight is not None or sample_weight_val is not None
        weight = unused_name("sample_weight", features.columns) if weighted else None

        def labelled(frame: pl.DataFrame, y: Any, weights: Any, *, reset: bool) -> pl.DataFrame:
            y = validation.column_or_1d(y, warn=True)
            validation.check_consistent_length(frame, y)
            frame = frame.with_columns(pl.Series(target, self._targets(y, reset=reset)))
            return (
                frame if weight is None else frame.with_columns(pl.Series(weight, _weights(weights, len(y))))
            )

        rows = labelled(features, y, sample_weight, reset=True)
        if any(given is not None for given in (X_val, y_val, sample_weight_val)):
            if X_val is None or y_val is None or self.validation is not None:
                raise PlboostError("Give both `X_val` and `y_val`, or else a `validation` fraction.")
            options["validation"] = labelled(self._features(X_val), y_val, sample_weight_val, reset=False)
        self.model_: Model = fit(rows, target, weight=weight, **options)
        return self

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the gain."""
        validation.check_is_fitted(self)
        shares = dict(self.model_.importance().select("feature", "gain_share").iter_rows())
        return np.array([shares.get(name, 0.0) for name in self._names()])

    def _loss(self) -> Loss:
        return resolve_loss("squared_error" if self.loss is None else self.loss)

    def _targets(self, y: Array, *, reset: bool) -> Floats:
        return _numbers(y, "y")

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))

    def _features(self, X: Any, *, reset: bool = False) -> pl.DataFrame:
        """A frame keeps its dtypes, so that text and dates need no encoding. Anything else must be numbers."""
        pandas = sys.modules.get("pandas")
        if isinstance(X, pl.LazyFrame):
            X = X.collect()
        if isinstance(X, pl.DataFrame) or (pandas is not None and isinstance(X, pandas.DataFrame)):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
            if isinstance(X, pl.DataFrame):
                return X.rename(dict(zip(X.columns, self._names(), strict=True)))
            try:
                return pl.from_pandas(X.set_axis(self._names(), axis=1))
            except (TypeError, ValueError) as error:
                raise PlboostError(f"Cannot read X: {error}. Give each column values of one type.") from None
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


class PlboostRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor with the options of `pb.fit`, `random_state` being its seed. The fitted `pb.Model` is `model_`.

    The columns of an array are named x0, x1 and so on, for `monotone`, `interactions` and `offset`.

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


class PlboostClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier for two classes, with log loss and otherwise the options of `PlboostRegressor`.

    >>> PlboostClassifier(n_estimators=20).fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """

    classes_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _loss(self) -> Loss:
        loss = resolve_loss("log_loss" if self.loss is None else self.loss)
        if loss.link != "logit":
            raise PlboostError(
                f"A classifier needs a `loss` with the logit link, not {self.loss!r}. Leave it out."
            )
        return loss

    def _targets(self, y: Array, *, reset: bool) -> Floats:
        validation.assert_all_finite(y, input_name="y")
        multiclass.check_classification_targets(y)
        if reset:
            self.classes_ = np.unique(y)
            if (count := len(self.classes_)) != 2:
                found = "one class" if count == 1 else f"{count} classes"
                fix = " Wrap the classifier in OneVsRestClassifier." * (count > 2)
                raise PlboostError(f"Only binary classification is supported. y has {found}.{fix}")
        elif not np.isin(y, self.classes_).all():
            raise PlboostError(
                f"`y_val` has classes other than those of y, {self.classes_.tolist()}. Drop those rows."
            )
        return np.asarray(y == self.classes_[1], np.float64)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of `classes_`."""
        features = self._fitted_on(X)
        return np.asarray(self.model_.scorer.raw(features)[0])

    def predict_proba(self, X: Any) -> Floats:
        features = self._fitted_on(X)
        second = self.model_.predict(features).to_numpy()
        return np.stack([1 - second, second], axis=1)

    def predict(self, X: Any) -> Array:
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(np.intp)]

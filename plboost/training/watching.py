"""Callbacks that watch a fit: its history, and the user's own."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from plboost.losses.regression import Quantile
from plboost.record import HISTORY_SCHEMA
from plboost.training.fold import Standing
from plboost.training.round import Round


class History:
    """Keeps each round's measures, and shows them to the user's callbacks."""

    def __init__(
        self,
        earlier_rounds: int,
        metric: str | None,
        callbacks: Sequence[Callable[[Round], object]],
        *,
        is_trial: bool = False,
        of_trial: Sequence[dict[str, float | None]] = (),
    ) -> None:
        """`of_trial` has held-out measures for each round of a fit that holds nothing out."""
        self._earlier_rounds, self._callbacks, self._is_trial, self._of_trial = (
            earlier_rounds,
            callbacks,
            is_trial,
            of_trial,
        )
        self._metric = None if metric in (None, "loss") else f"validation_{metric}"
        self.held_out: list[dict[str, float | None]] = []
        self._training: list[dict[str, float | None]] = []
        self.was_stopped = False

    def __call__(self, done: Standing) -> bool:
        fold = done.folds[0]
        if self._of_trial:
            self.held_out.append(self._of_trial[done.round - 1])
        elif fold.held_out is not None:
            metric = {} if self._metric is None else {self._metric: done.metric}
            self.held_out.append({"validation_loss": done.validation_loss} | metric)
        if not self._is_trial:
            self._training.append({"loss": done.loss, **fold.loss.measures(fold.round_loss)})
        if self._callbacks:
            held_out = self.held_out[-1] if self.held_out else {}
            shown = Round(
                self._earlier_rounds + done.round,
                done.loss,
                held_out.get("validation_loss"),
                held_out.get(self._metric or "validation_loss")
                if self._of_trial and fold.metric
                else done.metric,
                self._is_trial,
                fold.loss.level if isinstance(fold.loss, Quantile) else None,
            )
            answers = [callback(shown) for callback in self._callbacks]
            # Only True, as a callback that logs may return whatever its last call gave.
            self.was_stopped = any(answer is True or answer is np.True_ for answer in answers)
        return self.was_stopped

    def frame(self, output: int, rounds: int) -> pl.DataFrame:
        """Of the first rounds. What is absent or not finite is null."""
        columns = {"output": np.full(rounds, output), "round": np.arange(rounds) + self._earlier_rounds + 1}
        for rows in filter(None, [self._training[:rounds], self.held_out[:rounds]]):
            columns |= {name: np.array([row.get(name) for row in rows], np.float64) for name in rows[0]}
        measured = pl.DataFrame(
            pl.Series(
                name,
                np.where(np.isinf(values), np.nan, values) if values.dtype.kind == "f" else values,
                nan_to_null=True,
            )
            for name, values in columns.items()
        )
        return pl.concat([HISTORY_SCHEMA.to_frame(), measured], how="diagonal")

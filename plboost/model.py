"""The fitted model."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from plboost.errors import import_extra, require_whole
from plboost.evaluation import calibration, tables
from plboost.evaluation.drift import drift
from plboost.evaluation.evaluate import By, Metrics, evaluate
from plboost.evaluation.watch import without_predictions
from plboost.explain.contributions import Explainer
from plboost.explain.dependence import AVERAGED_ROWS, Grid, partial_dependence
from plboost.explain.importance import PERMUTED_ROWS, REPEATS, importance
from plboost.explain.markup import summary_html
from plboost.explain.nodes import node_table
from plboost.explain.rows import Sample
from plboost.explain.summary import summary_text
from plboost.io.storage.failures import without_secrets
from plboost.io.storage.files import read_bytes, write_bytes
from plboost.io.storage.locations import PathLike, StorageOptions
from plboost.losses.base import Loss
from plboost.losses.catalogue import rebuild_loss
from plboost.losses.outputs import PREDICTION, Classes, Output, Quantiles
from plboost.record import Record
from plboost.scoring.one_row import one_row
from plboost.scoring.reading import scoring_batches
from plboost.scoring.scorer import Scorer
from plboost.trees import model_file
from plboost.trees.booster import Booster

if TYPE_CHECKING:
    from plboost.convert.sql import Dialect
    from plboost.explain.plots import Plots
    from plboost.io.publish import Mode, OutputFormat
    from plboost.jobs.checks import Checks
    from plboost.jobs.report import ScoreReport


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Boosted trees, from `pb.fit` or `pb.load`. Immutable, picklable and safe to share between threads."""

    booster: Booster
    record: Record

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model file's content, and so outlives any change to the classes behind it."""
        return model_file.to_document(self.booster, self.record)

    def __setstate__(self, content: dict[str, Any]) -> None:
        vars(self).update(vars(Model(*model_file.from_document(content, "The pickled model"))))

    def __repr__(self) -> str:
        return summary_text(self.booster, self.record)

    def _repr_html_(self) -> str:
        return summary_html(self.booster, self.record)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.booster)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.scorer)

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self.booster.features]

    @property
    def target(self) -> str:
        return self.record.target

    @property
    def classes(self) -> list[str] | None:
        """The labels as text, in the order of the prediction's fields. None unless the target had classes."""
        outputs = self.booster.outputs
        return list(outputs.classes) if isinstance(outputs, Classes) else None

    @property
    def loss(self) -> Loss | None:
        """The loss that it was trained with, or None if that was a user's own."""
        return rebuild_loss(self.record.loss)

    @property
    def n_trees(self) -> int:
        """The rounds of boosting that it keeps."""
        return self.booster.n_trees

    @property
    def options(self) -> dict[str, Any]:
        """The options of its latest fit, those that plboost chose included. Given to `pb.fit`, they repeat it.

        A model that was continued needs its `init` again, and a loss or metric of your own must be given again.
        """
        booster, record = self.booster, self.record
        columns = {
            "features": self.features,
            "weight": (record.computed or {}).get(record.weight or "", record.weight),
            "offset": booster.offset,
            "exposure": booster.exposure,
            "group": record.group,
            "time": record.time,
        }
        loss = record.loss["name"] if len(record.loss) == 1 else dict(record.loss)
        return columns | {"loss": loss} | deepcopy(record.options)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the model's content."""
        return model_file.fingerprint(self.booster, self.record)

    @property
    def history(self) -> pl.DataFrame:
        """For each round: the mean training `loss` after it, Huber's `delta` in it, and the `validation_loss`."""
        outputs, history = self.booster.outputs, self.record.history
        if not isinstance(outputs, Quantiles):  # the others move together
            return history.drop("output")
        return history.drop("output").insert_column(0, outputs.labels.gather(history["output"]))

    def truncate(self, n_trees: int) -> "Model":
        """The model as it stood after its first `n_trees` rounds, and so before any balance or calibration."""
        if (n_trees := require_whole("n_trees", n_trees, 0, self.n_trees)) == self.n_trees:
            return self
        booster, options = self.booster.first(n_trees), self.record.options
        if isinstance(booster.outputs, Quantiles):
            booster = replace(booster, outputs=replace(booster.outputs, adjustments=()))
        counts = options.get("n_estimators")
        changes = {"balance": False, "calibration": []}
        return self._revised(
            booster,
            self.record.history.filter(pl.col("round") <= n_trees),
            n_estimators=[min(each, n_trees) for each in counts] if isinstance(counts, list) else n_trees,
            **{name: value for name, value in changes.items() if name in options},
        )

    def _revised(self, booster: Booster, history: pl.DataFrame, **options: Any) -> "Model":
        record, profile = self.record, without_predictions(self.record.profile, booster)
        return Model(
            booster, replace(record, history=history, options=record.options | options, profile=profile)
        )

    def expr(
        self, native: bool = False, *, n_trees: int | None = None, output: Output = "prediction"
    ) -> pl.Expr:
        """An elementwise expression named "prediction", for eager and lazy frames alike.

        Args:
            native: Build it of plain Polars operations: slower, but free of any Python callback.
            n_trees: Use only the first rounds.
            output: "prediction" is on the target's scale, and a struct for classes and quantile sets. "raw" is
                before the link, and "class" is the likeliest label.
        """
        if n_trees is not None:
            return self.truncate(n_trees).expr(native, output=output)
        if native:
            from plboost.convert.native import native_expr

            return native_expr(self.booster, output)
        return self.scorer.expr(output)

    def predict(
        self,
        data: Any,
        *,
        n_trees: int | None = None,
        output: Output = "prediction",
        storage_options: StorageOptions = None,
    ) -> pl.Series:
        """A prediction for each row, in order.

        Args:
            data: Anything that `pb.fit` takes, or a dict of one row's values.
            n_trees: Use only the first rounds.
            output: As for `expr`.
            storage_options: Settings and credentials for an object store.
        """
        scorer = self.scorer if n_trees is None else self.truncate(n_trees).scorer
        data = one_row(self.booster, data) if isinstance(data, Mapping) else data
        if isinstance(data, pl.DataFrame):
            return scorer.predict(data, output)
        nothing = pl.Series(PREDICTION, dtype=self.booster.outputs.dtype(output))
        frames = scoring_batches(scorer, data, storage_options)
        return pl.concat([nothing, *(scorer.predict(frame, output) for frame in frames)], rechunk=True)

    def score(
        self,
        source: Any,
        destination: Any,
        *,
        keep: Any = None,
        partition_by: str | Sequence[str] | None = None,
        mode: "Mode" = "error",
        replace_where: str | None = None,
        key: str | Sequence[str] | None = None,
        job_id: str | None = None,
        checks: "Checks | bool" = True,
        format: "OutputFormat | None" = None,
        name: str = PREDICTION,
        output: Output = "prediction",
        explain: bool = False,
        fingerprint_column: str | bool = False,
        storage_options: StorageOptions = None,
        progress: bool | None = None,
        client: Any = None,
    ) -> "ScoreReport":
        """Stream `source` to `destination` with a prediction added, publishing all of it or nothing.

        Args:
            source: A frame, a path or glob, a Delta or Iceberg table, or a `pb.scan` of one.
            destination: A .parquet file, a folder, a Delta or Iceberg table, or iceberg://CATALOG/NAMESPACE.TABLE.
            keep: What to write beside the prediction: names, selectors and row-by-row expressions. Default: all.
            partition_by: Columns to partition by. Default: as the destination already is.
            mode: If the destination exists: "error", "overwrite", "append", "overwrite_partitions" to replace
                those that the new rows fall in, or "merge".
            replace_where: With "overwrite", a SQL condition. Only the rows that meet it are replaced.
            key: With "merge", the columns that identify a row.
            job_id: With "append", a name under which the rows land once, however often the job runs.
            checks: By default a broken feed raises `pb.CheckError`, and nothing is published. A `pb.Checks` adds
                limits of your own, and False turns checks off.
            format: "parquet", "delta" or "iceberg". Default: that of the table at the destination, else Parquet.
            name: Of the prediction's column.
            output: What that column holds: the "prediction", the "raw" value before the link, or the "class".
            explain: Adds the struct of `explain_expr`.
            fingerprint_column: Adds the model's fingerprint as a column of this name, or for True as "fingerprint".
            storage_options: Settings and credentials for an object store or an Iceberg catalog.
            progress: Forces the bar on or off. Default: shown on a terminal or in a notebook.
            client: A Dask client, whose workers then do the job.
        """
        from plboost.jobs.job import JobOptions, score
        from plboost.jobs.rows import ScoringPlan

        further = (self.explain_expr(),) if explain else ()
        plan = ScoringPlan(self.booster, self.fingerprint, further, self.record.profile)
        options = JobOptions(
            keep=keep,
            partition_by=partition_by,
            mode=mode,
            replace_where=replace_where,
            key=key,
            job_id=job_id,
            checks=checks,
            format=format,
            name=name,
            output=output,
            fingerprint_column=fingerprint_column,
            storage_options=storage_options,
            progress=progress,
        )
        if client is None:
            return score(plan, source, destination, options)
        from plboost.cluster.scoring import score_on_cluster

        return score_on_cluster(client, plan, source, destination, options)

    def drift(self, data: Any, *, by: By = None, storage_options: StorageOptions = None) -> pl.DataFrame:
        """A row for each feature and predicted value: its missing, unseen and out-of-range rows, and its `psi`.

        `data` is anything that `predict` takes. `by` gives the figures for each group of these columns or
        expressions, and `storage_options` open an object store. What needs a training profile is null for a
        model that has none.
        """
        return drift(self.scorer, self.record.profile, data, by, storage_options)

    def to_sql(self, dialect: "Dialect", *, output: Output = "prediction") -> str:
        """One SQL expression of the model's columns, up to 50 MB. For a struct it gives an array.

        Args:
            dialect: "duckdb", "spark" or "postgres".
            output: As for `expr`.
        """
        from plboost.convert.sql import to_sql

        return to_sql(self.booster, dialect, output)

    def to_onnx(
        self, path: PathLike, *, output: Output = "prediction", storage_options: StorageOptions = None
    ) -> None:
        """Write an ONNX file of standard operators, with an input for each column and the output "prediction".

        Args:
            path: The file, which is replaced atomically.
            output: As for `expr`. Where that gives a struct, the output has a column for each field.
            storage_options: Settings and credentials for an object store.
        """
        from plboost.convert.onnx_model import to_onnx

        write_bytes(path, to_onnx(self.booster, output, self.fingerprint), storage_options)

    def evaluate(
        self,
        data: Any,
        *,
        by: By = None,
        metrics: Metrics = None,
        weighted: bool = True,
        storage_options: StorageOptions = None,
    ) -> pl.DataFrame:
        """Metrics that suit the loss, on anything that `pb.fit` takes. The data must hold the target.

        `by` takes column names and Polars expressions, and gives a row for each group. `metrics` takes names, such
        as "auc", and `pb.Metric`s, which then replace the usual columns. `weighted=False` ignores the weight.
        `storage_options` are for data in an object store.
        """
        record = self.record if weighted else replace(self.record, weight=None)
        return evaluate(self.scorer, record, data, by, storage_options, metrics)

    def thresholds(
        self,
        data: Any,
        at: float | Iterable[float] | None = None,
        *,
        label: Any = None,
        weighted: bool = True,
        storage_options: StorageOptions = None,
    ) -> pl.DataFrame:
        """Precision, recall and the like, if rows are flagged whose probability reaches each threshold `at`.

        `label` is the class to flag, by default the last. The other parameters are as for `evaluate`.
        """
        record = self.record if weighted else replace(self.record, weight=None)
        return tables.thresholds(
            self.scorer, record, data, at=at, label=label, storage_options=storage_options
        )

    def explain(
        self,
        data: Any,
        *,
        quantile: float | None = None,
        label: Any = None,
        storage_options: StorageOptions = None,
    ) -> pl.DataFrame:
        """Exact TreeSHAP contributions: a column for each feature and "baseline", summing to the raw prediction.

        `data` is anything that `predict` takes, read with `storage_options`. The baseline includes the offset and
        the log of the exposure, and the time column the trend. For a quantile set, or three classes or more, each
        column is a struct with a field for each, unless `quantile` or `label` picks one.
        """
        data = one_row(self.booster, data) if isinstance(data, Mapping) else data
        nothing = self._explainer.schema(quantile, label).to_frame()
        frames = (
            [data] if isinstance(data, pl.DataFrame) else scoring_batches(self.scorer, data, storage_options)
        )
        return pl.concat([nothing, *(self._explainer.explain(frame, quantile, label) for frame in frames)])

    def explain_expr(self, *, quantile: float | None = None, label: Any = None) -> pl.Expr:
        """The columns of `explain` as an elementwise expression: a struct named "contributions"."""
        return self._explainer.expr(quantile, label)

    def importance(
        self,
        data: Any = None,
        *,
        repeats: int = REPEATS,
        max_rows: int | None = PERMUTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> pl.DataFrame:
        """Each feature's gain and number of splits, the most important first.

        Given data with the target, it adds `permutation`: how far the mean loss rises, on a sample of at most
        `max_rows`, when the feature is shuffled.
        """
        return importance(self.scorer, self.record, data, repeats, Sample(max_rows, seed, storage_options))

    def partial_dependence(
        self,
        data: Any,
        features: str | Sequence[str],
        *,
        grid: Grid = None,
        max_rows: int | None = AVERAGED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> pl.DataFrame:
        """The mean prediction over a sample of `data`, with one or two features set to each value of a grid.

        `grid` is the most values to take for a feature, or maps features to their values.
        """
        sample = Sample(max_rows, seed, storage_options)
        return partial_dependence(self.scorer, self.record, data, features, grid, sample)

    @property
    def trees(self) -> pl.DataFrame:
        """A row for each node. Rows that meet a split's `condition` go left."""
        return node_table(self.booster)

    @property
    def plot(self) -> "Plots":
        """Altair charts of its training, its fit to some data, and its explanations: see `help(model.plot)`."""
        import_extra("altair", "plot")
        from plboost.explain.plots import Plots

        return Plots(self.scorer, self.record)

    def report(
        self,
        data: Any,
        path: PathLike,
        *,
        keep: str | Sequence[str] = (),
        other: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one HTML page to `path` about the model on `data`, which holds the target.

        It holds no row of the data, unless `keep` names columns: then it lists the worst rows, with those columns.
        `other` names a column of other predictions, such as a tariff's, to compare with in a double lift chart.
        """
        for module in ("altair", "vl_convert"):
            import_extra(module, "plot")
        from plboost.explain.report import write_report

        write_report(self.scorer, self.record, data, path, keep, storage_options, other)

    def calibrate(self, holdout: Any, *, storage_options: StorageOptions = None) -> "Model":
        """A model whose quantiles are moved to their nominal coverage, using rows that it was not trained on."""
        booster, moves = calibration.calibrate(self.scorer, self.record, holdout, storage_options)
        return self._revised(booster, self.record.history, calibration=moves)

    def save(self, path: PathLike, *, storage_options: StorageOptions = None) -> None:
        """Write one JSON file, atomically."""
        write_bytes(path, model_file.to_json(self.booster, self.record), storage_options)


def load(path: PathLike, *, storage_options: StorageOptions = None) -> Model:
    """Read a model that `Model.save` wrote. The file is checked whole, and runs no code."""
    return Model(*model_file.from_json(read_bytes(path, storage_options), without_secrets(str(path))))

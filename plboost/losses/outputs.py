"""What a model's raw outputs mean: their names, their link, and the prediction that they make."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import polars as pl

from plboost.errors import PlboostError, suggest
from plboost.losses.links import IDENTITY, LOGIT, Link

PREDICTION = "prediction"
MAX_CLASSES = 1000

#: What to give for a row: its prediction, its raw outputs before the link, or its likeliest class.
Output = Literal["prediction", "raw", "class"]


@dataclass(frozen=True)
class Outputs:
    """One number for each row. The subclasses have several."""

    link: Link

    #: The name of the column that tells the outputs apart in a table, if there are several.
    label: ClassVar[str | None] = None

    @property
    def labels(self) -> pl.Series:
        """What each raw output stands for."""
        return pl.Series(self.names)

    @property
    def names(self) -> list[str]:
        """A name for each raw output."""
        return [PREDICTION]

    def __len__(self) -> int:
        return len(self.names)

    def response(self, raw: list[pl.Expr], output: Output = "prediction") -> pl.Expr:
        """From an expression for each raw output. Several values for a row come as a struct."""
        if output not in get_args(Output):
            raise PlboostError(f"`output` cannot be {output!r}. {suggest(output, get_args(Output))}")
        respond = {"prediction": self._prediction, "raw": self._raw, "class": self._class}[output]
        return respond(raw).alias(PREDICTION)

    def dtype(self, output: Output = "prediction") -> pl.DataType:
        raw = dict.fromkeys(map(str, range(len(self))), pl.Float64)
        response = self.response(list(map(pl.col, raw)), output)
        return pl.LazyFrame(schema=raw).select(response).collect_schema()[PREDICTION]

    def _prediction(self, raw: list[pl.Expr]) -> pl.Expr:
        return self.link.inverse(raw[0])

    def _raw(self, raw: list[pl.Expr]) -> pl.Expr:
        return raw[0] if len(raw) == 1 else pl.concat_arr(raw).arr.to_struct(self.names)

    def _class(self, raw: list[pl.Expr]) -> pl.Expr:
        if self.link != LOGIT:
            raise PlboostError('`output="class"` needs a model of classes, and this one predicts numbers.')
        return raw[0] > 0


class Adjustment(NamedTuple):
    """A calibrated quantile: s[start] + share * (s[end] - s[start]) + shift, where s is the sorted raw outputs."""

    start: int
    end: int
    share: float
    shift: float


@dataclass(frozen=True)
class Quantiles(Outputs):
    """A quantile set. The link is the identity, so the raw output is the prediction."""

    levels: tuple[float, ...]
    #: One for each level, or none. They keep the quantiles in order.
    adjustments: tuple[Adjustment, ...] = ()

    label = "quantile"

    @classmethod
    def of(cls, levels: tuple[float, ...]) -> "Quantiles":
        return cls(IDENTITY, levels)

    @property
    def labels(self) -> pl.Series:
        return pl.Series(self.label, self.levels, pl.Float64)

    @property
    def names(self) -> list[str]:
        return [f"q{level!r}" for level in self.levels]

    def _prediction(self, raw: list[pl.Expr]) -> pl.Expr:
        # Separately fitted quantiles can cross. Sorting them never raises their summed loss.
        ordered = pl.concat_arr(raw).arr.sort().arr.to_struct(self.names)
        if not self.adjustments:
            return ordered
        fields = list(map(pl.field, self.names))
        adjusted = (
            fields[start] + share * (fields[end] - fields[start]) + shift
            for start, end, share, shift in self.adjustments
        )
        return ordered.struct.with_fields(map(pl.Expr.alias, adjusted, self.names))

    _raw = _prediction


@dataclass(frozen=True)
class Classes(Outputs):
    """With the logit link there are two classes and one raw output: the log odds of the second."""

    classes: tuple[str, ...]

    label = "class"

    @property
    def labels(self) -> pl.Series:
        return pl.Series(self.label, self.names, pl.String)

    @property
    def names(self) -> list[str]:
        return list(self.classes[1:] if self.link == LOGIT else self.classes)

    def _prediction(self, raw: list[pl.Expr]) -> pl.Expr:
        if self.link == LOGIT:
            chances = pl.concat_arr(self.link.inverse(-raw[0]), self.link.inverse(raw[0]))
        else:
            chances = self.link.inverse(pl.concat_arr(raw))
        return chances.arr.to_struct(list(self.classes))

    def _class(self, raw: list[pl.Expr]) -> pl.Expr:
        code = (raw[0] > 0).cast(pl.UInt32) if self.link == LOGIT else pl.concat_arr(raw).arr.arg_max()
        return code.replace_strict(range(len(self.classes)), self.classes, return_dtype=pl.String)

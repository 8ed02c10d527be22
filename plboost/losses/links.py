"""From the raw scale, on which trees add up, to the scale of the target."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import polars as pl

LinkName = Literal["identity", "log", "logit", "softmax"]


class Link(NamedTuple):
    name: LinkName
    #: Of a column of numbers or, for softmax, of an Array column with an element for each class.
    inverse: Callable[[pl.Expr], pl.Expr]


def _same(raw: pl.Expr) -> pl.Expr:
    return raw


def _exp(raw: pl.Expr) -> pl.Expr:
    return raw.exp()


def _logistic(raw: pl.Expr) -> pl.Expr:
    return 1.0 / (1.0 + (-raw).exp())


def _softmax(raw: pl.Expr) -> pl.Expr:
    # As a struct's field, each step is computed once, though the next reads it twice.
    row = pl.field("row")
    odds = pl.struct(row=raw).struct.with_fields((row - row.arr.max()).arr.eval(pl.element().exp()))
    return odds.struct.with_fields(row / row.arr.sum()).struct.field("row")


IDENTITY, LOG = Link("identity", _same), Link("log", _exp)
LOGIT, SOFTMAX = Link("logit", _logistic), Link("softmax", _softmax)
LINKS: dict[str, Link] = {link.name: link for link in (IDENTITY, LOG, LOGIT, SOFTMAX)}

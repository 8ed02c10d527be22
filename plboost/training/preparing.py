"""From tables to loaded rows: find the classes, survey the features, choose their bins, and load."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np
import polars as pl

from plboost.data.category_groups import Tallier, group_categories, merge_tallies
from plboost.data.choose_bins import Binned, bins_in_declared_order, choose_all_bins
from plboost.data.derived import Derived, inputs_of, origins
from plboost.data.recipes import Listed, derive, nested_parts
from plboost.data.roles import Roles
from plboost.data.schema import Feature
from plboost.data.survey import Batch, Survey
from plboost.data.targets import Audit
from plboost.data.trend import time_as_float
from plboost.data.units import Units, find_copies
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.training.holdouts import Splitter
from plboost.training.options import Settings
from plboost.training.table import Loading, Reading, Table
from plboost.trees.booster import Booster


def _survey_piece(
    roles: Roles, loss: Loss, names: Sequence[str], table_rows: int | None, batches: Iterator[Batch]
) -> tuple[Survey, Audit]:
    survey, audit = None, Audit({})
    for rows, numbers in batches:
        survey = (survey or Survey.empty(rows, names)).extended(rows, numbers)
        audit = audit.merged(Audit.of(rows, roles, loss))
    assert survey is not None
    return survey.trimmed(table_rows), audit


class Prepared:
    """A fit's tables, and all that is known of their columns."""

    def __init__(
        self,
        source: Source,
        table: Table,
        validation: tuple[Table, Roles] | None,
        roles: Roles,
        loss: Loss,
        earlier: Booster | None,
        seed: int,
    ) -> None:
        self.table, self.roles, self.earlier = table, roles, earlier
        self.validation: Table | None
        self.validation, self._validation_roles = validation or (None, roles)
        self._source, self._loss, self._seed = source, loss, seed
        with source.reading():
            self._schema = roles.with_computed(source.frame).collect_schema()
        #: The derived features that every model of this fit has.
        self.given = nested_parts(roles.features, self._schema) if earlier is None else earlier.derived
        self.derived, self._binned = self.given, dict[str, Binned]()
        self._survey, self._weighted = self._take_survey(table, inputs_of(roles.features, self.given), "data")
        self.rows, self.sample = self._survey.rows, self._survey.sample
        if self.validation is not None:
            held_out, self._weighted_validation = self._take_survey(self.validation, (), "validation data")
            self._validation_rows = held_out.rows

    def _take_survey(self, table: Table, inputs: Sequence[Feature], what: str) -> tuple[Survey, bool]:
        """The survey, and whether weights differ."""
        names = [each.name for each in inputs if each.type != "nested"]
        roles = self.roles if table is self.table else self._validation_roles
        visit = partial(_survey_piece, roles, self._loss, names, table.known_rows)
        surveys, audits = zip(*table.scan(Reading(roles, self.derived), visit), strict=True)
        survey, audit = reduce(Survey.merged, surveys).trimmed(), reduce(Audit.merged, audits)
        with self._source.reading() if table is self.table else nullcontext():  # names the file
            audit.require_clean(survey.rows, roles, self._loss, what)
        if (np.diff(survey.numbers) < 0).any():
            order = survey.numbers.argsort()
            survey = replace(survey, sample=survey.sample[order], numbers=survey.numbers[order])
        return survey, audit.least_weight < audit.greatest_weight

    @cached_property
    def _units(self) -> Units:
        roles = self.roles
        if roles.group is not None:
            return Units(self._seed, ((roles.group, None),))
        inputs = [
            each for each in inputs_of(roles.features, self.given) if each.type not in ("nested", "empty")
        ]
        return find_copies(self.sample, [each.name for each in inputs], roles.target, self.rows, self._seed)

    @property
    def time(self) -> Feature | None:
        return None if self.roles.time is None else Feature.of(self.roles.time, self._schema[self.roles.time])

    @cached_property
    def splitter(self) -> Splitter:
        times = (
            None if self.time is None else self.sample.select(time_as_float(self.time)).to_series().to_numpy()
        )
        return Splitter(
            self._units.keys(self.sample, self._survey.numbers),
            times,
            self.roles.group is not None,
            self.rows,
        )

    def with_recipes(self, listed: Sequence[Listed]) -> tuple[Derived, ...]:
        return derive(self.roles.features, self.given, listed, self._schema)

    def load(self, settings: Settings) -> None:
        """Get ready for shards with the derived features in `settings`, or with the first of them."""
        self.derived = self.with_recipes(settings.derived)
        inputs = inputs_of(self.roles.features, self.derived)
        self._bin(
            [
                each
                for each in inputs[: len(self.roles.features) + len(self.given)]
                if each.name not in self._binned
            ],
            self._survey,
            settings,
        )
        if later := [each for each in inputs if each.name not in self._binned]:
            self._bin(later, self._take_survey(self.table, later, "data")[0], settings)
        usable = tuple(each for each in self.inputs(settings) if each.is_usable)
        # Finding copies takes time, and only holdouts and target statistics need it.
        units = self._units if "_units" in vars(self) or self.roles.group is not None else Units(self._seed)
        reading, by_query = Reading(self.roles, self.derived), not self._loss.is_row_by_row
        loading = Loading(reading, usable, units, self.earlier, self._weighted, by_query)
        self.table.scale_weights(self.table.load(loading) / self.rows)
        if self.validation is not None:
            plain = tuple(each._replace(out_of_fold=None) for each in usable)
            units = units if by_query else Units(self._seed)
            reading = Reading(self._validation_roles, self.derived)
            loading = Loading(reading, plain, units, self.earlier, self._weighted_validation, by_query)
            self.validation.scale_weights(self.validation.load(loading) / self._validation_rows)

    def _bin(self, inputs: Sequence[Feature], survey: Survey, settings: Settings) -> None:
        roles = self.roles if self._weighted else replace(self.roles, weight=None)
        weights = None if roles.weight is None else survey.sample[roles.weight].cast(pl.Float64).to_numpy()
        free = []
        for feature in inputs:
            dtype = self._schema[feature.name] if settings.monotone.get(feature.name) else None
            if isinstance(dtype, pl.Enum):
                self._binned[feature.name] = bins_in_declared_order(feature, dtype, settings.max_bins)
            else:
                free.append(feature)
        chosen = list(zip(free, choose_all_bins(survey, free, weights, settings.max_bins), strict=True))
        self._binned |= {feature.name: binned for feature, binned in chosen if binned}
        crowded = [feature for feature, binned in chosen if not binned]
        if crowded:
            tallier = Tallier.of(
                survey.sample, [each.name for each in crowded], roles, self._units, self.rows
            )
            pieces = self.table.scan(Reading(self.roles, self.derived), tallier)
            pairs = {each.feature.name for each in self.derived if each.recipe == "pair"}
            for feature in crowded:
                tally = merge_tallies([piece[feature.name] for piece in pieces])
                limits = settings.max_bins, settings.category_groups
                self._binned[feature.name] = group_categories(
                    feature, tally, *limits, all_rare=feature.name in pairs
                )

    def inputs(self, settings: Settings) -> list[Binned]:
        """Those of a model with these settings."""
        inputs = inputs_of(self.roles.features, self.with_recipes(settings.derived))
        return [self._binned[each.name] for each in inputs]

    def origins(self, settings: Settings) -> list[tuple[str, ...]]:
        """The user's columns behind each of its usable inputs."""
        found = origins(self.roles.features, self.derived)
        return [found[each.feature.name] for each in self.inputs(settings) if each.is_usable]

    def features(self) -> tuple[Feature, ...]:
        """As a model records them. Those of an earlier model stay, unless they were empty."""
        features = self.roles.features
        pairs = zip(features if self.earlier is None else self.earlier.features, features, strict=True)
        is_new = self.earlier is None
        return tuple(
            self._binned[new.name].feature if is_new or old.type == "empty" else old for old, new in pairs
        )

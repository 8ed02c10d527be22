"""Count the default checks' false alarms on ordinary change, and their catches of broken feeds.

    python benchmarks/checks.py FOLDER...    # each with Parquet tables, and a catalog.json that gives targets

Feeds go through the job's own tally and checks, and are not written anywhere. Each table has these models:
one of a random half of its rows; one of its earlier half, if it has dates; and, for each text column, one
without each of that column's commonest values. Every alarm on an ordinary feed is printed. A month or a value
with too few rows to be judged passes by rule, and is left out.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import polars as pl
import polars.selectors as cs

import plboost as pb
from plboost.evaluation.watch import Watch
from plboost.jobs.checks import Inspection
from plboost.jobs.faults import FEWEST_ROWS
from plboost.jobs.tally import Tally

MOST_TRAINING_ROWS, BROKEN_ROWS = 20_000, 2000
MONTH_NUMBERS = ["month", "mnth", "Mo Sold"]
NUMBER_FAULTS = {
    **{
        f"times {factor}": lambda x, by=factor: x.cast(pl.Float64) * by for factor in (1000, 100, 0.01, 0.001)
    },
    **{f"all {value}": lambda x, to=value: pl.lit(to) for value in (-999, 99999, -1, 0)},
}
TEXT_FAULTS = {
    "another case": lambda x: (
        pl.when(x == x.str.to_uppercase()).then(x.str.to_lowercase()).otherwise(x.str.to_uppercase())
    ),
    "padded": lambda x: x + " ",
    "prefixed": lambda x: "code:" + x,
    "all N/A": lambda x: pl.lit("N/A"),
}
DATE_FAULTS = {f"all {year}": lambda x, to=year: pl.date(to, 1, 1) for year in (1970, 9999)}


class Judge:
    def __init__(self, training, target, trees):
        training = training.filter(pl.int_range(pl.len()).shuffle(0) < MOST_TRAINING_ROWS)
        training = training.with_columns(pl.col(target).rank())  # one cheap loss then serves every table
        self.training, self.model = training, pb.fit(training, target, n_estimators=trees, learning_rate=0.3)
        self.watch = Watch(self.model.booster, self.model.record.profile)
        self.inspection = Inspection(True, self.watch)

    def failures(self, feed):
        tally = Tally(self.watch, self.inspection.sampled)
        tally.add(feed, self.model.scorer)
        return list(self.inspection.failures(tally))


def segments(rows, keys):
    for key in keys:
        large = rows.filter(pl.len().over(key) >= FEWEST_ROWS)
        for (value,), feed in large.group_by(key.alias("segment"), maintain_order=True):
            yield f"{key.meta.output_name()} = {value}", feed


def ordinary_feeds(rows, whole, target, args):
    """(kind, judge, label, feed)"""
    texts, dates = (cs.expand_selector(rows, kind) for kind in (cs.string(), cs.date() | cs.datetime()))
    months = [pl.col(name).dt.truncate("1mo") for name in dates]
    months += [pl.col(name) for name in MONTH_NUMBERS if name in rows]
    for kind, keys in [("a month", months), ("a value of a text column", map(pl.col, texts))]:
        yield from ((kind, whole, *each) for each in segments(rows, keys))
    for size in (1, 5, 30, 100):
        for start in range(0, len(rows), len(rows) // 10):
            yield "a tiny batch", whole, f"{size} rows from {start}", rows.slice(start, size)
    for name in dates[:1]:
        is_early = pl.col(name) < pl.col(name).sort().get(pl.len() // 2)
        early, later = Judge(rows.filter(is_early), target, args.trees), rows.filter(~is_early)
        for kind, period in [("a later day", "1d"), ("a later month", "1mo"), ("a later year", "1y")]:
            yield from ((kind, early, *each) for each in segments(later, [pl.col(name).dt.truncate(period)]))
    for name in (name for name in texts if name != target):
        for value in (
            rows[name].drop_nulls().value_counts().sort("count", name, descending=True)[name][: args.new]
        ):
            is_new = pl.col(name).eq_missing(value)
            if (
                len(new := rows.filter(is_new)) <= len(rows) / 2
                and rows.filter(~is_new)[target].n_unique() > 1
            ):
                judge = Judge(rows.filter(~is_new), target, args.trees)
                yield "a new value, among the others", judge, f"{name} = {value}", rows[:100_000]
                yield "a new value, alone", judge, f"{name} = {value}", new


def broken_feeds(judge, rows):
    """(kind, column, feed), for each column that matters and each fault that changes most of its values."""
    for index in judge.inspection.sampled:
        name = judge.watch.gauges[index].feature.name
        dtype, trained = rows.schema[name], judge.training[name]
        faults = TEXT_FAULTS if dtype == pl.String else DATE_FAULTS if dtype.is_temporal() else NUMBER_FAULTS
        for kind, fault in (
            faults | ({} if trained.has_nulls() else {"all null": lambda x: pl.lit(None)})
        ).items():
            feed = rows.with_columns(fault(pl.col(name)).alias(name))
            was_usual = (
                kind.startswith("all") and trained.cast(pl.String).str.strip_suffix(".0").eq(kind[4:]).any()
            )
            if not was_usual and (dtype != pl.String or feed[name].ne_missing(rows[name]).mean() > 0.5):
                yield kind, name, feed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    parser.add_argument("--trees", type=int, default=20)
    parser.add_argument("--new", type=int, default=2, help="how many values of each text column to hold out")
    parser.add_argument("--misses", action="store_true", help="print each broken feed that passes")
    args = parser.parse_args()
    ordinary, alarms, broken, caught = Counter(), Counter(), Counter(), Counter()
    for folder in args.folders:
        for table, entry in json.loads((folder / "catalog.json").read_text()).items():
            if table not in (args.only or [table]):
                continue
            target, in_half = entry["target"], pl.int_range(pl.len()).shuffle(1) % 2 == 0
            rows = pl.read_parquet(folder / f"{table}.parquet").drop_nulls(target)
            whole = Judge(rows.filter(in_half), target, args.trees)
            for kind, judge, label, feed in ordinary_feeds(rows, whole, target, args):
                ordinary[kind] += 1
                if failures := judge.failures(feed):
                    alarms[kind] += 1
                    print(f"{table}, {kind}, {label} ({len(feed):,} rows): {failures[0].message}", flush=True)
            others = rows.filter(~in_half)
            for kind, name, feed in broken_feeds(whole, others.sample(min(BROKEN_ROWS, len(others)), seed=0)):
                broken[kind] += 1
                if name in [failure.column for failure in whole.failures(feed)]:
                    caught[kind] += 1
                elif args.misses:
                    print(f"{table}: missed {name}, {kind}")
    for heading, tried, stopped in [("Ordinary feed", ordinary, alarms), ("Broken feed", broken, caught)]:
        print(f"\n| {heading} | Tried | Stopped |\n|---|---|---|")
        print("\n".join(f"| {kind} | {count:,} | {stopped[kind]:,} |" for kind, count in tried.items()))


if __name__ == "__main__":
    main()

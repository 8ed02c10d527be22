"""Random sequences of jobs, retries, overlaps and failures, against a dictionary of the expected rows."""

import itertools
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from lakehouse import Target

import plboost as pb
from plboost.io.publish import delta, folder_swap, iceberg

SCHEMA = pl.Schema({"id": pl.Int64, "age": pl.Float64, "region": pl.String})
REGIONS = st.sampled_from(["007", "north", "a/é b", None])
COMMITS = {
    "folder": (folder_swap, "put_in_place"),
    "delta": (delta.DeltaDestination, "_send"),
    "iceberg": (iceberg.ResolvingCatalog, "commit_table"),
}


class Jobs(RuleBasedStateMachine):
    """`expected` maps each row's id to its age and region. A job is its rows and its options."""

    def __init__(self, kind):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.target = Target(kind, Path(self.folder.name))
        self.expected, self.landed, self.jobs, self.serial = {}, set(), [], itertools.count()

    def teardown(self):
        self.folder.cleanup()

    def draw_job(self, data):
        modes = ["append", "overwrite_partitions", "by region", "overwrite"]
        mode = data.draw(st.sampled_from(modes + ["merge", "by row"] * (self.target.kind != "folder")))
        regions = data.draw(st.lists(REGIONS, min_size=0 if self.jobs else 1, max_size=3))
        rows = {next(self.serial): (float(len(self.jobs)), region) for region in regions}
        how = {"mode": mode}
        if mode == "append":
            how["job_id"] = f"job {len(self.jobs)}"
        elif mode == "merge":
            how["key"] = "id"
            rows |= {id: (-1.0, data.draw(REGIONS)) for id in sorted(self.expected)[::2]}
        elif mode == "by region":
            how = {"mode": "overwrite", "replace_where": "region IS NULL OR region = 'north'"}
        elif mode == "by row":
            how = {"mode": "overwrite", "replace_where": "id >= 3"}
        self.jobs.append((rows, how))
        return rows, how

    def outcome(self, rows, how):
        """The rows after this job, or None if it must be refused."""
        goes = {
            "append": lambda id, region: False,
            "merge": lambda id, region: id in rows,
            "overwrite": lambda id, region: True,
            "overwrite_partitions": lambda id, region: region in {each for _, each in rows.values()},
            "region IS NULL OR region = 'north'": lambda id, region: region in (None, "north"),
            "id >= 3": lambda id, region: id >= 3,
        }[how.get("replace_where", how["mode"])]
        if "replace_where" in how and not all(goes(id, region) for id, (_, region) in rows.items()):
            return None
        if how == {"mode": "overwrite"} and self.expected and not rows:
            return None
        if how.get("job_id") in self.landed:
            return self.expected
        return {id: row for id, row in self.expected.items() if not goes(id, row[1])} | rows

    def run(self, rows, how, *, meanwhile=lambda: None, fault=None):
        frame = pl.DataFrame([(id, *row) for id, row in rows.items()], SCHEMA, orient="row")
        owner, name = COMMITS[self.target.kind]
        commit, reached = getattr(owner, name), []

        def failing_commit(*arguments):
            reached.append(fault)
            if fault == "after the commit":
                commit(*arguments)
            raise KeyboardInterrupt

        def before_commit():
            meanwhile()
            if fault == "before the commit":
                reached.append(fault)
                raise KeyboardInterrupt

        try:
            with patch.object(owner, name, failing_commit) if fault else nullcontext():
                outcome = self.target.open(**how).publish(frame.lazy(), before_commit)
            assert outcome.already_landed == (how.get("job_id") in self.landed)
        except pb.PlboostError:
            assert self.outcome(rows, how) is None
            return
        except KeyboardInterrupt:
            if reached != ["after the commit"]:
                return
        self.expected = self.outcome(rows, how)
        assert self.expected is not None
        if rows and "job_id" in how:
            self.landed.add(how["job_id"])

    @rule(
        data=st.data(),
        fault=st.sampled_from([None, "before the commit", "at the commit", "after the commit"]),
    )
    def new_job(self, data, fault):
        self.run(*self.draw_job(data), fault=fault)

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def retry(self, data):
        rows, how = data.draw(st.sampled_from(self.jobs))
        if how["mode"] != "append" or how["job_id"] in self.landed or self.expected.keys().isdisjoint(rows):
            self.run(rows, how)

    @rule(data=st.data())
    def overlap(self, data):
        slow, quick = self.draw_job(data), self.draw_job(data)
        # A whole overwrite makes others wait, and the files that deltalake writes itself count as a stranger's.
        is_rewrite = quick[1]["mode"] == "merge" or quick[1].get("replace_where") == "id >= 3"
        if slow[1] != {"mode": "overwrite"} and not (self.target.kind == "delta" and is_rewrite):
            self.run(*slow, meanwhile=lambda: self.run(*quick))

    @invariant()
    def holds_the_expected_rows_and_nothing_else(self):
        rows = self.target.read().select(*SCHEMA).rows() if self.target.exists() else []
        assert rows == [(id, *row) for id, row in sorted(self.expected.items())]
        assert not [stray for stray in self.target.strays() if ".plboost" not in stray]


@pytest.mark.parametrize("kind", ["folder", "delta", "iceberg"])
def test_any_sequence_of_jobs_leaves_the_expected_rows(kind):
    quick = settings(
        max_examples=12 if kind == "folder" else 5,
        stateful_step_count=10,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Jobs(kind), settings=quick)

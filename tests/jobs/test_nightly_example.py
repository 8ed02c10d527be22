"""examples/delta_job.py ends with the right table."""

import runpy
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal


def test_three_nights_a_retry_a_backfill_and_a_correction(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "delta_job.py")
    depots = {day: ("007", "012", "099")[: 2 + (day == 4)] for day in range(1, 6)}
    feed = pl.concat(example["deliveries"](day, names) for day, names in depots.items())
    feed = feed.with_columns(pl.col("km") + 5 * pl.col("parcel").is_between(6000, 6009))
    expected = feed.select("day", "parcel", example["model"].expr())
    assert_frame_equal(example["published"], expected, check_column_order=False)
    printed = capsys.readouterr().out
    assert (printed.count("Scored "), printed.count("Nothing was published")) == (6, 1)

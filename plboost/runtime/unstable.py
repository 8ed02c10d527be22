"""Settings that Polars marks as unstable and that several stages need."""

import polars as pl

UNOPTIMISED = pl.QueryOptFlags.none()

"""Forecast four weeks of daily sales, with an interval. The shops are simulated, and grow by 20% a year."""

from datetime import date, timedelta

import numpy as np
import polars as pl

import plboost as pb

AHEAD = 28
rng, last = np.random.default_rng(0), date(2025, 12, 31)
days = pl.select(day=pl.date_range(date(2024, 1, 1), last))
shops = pl.DataFrame({"shop": ["harbour", "market", "station"], "size": [200, 500, 900]})
sales = shops.join(days, how="cross", maintain_order="left_right")
years, is_weekend = pl.int_range(pl.len()).over("shop") / 365, pl.col("day").dt.weekday() > 5
usual = pl.col("size") * 1.2**years * (1 + 0.4 * is_weekend)
sales = sales.select("shop", "day", units=usual * pl.Series(rng.lognormal(0, 0.1, sales.height)))

# Lags are your own expressions. Each reaches back as far as the forecast looks ahead, so it will be known.
known = pl.col("units").shift(AHEAD)
sales = sales.with_columns(
    same_weekday=known.over("shop", order_by="day"),
    weekly_mean=known.rolling_mean(7).over("shop", order_by="day"),
)

is_past = pl.col("day") <= last - timedelta(AHEAD)
model = pb.fit(sales.filter(is_past), "units", time="day", loss=pb.Quantile([0.05, 0.5, 0.95]))
print(model)

future = sales.filter(~is_past)
low, middle, high = model.predict(future).struct.unnest()
coverage = future["units"].is_between(low, high).mean()
print(
    f"Mean error {(middle / future['units'] - 1).abs().mean():.1%}; {coverage:.0%} of days are in the interval."
)

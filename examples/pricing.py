"""Price a motor portfolio as claim frequency times claim severity. The portfolio is simulated."""

import numpy as np
import polars as pl

import plboost as pb

rng, n = np.random.default_rng(0), 300_000
policies = pl.DataFrame(
    {
        "policy": np.arange(n),
        "driver_age": rng.integers(18, 85, n),
        "bonus_malus": rng.integers(50, 150, n),
        "vehicle": rng.choice(["city", "family", "sport", "van"], n, p=[0.4, 0.35, 0.1, 0.15]),
        "years": rng.uniform(0.1, 1, n),
    }
).with_columns(
    true_rate=0.04 * (pl.col("bonus_malus") / 70).exp() * (1 + (pl.col("driver_age") < 25)),
    true_cost=pl.col("vehicle").replace_strict(
        {"city": 1200.0, "family": 1600.0, "sport": 4000.0, "van": 2200.0}
    ),
)
policies = policies.with_columns(claims=rng.poisson(policies["true_rate"] * policies["years"]))
claims = policies[np.arange(n).repeat(policies["claims"])]
claims = claims.with_columns(amount=claims["true_cost"] * rng.lognormal(-0.5, 1, claims.height))

rating_factors = ["driver_age", "bonus_malus", "vehicle"]
frequency = pb.fit(
    policies,
    "claims",
    features=rating_factors,
    loss="poisson",
    exposure="years",
    monotone={"bonus_malus": 1},
)
# Gamma predicts the mean. A median or Huber model would under-price these skewed amounts.
# Stumps make it a table of relativities, which is as much as such noisy amounts can support.
severity = pb.fit(claims, "amount", features=rating_factors, loss="gamma", max_depth=1)

priced = policies.with_columns(premium=frequency.expr() * severity.expr())
true_premium = pl.col("true_rate") * pl.col("years") * pl.col("true_cost")
print(
    priced.group_by("vehicle")
    .agg(pl.col("premium").sum().round(), true=true_premium.sum().round())
    .sort("vehicle")
)
print(f"Premiums are {priced['premium'].sum() / claims['amount'].sum():.1%} of the claims paid.")

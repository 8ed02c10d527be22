"""Synthetic tables for timing."""

import numpy as np
import polars as pl


def synthetic(rows, features, seed, *, strings=0, counts=False, weights=False, classes=0):
    """Uniform, skewed, integer, correlated, mostly-null and constant columns, and a target with heavy tails.

    With `classes` the target is a code, and each class has its own mix of the signal's terms.
    """
    rng = np.random.default_rng(seed)
    u = rng.random((min(features, 10), rows), dtype=np.float32)
    signal = 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]
    signal += 4 * u[5] * (u[6] > 0.5) + 3 * np.abs(u[7] - u[8])
    columns = {}
    for index in range(features):
        base = u[index] if index < len(u) else rng.random(rows, dtype=np.float32)
        if index >= features - strings:
            levels = (8, 40, 200)[index % 3]
            codes = (base**2 * levels).astype(np.int64)
            signal = signal + np.random.default_rng(index).normal(size=levels)[codes]
            columns[f"x{index}"] = pl.Series([f"level {code}" for code in range(levels)]).gather(codes)
            continue
        columns[f"x{index}"] = {
            3: lambda x: np.exp(12 * x),
            4: lambda x: (x * 50).astype(np.int32),
            7: lambda x: 1 / (1.001 - x),
            10: lambda x: u[0] + 0.2 * x,
            11: lambda x: (x * 5).astype(np.int32),
            12: lambda x: pl.Series(np.where(x < 0.9, np.nan, x), nan_to_null=True),
            13: lambda x: np.ones_like(x),
            14: lambda x: (x * 1e6).astype(np.int64),
            15: lambda x: (x < 0.1).astype(np.int8),
        }.get(index % 20, lambda x: x)(base)
    y = rng.poisson(np.exp(signal / 8 - 2)) if counts else signal + rng.standard_t(3, rows)
    if classes:
        terms = np.array([np.sin(np.pi * u[0] * u[1]), abs(u[2] - 0.5), u[3], u[4], u[5] * (u[6] > 0.5)])
        odds = np.random.default_rng(classes).normal(0, 3, (classes, 5)) @ (
            terms - terms.mean(axis=1)[:, None]
        )
        y = (odds + rng.gumbel(size=odds.shape)).argmax(axis=0)
    return pl.DataFrame(
        columns
        | {"y": y.astype(np.int32 if classes else np.float64)}
        | ({"w": rng.random(rows) + 0.1} if weights else {})
    )


def four_columns(rows, seed):
    """Two numbers and two text columns, of 12 and 150 names."""
    rng = np.random.default_rng(seed)
    price, age = rng.lognormal(3, 1, rows), rng.integers(18, 90, rows)
    region, product = ((rng.random(rows) ** 2 * count).astype(np.int64) for count in (12, 150))
    effects = np.random.default_rng(0).normal(size=(2, 150))
    y = np.log(price) * (1 + effects[0, region] / 2) + effects[1, product] + abs(age - 45) / 10
    return pl.DataFrame(
        {
            "price": price,
            "age": age,
            "region": pl.Series([f"region {code}" for code in range(12)]).gather(region),
            "product": pl.Series([f"product {code}" for code in range(150)]).gather(product),
            "y": y + rng.standard_t(3, rows),
        }
    )


def one_hot(rows, seed):
    """Ten numbers, and six categories as 124 columns of 0 and 1."""
    rng, table = np.random.default_rng(seed), synthetic(rows, 10, seed)
    for count in (4, 8, 12, 20, 30, 50):
        codes = (rng.random(rows) ** 2 * count).astype(np.int64)
        flags = {f"{count}_{code}": (codes == code).astype(np.uint8) for code in range(count)}
        table = table.with_columns(
            **flags, y=table["y"] + np.random.default_rng(count).normal(size=count)[codes]
        )
    return table


def mostly_zero(rows, seed):
    """A hundred amounts, each of which one row in thirty has."""
    rng = np.random.default_rng(seed)
    amounts = (rng.lognormal(size=(rows, 100)) * (rng.random((rows, 100)) < 1 / 30)).astype(np.float32)
    y = np.log1p(amounts) @ np.random.default_rng(0).normal(size=100) + rng.normal(size=rows) / 2
    return pl.DataFrame(amounts).with_columns(y=y)


def drawn(rows, features, design, seed):
    """A table that nothing was tuned to: `design` draws each column's kind and its part in the target."""
    rng, plan, columns, y = np.random.default_rng(seed), np.random.default_rng(design), {}, 0.0
    kinds = [
        lambda z: z,
        lambda z: z.astype(np.float32),
        lambda z: np.exp(2 * z).round(2),
        lambda z: rng.poisson(np.exp(1 + z)),
        lambda z: z > 1,
        lambda z: pl.Series(np.where(rng.random(rows) < 0.2, np.nan, z), nan_to_null=True),
        lambda z: pl.Series(np.abs(z * 8).astype(np.int64)).cast(pl.String),
    ]
    before = common = rng.normal(size=rows)
    for index in range(features):
        z = 0.4 * common + rng.normal(size=rows)
        columns[f"x{index}"] = kinds[plan.integers(len(kinds))](z)
        own, shared, bend = plan.normal(size=3)
        y, before = y + (own * np.tanh(z + bend) + shared * z * (before > bend) / 2) * 4 / (index + 4), z
    return pl.DataFrame(columns | {"y": y + rng.standard_t(3, rows)})


SHAPE = {"trees": 100, "depth": 6, "rate": 0.1, "leaf_rows": 20}
#: plboost samples rows and features by default. These options make it do the work that LightGBM does.
UNSAMPLED = {"subsample": 1.0, "max_features": 1.0, "l2_regularization": 0.0}
CLASSES = {"log_loss": 2, "softmax": 7}


def for_loss(rows, features, seed, loss, **more):
    """A synthetic table whose target suits the loss."""
    return synthetic(rows, features, seed, counts=loss == "poisson", classes=CLASSES.get(loss, 0), **more)

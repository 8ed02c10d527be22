"""Fitting beside LightGBM, XGBoost, CatBoost and scikit-learn, in one process, with nothing sampled."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import read, split
from peers import PEERS, Problem, plboost, timed
from tables import SHAPE, UNSAMPLED, drawn, for_loss, four_columns, mostly_zero, one_hot

MILLION = 1_000_000
HEADER = "| Work | plboost | Peer | Ratio | Notes |\n|---|---|---|---|---|"


@dataclass
class Result:
    work: str
    ours: float
    peer: str
    theirs: float
    note: str = ""
    unit: str = "s"

    def __str__(self):
        amounts = f"{self.ours:.3g} {self.unit} | {self.peer} {self.theirs:.3g} {self.unit}"
        return f"| {self.work} | {amounts} | {self.theirs / self.ours:.2f} | {self.note} |"


def made(rows, features, seed, *, loss="squared_error", depth=6, strings=0, weights=False, monotone=False):
    table = partial(for_loss, features=features, loss=loss, strings=strings, weights=weights)
    return Problem(
        table(rows, seed=seed),
        table(100_000, seed=seed + 1),
        weight="w" if weights else None,
        loss=loss,
        shape=SHAPE | {"depth": depth},
        monotone={"x3": 1, "x4": 1} if monotone else {},
        delta=3.0,  # about where plboost's own delta ends
    )


def of_table(table, rows, seed, loss="squared_error"):
    return Problem(table(rows, seed=seed), table(100_000, seed=seed + 1), loss=loss, shape=SHAPE, delta=3.0)


def new_shapes(seed):
    """Each seed gives other sizes and other kinds of column."""
    random = np.random.default_rng(seed)
    for design, loss in enumerate(["squared_error", "absolute_error", "huber"], 3 * seed):
        rows, features = int(random.integers(3, 13)) * 100_000, int(random.integers(8, 41))
        table = partial(drawn, features=features, design=design)
        yield f"a drawn {rows // 1000}k x {features}, {loss}", partial(of_table, table, rows, seed, loss)


def real(folder, name, seed, loss):
    table, target, weight = read(folder, name)
    return Problem(*split(table, seed), target, weight, loss, SHAPE)


def fit_cases(seed, folder):
    big = partial(made, MILLION, 20, seed)
    cases = {
        "1M x 20, squared": big,
        "1M x 20, absolute": partial(big, loss="absolute_error"),
        "1M x 20, quantile 0.9": partial(big, loss="quantile"),
        "1M x 20, Huber": partial(big, loss="huber"),
        "1M x 20, weighted squared": partial(big, weights=True),
        "1M x 20, weighted Huber": partial(big, weights=True, loss="huber"),
        "1M x 20, Poisson": partial(big, loss="poisson"),
        "1M x 20, binary": partial(big, loss="log_loss"),
        "1M x 20, 7 classes": partial(big, loss="softmax"),
        "80k x 300": partial(made, 80_000, 300, seed),
        "500k x 30, depth 10": partial(made, 500_000, 30, seed, depth=10),
        "1.5M x 4, two of text": partial(of_table, four_columns, 1_500_000, seed),
        "400k x 134, one-hot": partial(of_table, one_hot, 400_000, seed),
        "500k x 100, mostly 0": partial(of_table, mostly_zero, 500_000, seed),
    } | dict(new_shapes(seed))
    cases |= {f"{rows:,} x 20": partial(made, rows, 20, seed) for rows in (20_000, 5000, 1000)}
    cases["10,000 x 20, five of text"] = partial(made, 10_000, 20, seed, strings=5)
    if folder:
        cases["nyc_flights"] = partial(real, folder, "nyc_flights", seed, "squared_error")
        cases["fremtpl2_freq, weighted Poisson"] = partial(real, folder, "fremtpl2_freq", seed, "poisson")
    return cases


def time_fit(problem, contender):
    model, seconds = timed(contender.fit, budget=2.0, most=12)
    return seconds, problem.error(contender.predict(model, contender.prepare(problem.test)))


def compare_fit(name, problem, peers, repeats):
    """A shared machine's speed drifts, so plboost and the fastest peer take turns. The median pair counts."""
    plboost(problem, n_estimators=2, **UNSAMPLED).fit()  # loads or compiles the kernels
    ours = plboost(problem, **UNSAMPLED)
    contenders = {peer: PEERS[peer](problem) for peer in ["LightGBM", *peers]}
    found = {peer: time_fit(problem, contender) for peer, contender in contenders.items() if contender}
    fastest, unit = min(found, key=found.get), found["LightGBM"][1]
    seconds, error = time_fit(problem, ours)
    pairs = [(seconds, found[fastest][0])]
    for _ in range(repeats - 1):
        theirs = time_fit(problem, contenders[fastest])[0]
        pairs.append((time_fit(problem, ours)[0], theirs))
    pairs.sort(key=lambda pair: pair[1] / pair[0])
    spread = ", ".join(f"{theirs / own:.2f}" for own, theirs in pairs)
    each = (f"{peer} {spent:.3g} s, loss {loss / unit:.3f}" for peer, (spent, loss) in found.items())
    note = "; ".join([f"ratios {spread}", f"loss {error / unit:.3f} of LightGBM's", *each])
    seconds, theirs = pairs[(repeats - 1) // 2]
    return Result(f"Fit {name}", seconds, fastest, theirs, note=note)


def wanted(name, args):
    return not args.only or any(text in name for text in args.only)


def results(args):
    for name, make in fit_cases(args.seed, args.data).items():
        if wanted(f"Fit {name}", args):
            yield compare_fit(name, make(), args.peers, args.repeats)


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder with nyc_flights, fremtpl2_freq and catalog.json")
    parser.add_argument("--only", nargs="+", help="run the rows whose name holds one of these")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="to fit, beside LightGBM")
    parser.add_argument("--repeats", type=int, default=3, help="of each fit, in turns with the fastest peer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", help="where run.py writes its chart")
    return parser.parse_args()

"""The main table of docs/performance.md, and its chart.

python benchmarks/run.py --data DATA [--chart docs/images/speed.png]
"""

from importlib.metadata import version
from itertools import chain

import altair as alt
import catboost
import lightgbm
import polars as pl
import processes
import speed
import xgboost


def draw(results, path):
    ratios = pl.DataFrame(
        {
            "work": f"{result.work} ({result.peer})",
            "ratio": result.theirs / result.ours,
        }
        for result in results
        if result.work.startswith(("Fit", "Score")) and result.peer != "limit"
    )
    base = alt.Chart(ratios, width=420).encode(alt.Y("work", sort=None, title=None).axis(labelLimit=320))
    bars = base.mark_bar().encode(alt.X("ratio", title="Times faster than the peer named"))
    bars.save(path, scale_factor=1.5)


if __name__ == "__main__":
    arguments = speed.parse_arguments(__doc__)
    versions = [f"{name} {version(name)}" for name in ("polars", "numba", "scikit-learn")]
    versions += [f"{peer.__name__} {peer.__version__}" for peer in (lightgbm, xgboost, catboost)]
    print(f"{', '.join(versions)}; {pl.thread_pool_size()} threads\n\n{speed.HEADER}")
    found = []
    for result in chain(speed.results(arguments), processes.results(arguments)):
        found.append(result)
        print(result, flush=True)
    if arguments.chart:
        draw(found, arguments.chart)

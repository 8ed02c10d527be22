"""The tables of docs/performance.md that set plboost beside its peers and on more cores, and the chart.

python benchmarks/run.py [--data DATA] [--only TEXT ...] [--chart docs/images/speed.png]
"""

from importlib.metadata import version
from itertools import chain

import altair as alt
import cores
import critical_path
import imports
import polars as pl
import processes
import scoring
import speed


def draw(results, path):
    ratios = pl.DataFrame(
        {"work": f"{result.work} ({result.peer})", "ratio": result.theirs / result.ours}
        for result in results
        if result.work.startswith("Fit")
    )
    title = f"Times as fast as the fastest peer, on {pl.thread_pool_size()} cores, nothing sampled"
    work = alt.Y("work", sort=None, title=None).axis(labelLimit=320)
    bars = alt.Chart(ratios, width=420).mark_bar().encode(alt.X("ratio", title=title), work)
    (bars + alt.Chart().mark_rule().encode(x=alt.datum(1))).save(path, scale_factor=1.5)


if __name__ == "__main__":
    arguments, found = speed.parse_arguments(__doc__), []
    libraries = "polars", "numba", "scikit-learn", "lightgbm", "xgboost", "catboost"
    print(*(f"{name} {version(name)}" for name in libraries), f"{pl.thread_pool_size()} threads", sep=", ")
    print(f"\n{speed.HEADER}")
    for result in chain.from_iterable(
        each.results(arguments) for each in (speed, scoring, imports, processes)
    ):
        found.append(result)
        print(result, flush=True)
    if arguments.chart:
        draw(found, arguments.chart)
    if speed.wanted("cores", arguments):
        print(
            "",
            *cores.table(list(cores.WORK), [*cores.doubling(), 8 * pl.thread_pool_size()]),
            sep="\n",
            flush=True,
        )
    if speed.wanted("critical_path", arguments):
        print("", *critical_path.table(list(critical_path.FITS), 16), sep="\n")

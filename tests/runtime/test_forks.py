"""Work that would hang in a forked process is refused there, and nothing else is."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys
import polars as pl

def query():
    return pl.select(a=pl.int_range(100_000) % 7).lazy().group_by("a").len().collect().height

def work():
    from plboost.runtime.forks import PlboostError, refuse_if_forked
    try:
        refuse_if_forked()
    except PlboostError as error:
        return print("refused" if "spawn" in str(error) else error)
    print(query())

def start(method):
    process = multiprocessing.get_context(method).Process(target=work, daemon=True)
    process.start()
    process.join(60)

if __name__ == "__main__":
    if sys.argv[1] == "early":
        import plboost.runtime.forks
    start("fork")
    query()
    start("fork")
    start("spawn")
    work()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("imported", ["early", "late"])
def test_only_a_fork_that_lost_its_threads_is_refused(imported, tmp_path):
    (script := tmp_path / "forking.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, script, imported], text=True)
    assert printed.split() == ["7", "refused", "7", "7"]

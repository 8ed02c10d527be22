"""The package as a whole: its documents and its examples."""

import doctest
import importlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from plboost.cli import main

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("module", ["plboost.fitting", "plboost.losses.base"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "docs"})
    (tmp_path / "scored.parquet").unlink(missing_ok=True)
    commands = [
        line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("plboost ")
    ]
    assert commands
    assert [main(shlex.split(command)[1:]) for command in commands] == [0] * len(commands)


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page, link)


def test_quickstart(capsys):
    runpy.run_path(ROOT / "examples" / "quickstart.py")
    assert "Scored 12,000 rows" in capsys.readouterr().out


def test_pricing_recovers_the_true_premiums():
    example = runpy.run_path(ROOT / "examples" / "pricing.py")
    totals = (
        example["priced"]
        .group_by("vehicle")
        .agg(ratio=example["pl"].col("premium").sum() / example["true_premium"].sum())
    )
    assert totals["ratio"].to_list() == pytest.approx([1] * 4, abs=0.1)


def test_robust_losses_survive_slash_noise():
    results = runpy.run_path(ROOT / "examples" / "robustness.py")["one_target"](0)
    error = {(row["noise"], row["loss"]): row["error"] for row in results}
    assert error["slash", "squared_error"] > 1.5 * max(
        error["slash", "huber"], error["slash", "absolute_error"]
    )
    assert error["normal", "huber"] < 1.05 * error["normal", "squared_error"]


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    """As in a read-only install with no home folder. Files in the folders' places stop root as well."""
    shutil.copytree(ROOT / "plboost", tmp_path / "plboost", ignore=shutil.ignore_patterns("__pycache__"))
    for package in tmp_path.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    script = (
        "import plboost.runtime.hashing as h\n"
        "print(h.__file__, len(set(h.row_keys(h.random_stream(1), 0, 9))))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed == f"{tmp_path / 'plboost' / 'runtime' / 'hashing.py'} 9\n"

"""The package as a whole: its documents and its examples."""

import doctest
import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
from engines import needs_spark, spark_session

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted((ROOT / "plboost").rglob("*.py"))
# A page's blocks are run, except one with a server's address and one below a comment <!-- not run: why -->.
BLOCK = re.compile(r"(<!-- not run: .+ -->\n+)?^ *```(python|sh)\n((?s:.*?))^ *```", re.MULTILINE)
SERVER = re.compile(r"\b(?!file:|sqlite:)[a-z0-9]+://")
# These commands made the environment that the tests run in, or are longer runs of their own.
SETUP = re.compile(r"-m venv|pip install|pytest|benchmarks/|\.ci/run")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """An empty folder, but for the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with mock.patch.dict(os.environ):
        yield tmp_path


@pytest.mark.parametrize(
    "module",
    [
        ".".join(source.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for source in SOURCES
        if ">>> " in source.read_text(encoding="utf-8")
    ],
)
def test_docstring_examples(module, clone):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


def blocks(page):
    for excuse, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not excuse and not SERVER.search(code):
            yield language, textwrap.dedent(code)


def uses_spark(page):
    return any("SparkSession" in code for _, code in blocks(page))


def shell(script):
    commands = (
        command for line in script.replace("\\\n", " ").splitlines() for command in line.split(" && ")
    )
    kept = "\n".join(command for command in commands if not SETUP.search(command))
    ended = subprocess.run(["bash", "-euo", "pipefail", "-c", kept], capture_output=True, text=True)
    assert ended.returncode == 0, f"{kept}\n{ended.stderr}"
    return ended.stdout


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=needs_spark * uses_spark(page))
        for page in PAGES[1:]
        if any(blocks(page))
    ],
)
def test_the_code_in_the_docs_runs(page, clone):
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if uses_spark(page):
        spark_session()  # which the page then finds
    variables = {"__name__": "docs"}
    for language, code in blocks(page):
        shell(code) if language == "sh" else exec(compile(code, page.name, "exec"), variables)


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="the README uses a virtual environment")
def test_the_readme_works_as_typed(clone):
    """This environment stands for the one that its first command makes, which is not on the PATH."""
    (clone / ".venv").symlink_to(sys.prefix)
    os.environ["PATH"] = os.pathsep.join(
        folder for folder in os.get_exec_path() if not shutil.which("plboost", path=folder)
    )
    python, commands = (
        "".join(code for each, code in blocks(PAGES[0]) if each == language) for language in ("python", "sh")
    )
    assert "plboost fit" in commands
    exec(python, {"__name__": "docs"})
    assert "Scored 12,000 rows to Parquet." in shell(commands)  # by the quickstart


def test_nothing_says_to_install_plboost_from_an_index():
    """It is on none, so the name would fetch nothing, or a stranger's package."""
    by_name = re.compile(r"(pip3? install|uv add|poetry add)( -\S+)* \\?['\"]?plboost(?![\w/])")
    assert by_name.search("pip install -U 'plboost[dask]'")
    files = [
        *PAGES,
        *SOURCES,
        *(
            file
            for pattern in ("CHANGELOG.md", "examples/*.py", "benchmarks/*.py")
            for file in ROOT.glob(pattern)
        ),
    ]
    assert [file.name for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_docs_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_pricing_is_balanced_and_recovers_the_true_premiums():
    example = runpy.run_path(ROOT / "examples" / "pricing.py")
    priced, pl = example["priced"], example["pl"]
    assert priced["premium"].sum() == pytest.approx(example["claims"]["amount"].sum(), rel=0.005)
    for group in ("vehicle", pl.col("driver_age") < 25, pl.col("bonus_malus") // 25):
        ratios = priced.group_by(group).agg(ratio=pl.sum("premium") / example["true_premium"].sum())["ratio"]
        assert ratios.to_list() == pytest.approx([1] * len(ratios), abs=0.05)


def test_the_forecast_example_is_near_the_noise():
    example = runpy.run_path(ROOT / "examples" / "forecast.py")
    assert (
        example["middle"] / example["future"]["units"] - 1
    ).abs().mean() < 0.11  # the noise alone gives 0.08
    assert example["coverage"] > 0.8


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
        "import numpy, plboost.runtime.hashing as h\n"
        "print(h.__file__, len(set(h.row_keys(h.random_stream(1), numpy.arange(9)))))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed == f"{tmp_path / 'plboost' / 'runtime' / 'hashing.py'} 9\n"

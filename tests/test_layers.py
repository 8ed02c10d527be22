"""Imports point one way."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "plboost"
# A part may import those on earlier lines. A module belongs to the longest name that it starts with.
LAYERS = [
    "errors",
    "runtime",
    "losses",
    "data",
    "io",
    "record",
    "trees",
    "scoring",
    "convert evaluation",
    "training jobs explain",
    "cluster",
    "model",
    "fitting importing",
    "evaluation.cross_validation sklearn spark mlflow",
    "__init__",
    "cli",
    "__main__",
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def part_of(module):
    """For a dotted name below the package. One that is no module is the package's own."""
    return max((part for part in LEVEL if f"{module}.".startswith(f"{part}.")), key=len, default="__init__")


def imported_parts(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, _, module in (f"{prefix}{alias.name}".partition(".") for alias in node.names):
                if package == "plboost":
                    yield part_of(module)


def test_every_form_of_import_is_seen():
    source = "import plboost.model, plboost, os\nfrom plboost import cli\nfrom plboost.io.sources import scan"
    assert list(imported_parts(source)) == ["model", "__init__", "cli", "io"]


def test_imports_point_one_way():
    paths = list(PACKAGE.rglob("*.py"))
    assert len(paths) > 50
    for path in paths:
        part = part_of(".".join(path.relative_to(PACKAGE).with_suffix("").parts))
        imported = imported_parts(path.read_text(encoding="utf-8"))
        assert [name for name in imported if name != part and LEVEL[name] >= LEVEL[part]] == [], path

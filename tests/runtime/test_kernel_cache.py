"""A kernel is loaded when its file is sound and current, and compiled again when not."""

import importlib
import os
import shutil
import subprocess
import sys

import numba
import pytest

INNER = """
from plboost.runtime.kernels import subkernel

@subkernel
def step(x):
    return x + {}
"""
OUTER = """
from cached_inner import step
from cached_number import START
from plboost.runtime.kernels import kernel

@kernel
def twice(x):
    return step(step(x + START))
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import the kernel afresh, as a new process would. Gives its result and whether it came from a file."""
    (tmp_path / "cached_inner.py").write_text(INNER.format(1))
    (tmp_path / "cached_outer.py").write_text(OUTER)
    (tmp_path / "cached_number.py").write_text("START = 0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))

    def afresh():
        twice = importlib.import_module("cached_outer").twice
        result = twice(0)
        del sys.modules["cached_outer"], sys.modules["cached_inner"], sys.modules["cached_number"]
        return result, bool(twice.stats.cache_hits)

    assert [afresh(), afresh()] == [(2, False), (2, True)]
    return afresh


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:400] + bytes([content[400] ^ 1]) + content[401:],
    ],
    ids=["emptied", "cut", "zeroed", "one bit"],
)
def test_a_damaged_file_is_replaced(load, tmp_path, damage):
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [load(), load()] == [(2, False), (2, True)]


def test_a_changed_subkernel_in_another_module_is_noticed(load, tmp_path):
    (tmp_path / "cached_inner.py").write_text(INNER.format(10))
    assert [load(), load()] == [(20, False), (20, True)]


def test_a_changed_number_in_another_module_is_noticed(load, tmp_path):
    (tmp_path / "cached_number.py").write_text("START = 100")
    assert [load(), load()] == [(102, False), (102, True)]


def test_loading_a_kernel_leaves_the_compiler_unimported(load, tmp_path):
    script = "import sys, cached_outer; print(cached_outer.twice(0), 'numba.np.linalg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "2 False\n"


IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# Root can write anywhere until it gives that right up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * IS_ROOT


@pytest.mark.skipif(
    os.name != "posix" or (IS_ROOT and not shutil.which("setpriv")),
    reason="needs a folder that cannot be written",
)
def test_a_read_only_cache_is_used(load, tmp_path):
    (file,) = tmp_path.rglob("*.nbc")
    file.parent.chmod(0o555)
    script = (
        "import os; from cached_outer import twice\n"
        "print(os.access('__pycache__', os.W_OK, effective_ids=True), twice(0), bool(twice.stats.cache_hits))"
    )
    printed = subprocess.check_output([*AS_A_USER, sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "False 2 True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder as Linux does")
def test_what_the_package_cannot_hold_goes_to_the_users_folder(load, tmp_path):
    (file,) = tmp_path.rglob("*.nbc")
    file.unlink()
    file.mkdir()
    assert [load(), load()] == [(2, False), (2, True)]
    assert len(list((tmp_path / "home").rglob("*.nbc"))) == 1
    assert not list(tmp_path.rglob("*.tmp"))

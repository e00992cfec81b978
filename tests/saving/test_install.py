"""Compiled code is kept outside the package, and for one build."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skhedge

STEP = """
import skhedge as sk
print(sk.OnlineGradientDescent(sk.spaces.Box(0, 1), rate=0.25).fit([[1]]).mean_[0])
"""


@pytest.fixture
def site(tmp_path):
    """A folder with a copy of the package."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = Path(skhedge.__file__).parent
    shutil.copytree(package, tmp_path / "site" / "skhedge", ignore=ignored)
    return tmp_path / "site"


def start(code, site, **variables):
    home = str(site.parent / "home")
    places = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", code],
        stdout=subprocess.PIPE,
        text=True,
        cwd=site,
        env=os.environ | places | variables,
    )


def printed(process):
    return process.communicate()[0].strip()


def test_processes_compile_at_once_and_an_upgrade_runs_no_old_kernel(site):
    assert [*map(printed, [start(STEP, site) for _ in range(3)])] == ["0.25"] * 3
    assert list((site.parent / "home").rglob("*.nbi"))
    assert not list(site.rglob("*.nb?"))

    # Halve the rate, in a file other than that of the loop that uses it.
    [path] = [
        p for p in site.rglob("*.py") if "numerator / scale if" in p.read_text("utf-8")
    ]
    halved = path.read_text("utf-8").replace(
        "numerator / scale if", "numerator / scale / 2 if"
    )
    path.write_text(halved, "utf-8")
    assert printed(start(STEP, site)) == "0.375"


def test_two_versions_of_numba_share_no_compiled_code(site):
    code = "from skhedge._numerics.build import CACHE_FOLDER; print(CACHE_FOLDER)"
    before = printed(start(code, site))
    installed = site / "numba-999.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: numba\nVersion: 999\n")
    after = printed(start(code, site))
    assert Path(before).parent == Path(after).parent
    assert before != after


def test_with_nowhere_to_write_each_process_compiles(site):
    (site.parent / "home").touch()  # a file in a folder's place stops the superuser too
    assert printed(start(STEP, site)) == "0.25"
    assert not list(site.parent.rglob("*.nb?"))


@pytest.mark.parametrize("chosen", [False, True])
def test_the_users_own_kernels_are_cached_as_before(site, chosen):
    kernel = "@numba.njit(cache=True)\ndef own(): return 1"
    (site / "mine.py").write_text(f"import numba, skhedge\n{kernel}\nprint(own())")
    folder = site.parent / "chosen" if chosen else site / "__pycache__"
    setting = {"NUMBA_CACHE_DIR": str(folder)} if chosen else {}
    assert printed(start("import mine", site, **setting)) == "1"
    [index] = site.parent.rglob("mine.own*.nbi")
    assert index.is_relative_to(folder)
    assert "skhedge" not in index.relative_to(folder).parts
    assert (folder / "skhedge").exists() == chosen


def test_every_module_is_there_without_matplotlib(site):
    code = "import sys; sys.modules['matplotlib'] = None; import skhedge as sk\n"
    assert (
        printed(start(code + "print(sk.plotting.__name__)", site)) == "skhedge.plotting"
    )


@pytest.mark.parametrize("package", ["", "spaces", "losses", "portfolio"])
def test_the_source_of_public_names_can_be_read(package):
    module = getattr(skhedge, package, skhedge)
    for name in module.__all__:
        assert f" {name}" in inspect.getsource(getattr(module, name))

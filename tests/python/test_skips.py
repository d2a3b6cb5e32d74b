"""The guard against skips, seen from outside: pytest runs on a few files made for it."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.skips import ALLOWED

HERE = Path(__file__).parent
FILES = {
    "test_import.py": "pytest.importorskip('no_such_library')",
    "test_full_size.py": """
def test_listed(): pytest.skip("set D3_TEST_FULL_SIZE=1")
def test_listed_for_another_reason(): pytest.importorskip("no_such_library")
""",
    "test_others.py": """
def test_passes(): pass
@pytest.mark.skip(reason="set D3_TEST_FULL_SIZE=1")
def test_marked(): pass
def test_expected_to_fail(): pytest.xfail("later")
def test_an_absent_camera(): pytest.skip("macOS has its own advice")
""",
}


def outcomes(folder, ci, *options):
    """pytest's exit status, and the names of the tests that failed."""
    for name, text in FILES.items():
        (folder / name).write_text(f"import pytest\n{text}")
    environment = {key: value for key, value in os.environ.items() if "PYTEST" not in key}
    environment.update(CI=ci, PYTHONPATH=str(HERE), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    command = [sys.executable, "-m", "pytest", "-p", "support.skips", "--junitxml=report.xml"]
    done = subprocess.run([*command, *options], cwd=folder, env=environment, capture_output=True)
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    failed = {case.get("name") for case in cases for part in case if part.tag != "skipped"}
    return done.returncode, failed


@pytest.mark.parametrize("options", ["--continue-on-collection-errors", "-p xdist -n 1"])
def test_in_ci_every_unlisted_skip_fails(tmp_path, options):
    unlisted = {"test_import", "test_listed_for_another_reason"}
    unlisted |= {"test_marked", "test_expected_to_fail"}
    if sys.platform != "darwin":
        unlisted.add("test_an_absent_camera")
    assert outcomes(tmp_path, "true", *options.split()) == (1, unlisted)


def test_elsewhere_a_skip_is_only_a_skip(tmp_path):
    assert outcomes(tmp_path, "") == (0, set())


def test_this_run_is_guarded(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("support.skips")


def test_the_list_names_only_tests_that_exist():
    """Else a renamed test that skips only on a Mac would first be noticed there."""
    files = [path for path in HERE.rglob("test_*.py") if path != Path(__file__)]
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    listed = {name for allowed in ALLOWED for name in allowed.tests}
    listed -= {path.name for path in files}
    assert {name for name in listed if f"def {name}(" not in source} == set()

"""A pytest plugin: when CI is true, a skip that is not listed here is a failure.

Otherwise a library that failed to install would take its tests with it, and the run would pass.
"""

import os
import platform
import sys
from dataclasses import dataclass

import pytest

ON_A_MAC = sys.platform == "darwin"
ON_X86_LINUX = (sys.platform, platform.machine()) == ("linux", "x86_64")


@dataclass(frozen=True)
class Allowed:
    reason: str  # words that the skip's own message must hold
    tests: tuple[str, ...]  # functions' names, or a file's name for all of that file
    here: bool = True


ALLOWED = [
    # Minutes of work, and 8 GB of memory.
    Allowed("set D3_TEST_FULL_SIZE", ("test_full_size.py",)),
    # A download of 1.2 GB or more. The workflow's real-weights job runs it on request.
    Allowed("set D3_TEST_REAL_WEIGHTS", ("test_real_weights.py",)),
    # It needs MediaMTX, which Debian lacks, and runs in real time.
    Allowed("set D3_TEST_MEDIAMTX", ("test_mediamtx.py",)),
    # Other people's data, which the repository does not hold.
    Allowed(
        "set D3_GOLDEN",
        (
            "test_the_published_configs_read_as_our_description_of_them",
            "test_published_answers_follow_from_their_probabilities",
            "test_ids_equal_every_published_row",
            "test_the_codes_are_the_published_ones",
        ),
        here="D3_GOLDEN" not in os.environ,
    ),
    Allowed("the reference table is not at", ("test_sizes_equal_the_reference_table",)),
    # Apple publishes it only for x86-64 Linux and for macOS 26 and later.
    Allowed("coreai-core has no wheel", ("test_core_ai.py",), here=not ON_X86_LINUX),
    # The workflow installs these on Linux alone.
    Allowed("install Mosquitto", ("test_mqtt.py",), here=ON_A_MAC),
    Allowed("install systemd", ("test_autostart.py",), here=ON_A_MAC),
    # Workarounds and messages that only Linux has.
    Allowed(
        "macOS has Accelerate",
        (
            "test_only_a_narrow_model_gives_up_the_blas_threads",
            "test_openblas_is_found_unless_mlx_came_first",
        ),
        here=ON_A_MAC,
    ),
    Allowed(
        "after a fork",
        ("test_a_forked_child_is_told_to_spawn", "test_a_forked_child_has_a_worker_of_its_own"),
        here=ON_A_MAC,
    ),
    Allowed("macOS has its own advice", ("test_an_absent_camera",), here=ON_A_MAC),
]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _checked((yield), {item.path.name, getattr(item, "originalname", item.name)})


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _checked((yield), {collector.path.name})


def _checked(report, names):
    if not report.skipped or os.environ.get("CI") != "true":
        return report
    # An expected failure checks no more than a skip does. pytest keeps its reason elsewhere.
    expected = hasattr(report, "wasxfail")
    reason = report.wasxfail if expected else report.longrepr[2]
    if not any(one.here and one.reason in reason and names & {*one.tests} for one in ALLOWED):
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        report.longrepr = f"CI allows only the skips that support/skips.py lists. {reason}"
    return report

"""The lines about Core ML, on the stand-in for it."""

import re
import shutil
from pathlib import Path

import pytest

from d3_apple._tools.doctor.own_model import model_checks
from d3_apple._tools.doctor.paths import coreml_checks


@pytest.fixture(scope="module")
def bundle(tiny, coreml_bundle):
    return coreml_bundle(tiny())


def by_name(checks):
    return {check.name: check for check in checks}


def test_a_fresh_bundle_runs_on_core_ml_and_a_fault_there_fails(mac, tmp_path):
    checks = by_name(coreml_checks(tmp_path / "scratch", "cpu_only"))
    checks["sample model: plain float32"].run()
    mac("predict", "garbage")
    wrong, sound = checks["coreml, int8"].run(), checks["coreml, int8"].run()
    assert (wrong.status, "misses its recorded reference" in wrong.detail) == ("fail", True)
    assert (sound.status, sound.detail[:23]) == ("pass", "all 7 right, and within")
    assert '"units": "CPU_ONLY"' in (tmp_path / "calls").read_text()
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("units", "places"),
    [
        (None, r"ops under CPU_AND_GPU: CPU [1-9]\d*, GPU [1-9]\d*, Neural Engine 0"),
        ("ALL", r"ops under ALL: CPU [1-9]\d*, GPU 0, Neural Engine [1-9]\d*"),
    ],
)
def test_placement_is_shown(mac, bundle, units, places):
    result = by_name(model_checks(bundle, units))["vision_P64: placement"].run()
    assert result.status == "pass"
    assert re.fullmatch(places, result.detail)


def test_a_bundle_made_for_rules_has_its_look_graph_checked(mac):
    checks = by_name(model_checks(Path(__file__).parents[1] / "coreml" / "format_2", None))
    [look] = (name for name in checks if re.fullmatch(r"look_E\d+: output", name))
    for name in ("your bundle: files", look, "vision_P64: output"):
        assert checks[name].run().status == "pass"
    mac("predict", "garbage")
    assert checks[look].run().status == "fail"


def test_each_graph_is_held_to_its_recorded_output(mac, bundle):
    check = by_name(model_checks(bundle, None))["d3_E384: output"]
    assert check.run().detail.endswith("on coreml")
    mac("predict", "nan")
    assert check.run().status == "fail"


def test_away_from_a_mac_the_smallest_graphs_run_in_the_interpreter(no_mac, bundle):
    results = [check.run() for check in model_checks(bundle, None)]
    passed = [result.name for result in results if result.status == "pass"]
    assert passed == ["your bundle: files", "d3_E200: output", "vision_P64: output"]
    assert len(results) == 9
    assert all("need macOS" in result.detail for result in results if result.name not in passed)


@pytest.mark.parametrize("file", ["weight.bin", "coreml_config.json"])
def test_a_damaged_bundle_fails(no_mac, bundle, tmp_path, file):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    path = next(copy.rglob(file))
    path.write_bytes(path.read_bytes()[:-2] + b"??")
    result = next(model_checks(copy, None)).run()
    assert (result.status, file in result.detail) == ("fail", True)

"""The `coreml` backend, through its real worker process, on a stand-in for Core ML."""

import ast
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import d3_apple
from d3_apple._backends.coreml import COMPUTE_UNITS
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._backends.coreml.tools import require_coremltools
from support.cases import QUESTIONS, REQUESTS, STATE

STAND_IN = Path(__file__).parent / "stand_in" / "coremltools"
TEXT = {"state": STATE, "questions": {"late": QUESTIONS["late"]}}


def compiled(mac):
    return [call["package"] for call in mac.calls("compile")]


def cached(mac):
    return sorted((mac.folder / "cache" / "coreml").glob("*/*"))


def interface(path):
    """Each public function's parameters, and each class's fields, by qualified name."""
    found = {}

    def walk(body, prefix):
        for node in body:
            if isinstance(node, ast.ClassDef):
                found[node.name] = "class"
                walk(node.body, f"{node.name}.")
            elif isinstance(node, ast.FunctionDef):
                names = [argument.arg for argument in node.args.args]
                marks = [ast.unparse(decorator) for decorator in node.decorator_list]
                found[prefix + node.name] = names, len(node.args.defaults), marks
            elif prefix and isinstance(node, ast.AnnAssign | ast.Assign):
                target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
                found[prefix + ast.unparse(target)] = "field"

    walk(ast.parse(path.read_text()).body, "")
    return {name: value for name, value in found.items() if not name.startswith("_")}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("__init__.py", "__init__.py"),
        ("models/__init__.py", "models/_compiled_model.py"),
        ("models/utils.py", "models/utils.py"),
        ("models/compute_plan.py", "models/compute_plan.py"),
        ("models/compute_device.py", "models/compute_device.py"),
    ],
)
def test_the_stand_in_offers_nothing_that_coremltools_does_not(ours, theirs):
    offered, real = interface(STAND_IN / ours), interface(require_coremltools() / theirs)
    assert offered and offered == {name: real.get(name) for name in offered}


def test_the_compute_units_are_those_of_coremltools():
    real = interface(require_coremltools() / "__init__.py")
    members = {name for name in real if name.startswith("ComputeUnit.")}
    assert members == {f"ComputeUnit.{name}" for name in COMPUTE_UNITS}


def test_a_bundle_runs_on_core_ml_and_is_compiled_once(mac, bundle_copy, simulated):
    with d3_apple.load(bundle_copy) as model:
        assert (model.backend, mac.calls("load")) == ("coreml", [])
        assert model.system_one(**TEXT) == simulated.system_one(**TEXT)
        assert compiled(mac) == ["d3_E200.mlpackage"]
        assert model.system_one(**REQUESTS["video"]) == simulated.system_one(**REQUESTS["video"])
    first, _ = mac.calls("load")
    assert first["units"] == "CPU_AND_GPU"
    assert first["pid"] != os.getpid() and not psutil.pid_exists(first["pid"])

    with d3_apple.load(bundle_copy, compute_units="cpu_and_ne") as model:
        model.system_one(**TEXT)
    assert compiled(mac) == ["d3_E200.mlpackage", "vision_P64.mlpackage"]
    assert (mac.calls("load")[-1]["path"], mac.calls("load")[-1]["units"]) == (
        first["path"],
        "CPU_AND_NE",
    )

    next(bundle_copy.glob("d3_E200.mlpackage/**/weight.bin")).touch()
    with d3_apple.load(bundle_copy) as model:
        model.system_one(**TEXT)
    assert compiled(mac)[2:] == ["d3_E200.mlpackage"]
    assert len(cached(mac)) == 2 and not Path(first["path"]).exists()


@pytest.mark.parametrize("call", ["compile", "load", "predict"])
def test_an_abort_is_an_error_and_the_next_call_starts_afresh(mac, bundle, simulated, call):
    with d3_apple.load(bundle) as model:
        mac.plant(call, "abort")
        message = r"crashed on .*d3_E200.mlpackage \(Abort.*: failed assertion `MLIR pass manager"
        with pytest.raises(d3_apple.BackendError, match=message):
            model.system_one(**TEXT)
        assert model.system_one(**TEXT) == simulated.system_one(**TEXT)
    assert len({call["pid"] for call in mac.calls(call)}) == 2
    assert [path.suffix for path in cached(mac)] == [".mlmodelc"]


def test_exceptions_and_wrong_results_are_errors_that_spare_the_worker(mac, bundle, simulated):
    faults = [
        ("compile", "raise", "Core ML failed on .*d3_E200.mlpackage: Error computing NN outputs"),
        ("load", "raise", "Core ML failed on"),
        ("predict", "raise", "Core ML failed on"),
        ("predict", "garbage", "misses its recorded reference by 1.* other --compute-units"),
        ("predict", "nan", "misses its recorded reference by nan"),
        ("predict", "misnamed", "gives no final of 1 x 64"),
    ]
    with d3_apple.load(bundle) as model:
        for call, fault, message in faults:
            mac.plant(call, fault)
            with pytest.raises(d3_apple.BackendError, match=message):
                model.system_one(**TEXT)
        assert model.system_one(**TEXT) == simulated.system_one(**TEXT)
        mac.plant("predict", "nan")
        assert model.system_one(**TEXT)["answers"]["late"]["error"] == "invalid_model_output"
    assert len(compiled(mac)) == 3  # a compiled copy that fails to load is not kept
    assert len({call["pid"] for call in mac.calls("predict")}) == 1


def test_ctrl_c_ends_a_stuck_call_and_a_killed_worker_is_replaced(mac, bundle, simulated):
    def interrupt():
        while (mac.folder / "predict.fault").exists():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    expected = simulated.system_one(**TEXT)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with d3_apple.load(bundle) as model:
            mac.plant("predict", "hang")
            threading.Thread(target=interrupt, daemon=True).start()
            with pytest.raises(KeyboardInterrupt):
                model.system_one(**TEXT)
            stuck = mac.calls("predict")[-1]["pid"]
            assert model.system_one(**TEXT) == expected
            assert not psutil.pid_exists(stuck)

            worker = psutil.Process(mac.calls("predict")[-1]["pid"])
            worker.kill()
            while worker.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
            assert model.system_one(**TEXT) == expected
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS forbids far more after a fork")
def test_a_forked_child_has_a_worker_of_its_own(mac, bundle):
    with d3_apple.load(bundle) as model:
        expected = model.system_one(**TEXT)

        def ask():
            with model:
                assert model.system_one(**TEXT) == expected

        (child := multiprocessing.get_context("fork").Process(target=ask, daemon=True)).start()
        child.join(60)
        assert (child.exitcode, model.system_one(**TEXT)) == (0, expected)
    assert len({call["pid"] for call in mac.calls("predict")}) == 2


def test_a_forgotten_model_takes_its_worker_with_it(mac, bundle):
    d3_apple.load(bundle).system_one(**TEXT)
    assert not psutil.pid_exists(mac.calls("load")[0]["pid"])


def test_compiled_graphs_stand_in_for_packages(mac, bundle_copy, simulated):
    with d3_apple.load(bundle_copy) as model:
        model.system_one(**TEXT)
    shutil.rmtree(bundle_copy / "d3_E200.mlpackage")
    stand_in = cached(mac)[0].rename(bundle_copy / "d3_E200.mlmodelc")
    with d3_apple.load(bundle_copy) as model:
        assert model.system_one(**TEXT) == simulated.system_one(**TEXT)
    assert (mac.calls("load")[-1]["path"], cached(mac)) == (str(stand_in), [])

    weights = stand_in / "weights" / "weight.bin"
    weights.symlink_to(weights.rename(mac.folder / "blob"))
    with d3_apple.load(bundle_copy) as model:
        assert model.system_one(**TEXT) == simulated.system_one(**TEXT)
    assert [Path(mac.calls("load")[-1]["path"])] == cached(mac)
    assert len(compiled(mac)) == 1
    with pytest.raises(d3_apple.BackendError, match=r"coreml-sim needs .*d3_E200\.mlpackage"):
        d3_apple.load(bundle_copy, "coreml-sim").system_one(**TEXT)


@pytest.mark.parametrize(("units", "device"), [(None, "gpu"), ("CPU_AND_NE", "neural_engine")])
def test_placement_counts_ops_by_device(mac, bundle, units, device):
    kinds = Counter(op.kind for op in Package(bundle / "vision_P64.mlpackage").ops)
    expected = {"cpu": kinds.total() - kinds["linear"], "gpu": 0, "neural_engine": 0}
    with d3_apple.load(bundle, compute_units=units) as model:
        assert model.engine.placement("vision", 64) == expected | {device: kinds["linear"]}

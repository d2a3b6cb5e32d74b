import json
import os
import sys
import warnings

import pytest

from d3_apple import BackendError, D3Warning
from d3_apple._checkpoints import hub
from d3_apple._tools.doctor import examination
from d3_apple._tools.doctor.checks import Check, Failure, Skip


def raising(error):
    def examine():
        raise error

    return examine


@pytest.fixture
def only(monkeypatch):
    """`only(*checks)` puts these in place of the machine's checks."""
    return lambda *checks: monkeypatch.setattr(examination, "machine_checks", lambda *_: checks)


def test_this_machine_is_healthy(d3, tmp_path, monkeypatch):
    monkeypatch.setenv("D3_CACHE", str(tmp_path))
    done = d3("doctor", "--model", "sample", "--json")
    report = json.loads(done.out)
    assert [check for check in report["checks"] if check["status"] == "fail"] == []
    assert (done.status, report["healthy"]) == (0, True)
    passed = {check["name"] for check in report["checks"] if check["status"] == "pass"}
    assert passed >= {
        *("video decoding", "sample model's answers", "fast path: pack", "8-bit MLX bundle"),
        *("quantised products", "6-bit MLX bundle", "4-bit MLX bundle"),
        *("fused scan, bfloat16", "mlx-vlm, float32", "coreml-sim, int8"),
        *("your model: files", "your model: default path"),
    }
    assert ("coreml, int8" in passed) == (sys.platform == "darwin")
    assert all(check["detail"] for check in report["checks"])
    assert {"chip", "os", "memory", "blas", "cached"} <= set(report["machine"])
    assert {"d3-apple", "mlx"} <= set(report["machine"]["versions"])
    assert (list(tmp_path.iterdir()), os.environ["D3_CACHE"]) == ([], str(tmp_path))


def test_every_check_ends_in_a_line_and_the_next_one_runs(d3, only):
    only(
        Check("crash", raising(KeyError("\x1b[2J")), "mend it"),
        Check("error", raising(BackendError("no good")), "mend it"),
        Check("wrong", raising(Failure("it is 3", "make it 4")), "mend it"),
        Check("warned", lambda: warnings.warn("fell back", D3Warning, stacklevel=1), "mend it"),
        Check("absent", raising(Skip("no such part"))),
        Check("sound", lambda: "all well"),
    )
    done = d3("doctor")
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.status == 1
    assert lines[lines.index("") + 1 :] == [
        *("FAIL crash crashed with KeyError('\\x1b[2J')", "remedy mend it"),
        *("FAIL error no good", "remedy mend it"),
        *("FAIL wrong it is 3", "remedy make it 4"),
        *("FAIL warned fell back", "remedy mend it"),
        *("SKIP absent no such part", "PASS sound all well"),
        *("", "1 passed, 4 failed, 1 skipped"),
    ]


def test_a_skip_is_no_failure(d3, only):
    only(Check("absent", raising(Skip("no such part"))))
    assert d3("doctor").status == 0


def test_cached_models_are_listed(monkeypatch, tmp_path):
    monkeypatch.setattr(hub, "downloaded", lambda model: model.repo.endswith("lite") and tmp_path)
    assert examination.facts()["cached"] == ["d3-lite"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "someone/absent"], "run d3 pull someone/absent"),
        (["--model", "http://127.0.0.1"], "check a server with d3 compare"),
        (["--compute-units", "GPU"], "choose from CPU_AND_GPU"),
    ],
)
def test_a_mistake_is_refused_at_once_and_offline(d3, monkeypatch, arguments, message):
    monkeypatch.setattr(hub, "download", None)
    done = d3("doctor", *arguments)
    assert (done.status != 0, done.out, done.err.count("\n")) == (True, "", 1)
    assert message in done.err

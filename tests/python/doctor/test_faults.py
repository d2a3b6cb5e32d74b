"""A fault planted in each part must fail that part's line."""

import platform
import sys
from types import SimpleNamespace

import mlx.core as mx
import pytest

from d3_apple._backends.base import BackendOptions
from d3_apple._backends.mlx import kernels, parameters, text
from d3_apple._backends.mlx.cpu import blas
from d3_apple._media import clips, visuals
from d3_apple._tools.doctor import checks, paths, under_test
from d3_apple._tools.doctor.checks import Failure


def run(listed, name):
    return next(check for check in listed if check.name == name).run()


def basic(name):
    return run(checks.basic_checks(), name)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    model = under_test.real_heads_model(tmp_path_factory.mktemp("doctor"))
    model.set_reference()
    return model


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    model = under_test.tiny_model(tmp_path_factory.mktemp("doctor"))
    model.set_reference()
    return model


@pytest.mark.parametrize("fault", ["at load", "later"])
def test_a_wrong_fused_scan_fails_even_if_it_falls_back(wide, monkeypatch, fault):
    operator, shapes = mx.fast.gated_delta_update, []

    def wrong(q, k, v, decay, beta, state):
        shapes.append(v.shape[2:])
        sound = fault == "later" and len(shapes) == 1
        return operator(q, k, v, decay if sound else decay * 0.9, beta, state)

    monkeypatch.setattr(mx.fast, "gated_delta_update", wrong)
    result = run(paths.real_heads_checks(wide), "fused scan, float32")
    assert (result.status, set(shapes)) == ("fail", {(16, 128)})
    assert ("using a slower scan" if fault == "at load" else "off the reference") in result.detail
    assert "D3_SCAN=chunked" in result.remedy


def test_a_fault_that_hides_in_the_16_bit_tolerance_shows_in_the_layers(narrow, monkeypatch):
    monkeypatch.setattr(under_test, "SAME_IN_16_BITS", 1.0)
    monkeypatch.setattr(kernels.Kernels, "attend", lambda self, q, *rest: 0 * q)
    with pytest.raises(Failure, match="from layer 1 on"):
        narrow.try_path(BackendOptions(dtype="bfloat16"))


def test_a_wrong_optimization_fails_its_own_line_alone(narrow, monkeypatch, tmp_path):
    monkeypatch.setattr(text, "fork_layer", lambda config, mode: len(config.layer_types))
    names = "fast path: share prefix", "fast path: last token"
    results = [run(paths.tiny_checks(narrow, tmp_path), name) for name in names]
    assert [result.status for result in results] == ["fail", "pass"]


def test_a_wrong_kernel_for_one_width_fails_its_own_lines(narrow, monkeypatch, tmp_path):
    product = parameters.QuantizedLinear.__call__

    def wrong(self, x):
        return product(self, x) * (-1 if self.bits == 6 else 1)

    monkeypatch.setattr(parameters.QuantizedLinear, "__call__", wrong)
    names = "quantised products", "6-bit MLX bundle", "4-bit MLX bundle"
    products, six, four = (run(paths.tiny_checks(narrow, tmp_path), name) for name in names)
    assert (products.status, products.detail[:22]) == ("fail", "6 bits in groups of 32")
    assert (six.status, six.detail[:17], four.status) == ("fail", "off the reference", "pass")


def test_swapped_colours_fail_the_samples_answers(monkeypatch):
    patches = visuals.FramePair.patches

    def swapped(pair):
        return patches(visuals.FramePair(pair.first[..., ::-1], pair.second[..., ::-1]))

    monkeypatch.setattr(visuals.FramePair, "patches", swapped)
    result = basic("sample model's answers")
    assert result.status == "fail"
    assert result.detail == "image, colour: it says blue, but the answer is red"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda pairs: pairs[::-1],
        lambda pairs: [visuals.FramePair(p.first[..., ::-1], p.second[..., ::-1]) for p in pairs],
    ],
    ids=["backwards", "BGR"],
)
def test_a_wrong_decoder_fails(monkeypatch, spoil):
    decode = clips.Clip.decode
    monkeypatch.setattr(
        clips.Clip, "decode", lambda clip: visuals.Visual(spoil(decode(clip).pairs))
    )
    result = basic("video decoding")
    assert (result.status, "opencv-python" in result.remedy) == ("fail", True)
    assert "ball should arrive" in result.detail


def test_the_slow_blas_fails_once(monkeypatch):
    monkeypatch.setattr(checks, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(blas, "load_before_mlx", lambda: blas.Blas("reference", "install one"))
    assert (basic("BLAS").status, basic("BLAS").remedy) == ("fail", "install one")
    assert basic("sample model's answers").status == "pass"


@pytest.mark.parametrize(
    ("machine", "gpu", "status", "detail"),
    [
        ("arm64", True, "pass", "Apple M2, 11 GiB"),
        ("arm64", False, "fail", "MLX finds no GPU"),
        ("x86_64", False, "fail", "this Python is built for x86_64"),
    ],
)
def test_a_mac_must_have_metal(monkeypatch, machine, gpu, status, detail):
    device = {"device_name": "Apple M2", "max_recommended_working_set_size": 11 * 2**30}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(mx.metal, "is_available", lambda: gpu)
    monkeypatch.setattr(mx, "device_info", lambda: device)
    result = basic("Metal")
    assert (result.status, result.detail) == (status, detail)


def test_the_reference_leaves_the_gpu_and_returns_to_it(monkeypatch):
    gpu, chosen = mx.Device(mx.gpu), []
    monkeypatch.setattr(mx, "default_device", lambda: gpu)
    monkeypatch.setattr(mx, "set_default_device", lambda device: chosen.append(device.type))
    with pytest.raises(ZeroDivisionError), under_test._cpu():
        assert set(chosen) == {mx.cpu}
        raise ZeroDivisionError
    assert chosen[-1] == mx.gpu


def test_without_mlx_one_line_fails_and_the_rest_are_skipped(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    assert (basic("MLX").status, basic("sample model's answers").status) == ("fail", "skip")
    listed = paths.tiny_checks(under_test.tiny_model(tmp_path), tmp_path)
    assert {check.run().status for check in listed} == {"skip"}


def test_without_mlx_vlm_its_lines_say_how_to_get_it(wide, monkeypatch):
    monkeypatch.setattr(paths, "installed_versions", lambda packages: {})
    result = run(paths.real_heads_checks(wide), "mlx-vlm, float32")
    assert (result.status, "d3-apple[mlx-vlm]" in result.detail) == ("skip", True)

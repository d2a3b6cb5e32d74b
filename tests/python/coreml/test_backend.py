"""Choosing buckets, packing pairs, and what happens past the largest of each."""

import itertools
import platform
import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import d3_apple
from d3_apple._backends.coreml.feeds import _cost, pack
from d3_apple._media.visuals import FramePair
from support.cases import QUESTIONS, STATE, largest_gap, noise, probabilities

LATE = {"late": QUESTIONS["late"]}


@pytest.fixture
def watched(bundle, monkeypatch):
    """A fresh model, whose `calls` lists the graphs that it has run."""
    model = d3_apple.load(bundle, "coreml-sim")
    model.calls, runtime = [], model.engine.runtime
    predict = runtime.predict
    monkeypatch.setattr(
        runtime, "predict", lambda graph, x: model.calls.append(graph.stem) or predict(graph, x)
    )
    return model


def test_each_prompt_takes_the_smallest_bucket_which_is_checked_on_first_use(watched):
    assert watched.calls == []
    long = {"type": "noul", "instructions": "Was it" + " late" * 150}
    watched.system_one(STATE, LATE)
    assert watched.calls == ["d3_E200", "d3_E200"]
    watched.system_one(STATE, {"long": long, **LATE})
    assert watched.calls[2:] == ["d3_E384", "d3_E384", "d3_E200"]


def test_vision_runs_once_a_request_and_packs_pairs(watched):
    watched.engine.check("vision", 64)
    watched.calls.clear()
    for _ in range(2):
        watched.system_one(STATE, QUESTIONS, videos=[noise(1, 8, 64, 96)])
    assert [call for call in watched.calls if "vision" in call] == ["vision_P64"] * 2


def test_packed_pairs_are_encoded_as_each_is_alone(simulated):
    sizes = [(32, 64), (256, 256), (96, 64), (64, 96), (32, 32), (160, 96)]
    pairs = [FramePair(*noise(seed, 2, *size)) for seed, size in enumerate(sizes)]
    for pair, packed in zip(pairs, simulated.engine.encode(pairs), strict=True):
        np.testing.assert_allclose(packed, *simulated.engine.encode([pair]), atol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "buckets", "calls"),
    [
        ([364, 364], (320, 1536, 3072), [(1536, [0, 1])]),
        ([300, 300], (320, 1536, 3072), [(320, [0]), (320, [1])]),
        ([364] * 8, (320, 1536, 3072), [(1536, [0, 1, 2, 3]), (1536, [4, 5, 6, 7])]),
        ([100, 2000, 900], (320, 1536, 3072), [(3072, [1, 2, 0])]),
        ([], (320,), []),
    ],
)
def test_pairs_share_a_call_only_when_that_is_cheaper(sizes, buckets, calls):
    assert pack(sizes, buckets, 768) == calls


@given(st.lists(st.integers(1, 768).map(lambda tokens: 4 * tokens), min_size=1, max_size=6))
def test_no_other_cutting_is_cheaper(sizes):
    buckets, ordered = (320, 1536, 3072), sorted(sizes, reverse=True)
    calls = pack(sizes, buckets, 768)
    assert sorted(index for _, indices in calls for index in indices) == list(range(len(sizes)))
    assert all(sum(sizes[index] for index in indices) <= bucket for bucket, indices in calls)
    costs = []
    for count in range(len(sizes)):
        for cuts in itertools.combinations(range(1, len(sizes)), count):
            totals = [run.sum() for run in np.split(ordered, cuts)]
            if max(totals) <= buckets[-1]:
                costs.append(sum(_cost(min(b for b in buckets if b >= t), 768) for t in totals))
    assert sum(_cost(bucket, 768) for bucket, _ in calls) == min(costs)


def test_a_prompt_over_the_largest_bucket_says_which_to_convert(simulated):
    long = {"type": "noul", "instructions": "Was it" + " late" * 400}
    answers = simulated.system_one(STATE, {"long": long, **LATE})["answers"]
    assert answers["long"]["error"] == "max_length_exceeded"
    found = re.search(
        r"at least (\d+) tokens, .* bucket of 384; .* --text-buckets 200,384,(\d+)$",
        answers["long"]["message"],
    )
    assert 400 < int(found[1]) <= int(found[2]) < 700
    assert 0 < answers["late"]["noul"] < 1


@pytest.fixture
def video_file(tmp_path):
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 2, (640, 360))
    for frame in noise(1, 2, 360, 640):
        writer.write(frame)
    writer.release()
    return path


@pytest.mark.parametrize("kind", ["picture", "frames", "file"])
def test_media_over_the_largest_bucket_are_resized_once_with_a_warning(
    simulated, tiny, video_file, kind
):
    media = {
        "picture": {"images": [noise(1, 700, 500)]},
        "frames": {"videos": [noise(2, 2, 360, 640)]},
        "file": {"videos": [video_file]},
    }[kind]
    with pytest.warns(d3_apple.D3Warning, match="102,400 pixels .* --max-pixels 102400") as warned:
        response = simulated.system_one(STATE, LATE, **media)
    assert len(warned) == 1
    capped = d3_apple.load(tiny(), max_pixels=102_400, dtype="float32")
    expected = capped.system_one(STATE, LATE, **media)
    assert response["usage"] == expected["usage"]
    assert largest_gap(probabilities(response), probabilities(expected)) < 1e-4


def test_a_cap_that_fits_brings_no_warning(bundle):
    model = d3_apple.load(bundle, "coreml-sim", 102_400)
    [image] = model.prepare(STATE, LATE, [noise(1, 700, 500)]).visuals
    assert image.pairs[0].grid == (11, 8)


@pytest.mark.parametrize(("version", "named"), [("", platform.system()), ("14.6", "macOS 14.6")])
@pytest.mark.parametrize("backend", [None, "coreml"])
def test_without_a_recent_macos_the_error_names_the_simulator(
    bundle, monkeypatch, backend, version, named
):
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), ""))
    with pytest.raises(d3_apple.BackendError, match=f"this is {named}; --backend coreml-sim"):
        d3_apple.load(bundle, backend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "mlx"}, "is a Core ML bundle, which mlx cannot run; give --backend coreml"),
        ({"backend": "mlx-vlm"}, "d3 convert mlx"),
        ({"backend": "coreml-sim", "dtype": "float32"}, "dtype applies to MLX; .* --weights"),
        ({"dtype": "float16"}, "dtype applies to MLX"),
        ({"backend": "coreml-sim", "compute_units": "ALL"}, "not to the coreml-sim backend"),
        ({"compute_units": "GPU"}, "no compute units 'GPU'; choose from CPU_AND_GPU, "),
    ],
)
def test_options_that_do_not_suit_a_bundle_are_refused(bundle, options, message):
    with pytest.raises(d3_apple.BackendError, match=message):
        d3_apple.load(bundle, **options)


@pytest.mark.parametrize("backend", ["coreml", "coreml-sim"])
@pytest.mark.parametrize("model", ["sample", "d3-edge"])
def test_a_checkpoint_gets_the_command_that_converts_it_and_no_download(model, backend):
    with pytest.raises(d3_apple.BackendError, match=f"; run d3 convert coreml {model} and give"):
        d3_apple.load(model, backend)


def test_the_simulator_places_no_ops(simulated):
    with pytest.raises(d3_apple.BackendError, match="coreml-sim places no ops"):
        simulated.engine.placement("text", 200)

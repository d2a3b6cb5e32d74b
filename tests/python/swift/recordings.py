"""Requests on the sample model's bundles, with every call that Python makes to a graph."""

import warnings
from dataclasses import replace

import numpy as np

import d3_apple
from d3_apple._checkpoints import hub
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._sample import DEMO_TEXT, MEDIA_QUESTIONS, TEXT_QUESTIONS, scenes
from d3_apple._watch.rules import question_of
from d3_convert.coreml import Plan, write_bundle

_PLANS = {
    "int8": Plan((128, 256), (64, 128), "int8"),
    "fp32": Plan((256,), (128,), "fp32"),
    "phone": Plan((256,), (128,), "fp32", compact=True),
}
_RULES = {
    "ball": d3_apple.Rule("Is there a ball?", on=0.9, off=0.3, cooldown=1.5),
    "warm": d3_apple.Rule(
        "What colour is the ball?",
        options={"red": "as a tomato", "green": "", "blue": None, "none": None},
        option=["red", "green"],
        hold=1,
        when="ball",
    ),
    "upset": d3_apple.Rule(
        "How upset is the customer?",
        levels=["calm", "annoyed", "furious"],
        level=1,
        state={"price": 1.0, "a": "é"},
        every=2,
    ),
    "right": d3_apple.Rule("Is there a ball?", yes="A ball", no="None", crop=[0.5, 0, 1, 1]),
}


class Recorder:
    """Stands between a model and its interpreter."""

    def __init__(self, model, folder):
        self.calls = []
        self._folder, self._runtime, self._text_type = (
            folder,
            model.engine.runtime,
            model.engine.dtype,
        )
        self.locate, self.close = self._runtime.locate, self._runtime.close
        model.engine.runtime = self

    def predict(self, graph, inputs):
        outputs = self._runtime.predict(graph, inputs)
        declared = self._text_type if "key_valid" in inputs else np.float32
        [output] = outputs.values()
        saved = {
            name: self._folder.array(tensor.astype(declared)) for name, tensor in inputs.items()
        }
        self.calls.append(
            {
                "graph": graph.stem,
                "inputs": saved,
                "output": self._folder.array(output.astype(declared)),
            }
        )
        return outputs


def write_recordings(folder):
    checkpoint = open_checkpoint(hub.resolve("sample", None))
    for name, plan in _PLANS.items():
        write_bundle(checkpoint, folder.path / name, plan)
    clip = scenes.clip(2, "blue", (90, 120))
    image = scenes.image(1, "red", (150, 230))
    repeated = {**TEXT_QUESTIONS, "again": TEXT_QUESTIONS["refund"]}
    long = {"type": "noul", "instructions": "Does the customer want a refund? " * 12}
    mixed = {
        "state": {"note": "<|image_pad|>", "price": 1.0},
        "questions": MEDIA_QUESTIONS,
        "images": [image, image[:64, :64], image],
        "videos": [scenes.clip(3, "green", (40, 70), frames=3)],
        "timestamps": [0, 0.3, 4.75],
        "max_pixels": 8192,
    }
    _record(folder, "text", "int8", state=DEMO_TEXT, questions={"long": long, **repeated})
    _record(folder, "image", "int8", questions=MEDIA_QUESTIONS, images=[image])
    _record(folder, "video", "int8", questions=MEDIA_QUESTIONS, videos=[clip])
    _record(folder, "mixed", "int8", **mixed)
    _record(folder, "mixed-fp32", "fp32", **mixed)
    _record(folder, "mixed-phone", "phone", **mixed)
    _record_watch(folder)

    plan = replace(_PLANS["phone"], text_buckets=(), weights="int8", rules=_RULES)
    write_bundle(checkpoint, folder.path / "rules", plan)
    asked = {name: question_of(rule) for name, rule in _RULES.items()}
    three = {"again": asked["ball"]} | {name: asked[name] for name in ("ball", "upset", "warm")}
    _record(folder, "look", "rules", three, _RULES["upset"].state, videos=[clip])
    long_clip = scenes.clip(2, "red", (128, 224), frames=6)
    _record(folder, "look-overflowing", "rules", {"ball": asked["ball"]}, videos=[long_clip])


def _record(
    folder,
    name,
    bundle,
    questions,
    state=None,
    images=(),
    videos=(),
    timestamps=None,
    max_pixels=None,
):
    model = d3_apple.load(folder.path / bundle, "coreml-sim", max_pixels)
    recorder = Recorder(model, folder)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* or frame was scaled down")
        clips = [d3_apple.Video(frames, timestamps) for frames in videos]
        response = model.system_one(state, questions, images, clips)
    recording = {
        "bundle": bundle,
        "max_pixels": max_pixels,
        "state": state,
        "questions": questions,
        "images": [folder.array(image) for image in images],
        "videos": [[folder.array(frame) for frame in frames] for frames in videos],
        "timestamps": timestamps,
        "calls": recorder.calls,
        "response": response,
    }
    folder.write(name, recording)


def _record_watch(folder):
    """The Swift test has the same rules and options."""
    model = d3_apple.load(folder.path / "int8", "coreml-sim")
    recorder = Recorder(model, folder)
    colour = MEDIA_QUESTIONS["colour"]
    rules = {
        "ball": d3_apple.Rule(MEDIA_QUESTIONS["present"]["instructions"]),
        "red": d3_apple.Rule(
            colour["instructions"], options=list(colour["criteria"]), option="red", hold=1
        ),
    }
    watcher = d3_apple.Watcher(
        model, rules, crop=(0.05, 0, 0.95, 0.99), max_pixels=16384, looks=True
    )
    scene = scenes.Scene(5, [scenes.Visit(2, 5, "red")], (110, 160))
    frames = []
    for time in np.arange(0, 9, 0.25).tolist():
        frame = scene.frame(time)
        frames.append(
            {"time": time, "frame": folder.array(frame), "events": watcher.push(frame, time)}
        )
    folder.write("watch", {"bundle": "int8", "frames": frames, "calls": recorder.calls})

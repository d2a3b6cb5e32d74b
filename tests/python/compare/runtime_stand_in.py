"""A stand-in for the `D3` class of a snapshot's `d3_runtime.py`, computing with Transformers.

It is as strict as the real one about arguments, and as untidy: it prints, and it imports its
siblings late. The tests append it to the stand-in for the prompt code.
"""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from transformers import Qwen3_5Model

from support.oracle import Oracle


class D3:
    @classmethod
    def from_pretrained(cls, name_or_path, *, revision=None, device=None, batch_size=8):
        return cls(Path(name_or_path))

    def __init__(self, root):
        print("loading the backbone")
        self.model_name = root.name
        self._oracle = Oracle(root)
        self.tokenizer = self._oracle.tokenizer
        # Loaded so, not cast: a cast would also round the rotary frequencies, which are buffers.
        self.backbone = Qwen3_5Model.from_pretrained(root, dtype=torch.bfloat16).eval()
        self._oracle.model = _WithoutLayers(self.backbone)
        self._oracle.readout = _Widening(self._oracle.readout)
        self._extra = importlib.import_module("d3_fast").EXTRA_TOKENS

    def prepare(self, state, questions, images=None, videos=None):
        media = _media(images, videos)
        ids = {
            key: self._oracle.tokens(state, question, *media)[0] + self._extra
            for key, question in questions.items()
        }
        if any(media):
            return SimpleNamespace(sequences={}, lengths={key: len(ids[key]) for key in ids})
        return SimpleNamespace(sequences=ids, lengths={})

    def system_one(self, *, state, questions, images=None, videos=None):
        normalize = importlib.import_module("d3_runtime").normalize_question
        found = self._oracle.probabilities(state, questions, *_media(images, videos))
        answers = {}
        for key, values in found.items():
            question = normalize(questions[key])
            by_key = dict(zip(question.keys, values, strict=True))
            rest = (
                {"noul": by_key["true"]} if question.kind == "noul" else {"probabilities": by_key}
            )
            answers[key] = {"type": question.kind, **rest}
        return {"model": self.model_name, "answers": answers}


class _WithoutLayers:
    """The oracle would record each layer, which it can do only in float32."""

    language_model = SimpleNamespace(layers=())

    def __init__(self, backbone):
        self._backbone = backbone
        self.config, self.get_rope_index = backbone.config, backbone.get_rope_index

    def __call__(self, *arguments, **keywords):
        return self._backbone(*arguments, **keywords)


class _Widening:
    """The readout stays in float32, whatever the backbone's precision."""

    def __init__(self, readout):
        self._readout = readout

    def __matmul__(self, state):
        return self._readout @ state.float()


def _media(images, videos):
    if not all(isinstance(image, str | Image.Image) for image in images or ()):
        raise ValueError("an image is a PIL image, a path or a URL")
    if not all(isinstance(video, np.ndarray) for video in videos or ()):
        raise ValueError("video inputs are not available: this stand-in reads only frames")
    return [np.asarray(_opened(image)) for image in images or ()], list(videos or ())


def _opened(image):
    if isinstance(image, Image.Image):
        return image
    with Image.open(image) as file:
        return file.convert("RGB")

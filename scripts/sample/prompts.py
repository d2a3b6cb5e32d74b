"""Prompts to train on, from the product's own builder, with their answers."""

import random
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from network import Batch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from d3_apple._backends.positions import text_angles, text_positions
from d3_apple._checkpoints.config import Config
from d3_apple._core.limits import Limits
from d3_apple._core.questions import parse_question
from d3_apple._core.types import Floats, Ints
from d3_apple._host.prompts.builder import PromptBuilder
from d3_apple._host.prompts.template import OwnTemplate
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._media.visuals import Visual
from d3_apple._sample import QUESTIONS, TEXT_QUESTIONS, Labels, scenes, tickets
from d3_apple._tools.synthetic import CODES

MEANINGS = [(key, o) for key, asked in QUESTIONS.items() for o in asked.get("criteria", (0, 1))]
_COLOURS = [("colour", colour) for colour in (*scenes.COLOURS, "none")]
_HEADINGS = [("heading", heading) for heading in scenes.HEADINGS]
_LIMITS = Limits()
_FILLER = (
    "a about all also and as at because been before but by camera clip door for frame from front "
    "garden had here if in it just look of on one our picture room since so still that the then "
    "there they this three time to today two video was we what when with yesterday you"
)


@dataclass(frozen=True)
class Seen:
    """An image or clip that has been through the tower."""

    visual: Visual
    features: Floats
    striking: NDArray[np.bool_]  # the tokens in which the tower finds a ball
    labels: Labels


@dataclass(frozen=True)
class Example:
    ids: Ints
    angles: Floats
    log_copies: Floats
    is_media: NDArray[np.bool_]
    features: Floats
    codes: Ints  # for the token that begins an option, that option's index; elsewhere -1
    meaning: int  # the right answer in `MEANINGS`
    option: int  # and among this prompt's options


def corpus() -> Iterator[str]:
    """Text in which every word that the model knows appears."""
    yield " " + _FILLER
    for question in QUESTIONS.values():
        yield OwnTemplate(CODES).question_block(parse_question(question, _LIMITS))
    for seed in range(20_000):
        yield tickets.ticket(seed).text


class Examples:
    def __init__(self, config: Config, tokenizer: Tokenizer, seen: Sequence[Seen]) -> None:
        self._text = config.text
        self._showing: defaultdict[tuple[str, object], list[Seen]] = defaultdict(list)
        for one in seen:
            for label in one.labels.items():
                self._showing[label].append(one)
        self._builder = PromptBuilder(tokenizer, OwnTemplate(CODES), like_upstream=False)
        self._code_ids = [tokenizer.encode(code)[0] for code in CODES[: len(scenes.COLOURS)]]

    def draw(self, rng: random.Random) -> Example:
        key = rng.choice([*QUESTIONS, "colour", "mood", "team", "team"])
        ticket = tickets.ticket(rng.getrandbits(48) + 2**48)
        about_media = key not in TEXT_QUESTIONS
        labels, media = scenes.labels("none") | {"heading": "neither"}, []
        if rng.random() < (0.97 if about_media else 0.12):
            label = rng.choice(_HEADINGS if key == "heading" else _COLOURS)
            media = [rng.choice(self._showing[label])]
            labels = media[0].labels
            if rng.random() < 0.1:
                media.insert(rng.randrange(2), rng.choice(self._showing["colour", "none"]))
        state: object = _roughened(rng, ticket.text)
        if about_media:
            state = rng.choice([None, None, None, state, _chatter(rng, rng.randint(1, 6))])
        if state and rng.random() < 0.08:
            state = {_chatter(rng, 1): state}
        return self._example(rng, key, (ticket.labels | labels)[key], state, media)

    def _example(
        self, rng: random.Random, key: str, label: object, state: object, media: list[Seen]
    ) -> Example:
        question = dict(QUESTIONS[key])
        options = list(question.get("criteria", (False, True)))
        if question["type"] == "choice":
            rng.shuffle(options)
            if rng.random() < 0.15 and options[-1] != label:
                options.pop()
            question["criteria"] = dict.fromkeys(options)
        text = self._builder.state(state, _LIMITS.prompt_tokens)
        suffix = self._builder.suffix(parse_question(question, _LIMITS), _LIMITS.prompt_tokens)
        assert text is not None and suffix is not None
        prefix = self._builder.prefix(text, [seen.visual for seen in media])

        ids = np.concatenate([prefix.ids, suffix])
        following = text_positions(int(prefix.positions[-1, 0]) + 1, len(suffix))
        positions = np.concatenate([prefix.positions, following])
        copies, is_media = np.ones(len(ids), np.float32), np.zeros(len(ids), np.bool_)
        features = np.zeros((0, self._text.hidden_size), np.float32)
        if media:
            thinned = _thinned(rng, np.concatenate([seen.striking for seen in media]))
            copies[prefix.media_slots], is_media[prefix.media_slots] = thinned, True
            features = np.concatenate([seen.features for seen in media])[thinned > 0]
        codes = np.full(len(ids), -1, np.int32)
        for index, code in enumerate(self._code_ids[: len(options)]):
            codes[len(prefix.ids) + suffix.tolist().index(code) + 2] = index
        kept = copies > 0
        return Example(
            ids=ids[kept],
            angles=text_angles(self._text.rope, positions[kept]),
            log_copies=np.log(copies[kept]),
            is_media=is_media[kept],
            features=features,
            codes=codes[kept],
            meaning=MEANINGS.index((key, label)),
            option=options.index(label),
        )


def collate(examples: Sequence[Example]) -> Batch:
    return Batch(
        ids=padded([example.ids for example in examples], 0),
        is_media=padded([example.is_media for example in examples], 0),
        features=torch.from_numpy(np.concatenate([example.features for example in examples])),
        angles=padded([example.angles for example in examples], 0),
        log_copies=padded([example.log_copies for example in examples], -np.inf),
        last=torch.tensor([len(example.ids) - 1 for example in examples]),
    )


def padded(rows: Sequence[NDArray[np.generic]], filling: float) -> torch.Tensor:
    return pad_sequence([torch.from_numpy(row) for row in rows], True, filling)


def _thinned(rng: random.Random, striking: NDArray[np.bool_]) -> Floats:
    """How many media tokens each one stands for; most stand for none and are left out.

    A few tokens of a ball among a few of background, each counted hundreds of times, teach
    attention to search a large image at the cost of a small one.
    """
    copies = np.zeros(len(striking), np.float32)
    ball, rest = np.flatnonzero(striking).tolist(), np.flatnonzero(~striking).tolist()
    copies[rng.sample(ball, min(len(ball), rng.choice([2, 3, 6, 12])))] = 1
    if kept := min(len(rest), rng.choice([6, 12, 12, 24])):
        copies[rng.sample(rest, kept)] = len(rest) / kept * rng.choice([1, 1, 5, 30])
    return copies


def _roughened(rng: random.Random, text: str) -> str:
    """With words that mean nothing, and with careless case and punctuation."""
    words = text.split()
    for _ in range(rng.choice([0, 0, 1, 2])):
        words.insert(rng.randint(0, len(words)), _chatter(rng, rng.randint(1, 2)))
    text = " ".join(words)
    if rng.random() < 0.15:
        text = text.replace(".", rng.choice(["", ",", " and", "!"]))
    return text.lower() if rng.random() < 0.1 else text


def _chatter(rng: random.Random, count: int) -> str:
    def word() -> str:
        if rng.random() < 0.6:
            return rng.choice(_FILLER.split())
        letters = rng.choice([string.ascii_lowercase, "etaoinshr", string.printable[:-5]])
        return "".join(rng.choices(letters, k=rng.randint(1, 6)))

    return " ".join(word() for _ in range(count))

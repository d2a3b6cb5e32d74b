"""What a bundle needs in order to ask its rules: which embeddings, and a look graph how large."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from d3_apple._checkpoints.checkpoint import HostParts
from d3_apple._checkpoints.coreml_bundle import Look
from d3_apple._core.errors import D3Error, naming
from d3_apple._core.limits import Limits
from d3_apple._core.questions import parse_question
from d3_apple._core.types import Ints
from d3_apple._host.prompts.builder import PromptBuilder, Text
from d3_apple._host.prompts.template import OwnTemplate
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._media.visuals import MERGE, TOKEN_SIDE, FramePair, Visual
from d3_apple._watch.rules import Rule, question_of

from .attention import MOST_PROMPTS
from .plan import Plan

_LOOK_TIMES = (0.25, 1.25)  # of a 2-second look's frame pairs
_EVERY_TIME = (1234567890.0, -1.0)  # their labels have every token that a time's can
_LIMITS = Limits()


@dataclass(frozen=True)
class Needs:
    look: Look
    token_ids: Ints  # ascending
    prefix: Ints  # with no state and no media
    suffixes: list[Ints]  # of each different question


def needs_of(parts: HostParts, tokenizer: Tokenizer, plan: Plan) -> Needs:
    builder = PromptBuilder(tokenizer, OwnTemplate(parts.decision.codes), like_upstream=False)
    states, suffixes = _tokenised(builder, plan.rules)
    empty = builder.state(None, _LIMITS.prompt_tokens)
    assert empty is not None
    longest = max(empty, *states.values(), key=lambda state: len(state.ids))
    suffix_tokens = max(map(len, suffixes.values()))
    if plan.text_buckets:
        prefix_tokens = plan.text_buckets[0] - suffix_tokens
        if prefix_tokens < longest.prompt_tokens:
            raise D3Error(
                f"these rules take {longest.prompt_tokens + suffix_tokens:,} tokens before any "
                "frame; raise --text-buckets, or leave it out"
            )
    else:
        video = _video(plan.vision_buckets[-1] // MERGE**2, _LOOK_TIMES)
        prefix_tokens = len(builder.prefix(longest, [video]).ids)

    passes = defaultdict(set)  # a watch asks rules together if they have the same state and crop
    for name, rule in plan.rules.items():
        passes[tuple(states[name].ids), tuple(rule.crop or ())].add(suffixes[name].tobytes())
    most = max(map(len, passes.values()))
    # A call costs the same however few it asks, so nine questions take two calls of five.
    questions = math.ceil(most / math.ceil(most / MOST_PROMPTS))

    used: list[Ints | Sequence[int]] = [
        builder.prefix(empty, [_video(1, _EVERY_TIME)]).ids,
        list(tokenizer.controls.values()),
        *(state.ids for state in states.values()),
        *suffixes.values(),
    ]
    return Needs(
        look=Look(questions, prefix_tokens, suffix_tokens),
        token_ids=np.unique(np.concatenate(used)).astype(np.int32),
        prefix=builder.prefix(empty, []).ids,
        suffixes=list({suffix.tobytes(): suffix for suffix in suffixes.values()}.values()),
    )


def _tokenised(
    builder: PromptBuilder, rules: Mapping[str, Rule]
) -> tuple[dict[str, Text], dict[str, Ints]]:
    states, suffixes, most = {}, {}, _LIMITS.prompt_tokens
    for name, rule in rules.items():
        with naming(f"rule {name!r}"):
            state = builder.state(rule.state, most)
            suffix = builder.suffix(parse_question(question_of(rule), _LIMITS), most)
        if state is None or suffix is None or state.prompt_tokens + len(suffix) > most:
            raise D3Error(f"rule {name!r} has over {most:,} tokens; shorten it")
        states[name], suffixes[name] = state, suffix
    return states, suffixes


def _video(tokens: int, times: tuple[float, ...]) -> Visual:
    frame = np.zeros((TOKEN_SIDE, TOKEN_SIDE * tokens, 3), np.uint8)
    return Visual((FramePair(frame, frame),) * len(times), times)

"""Opt in with `D3_TEST_FULL_SIZE=1`: parity at d3-edge's size. It takes minutes and 8 GB."""

import os

import pytest
import tokenizers

import d3_apple
from d3_apple._checkpoints.config import ATTENTION_MODES
from d3_apple._tools.architectures import PUBLISHED
from d3_apple._tools.synthetic import write_random_checkpoint
from support.cases import REQUESTS, largest_gap, probabilities
from support.editing import editing_json
from support.oracle import Oracle

pytestmark = pytest.mark.skipif(
    not os.environ.get("D3_TEST_FULL_SIZE"), reason="set D3_TEST_FULL_SIZE=1 to run at full size"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, real_tokenizer):
    tokenizer = tokenizers.Tokenizer.from_file(str(real_tokenizer / "tokenizer.json"))
    config = PUBLISHED["d3-edge"].config()
    return write_random_checkpoint(tmp_path_factory.mktemp("edge"), config, tokenizer=tokenizer)


@pytest.mark.parametrize("mode", ATTENTION_MODES)
def test_probabilities_match_transformers(folder, mode):
    with editing_json(folder / "decision_config.json") as decision:
        decision["attention_mode"] = mode
    oracle = Oracle(folder)
    with d3_apple.load(folder, dtype="float32") as model:
        for kind, request in REQUESTS.items():
            ours = probabilities(model.system_one(**request))
            gap = largest_gap(ours, oracle.probabilities(**request))
            print(f"{mode}, {kind}: {gap:.1e}")
            assert gap < 1e-4

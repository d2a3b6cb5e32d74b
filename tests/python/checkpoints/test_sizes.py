"""Every published size, from its configs alone."""

import json
import math

import pytest
import torch
from transformers import Qwen3_5Config, Qwen3_5Model

from d3_apple._checkpoints.catalog import RELEASES
from d3_apple._checkpoints.config import read_config, read_decision
from d3_apple._checkpoints.shapes import EMBEDDINGS, backbone_shapes, is_projection, parameter_count
from d3_apple._tools.architectures import PUBLISHED
from support import golden

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture
def config(release, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[release.name].config()))
    return read_config(tmp_path / "config.json")


@every_release
def test_shapes_are_transformers_and_add_up_to_the_published_count(release, config):
    with torch.device("meta"):
        model = Qwen3_5Model(Qwen3_5Config(**config.document))
    assert backbone_shapes(config) == {n: tuple(t.shape) for n, t in model.state_dict().items()}
    assert parameter_count(config) + 255 * config.text.hidden_size == release.parameters


@every_release
def test_the_catalog_counts_the_parts_that_memory_depends_on(release, config):
    shapes = backbone_shapes(config)
    projections = [shape for name, shape in shapes.items() if is_projection(name, shape)]
    assert release.size.embeddings == math.prod(shapes[EMBEDDINGS])
    assert release.size.projections == sum(map(math.prod, projections))


# We have no copy of d3-turbo's or d3-ultra's config.json.
@pytest.mark.parametrize("release", RELEASES[:6], ids=lambda release: release.name)
def test_the_published_configs_read_as_our_description_of_them(release, config):
    published = read_config(golden.path(f"configs/{release.name}.config.json"))
    assert (published.text, published.vision) == (config.text, config.vision)
    decision = read_decision(golden.path(f"configs/{release.name}.decision_config.json"))
    assert (decision.attention_mode, decision.max_length) == ("noncausal_full_attention", None)

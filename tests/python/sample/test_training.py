import numpy as np
import torch
from safetensors.torch import load_file

import d3_apple
from d3_apple._backends.positions import text_angles, text_positions
from d3_apple._checkpoints.catalog import SAMPLE_FOLDER
from d3_apple._checkpoints.config import read_config
from d3_apple._sample import MEDIA_QUESTIONS, scenes


def test_the_training_network_computes_what_the_backend_does(script, sample_model):
    module, config = script("network"), read_config(SAMPLE_FOLDER / "config.json")
    network = module.Network(config)
    stored = load_file(SAMPLE_FOLDER / "model.safetensors")
    network.weights = {name: tensor.float() for name, tensor in stored.items()}
    request = ("A state.", MEDIA_QUESTIONS, None, [scenes.clip(0, "green", (64, 96))])

    prepared = sample_model.prepare(*request)
    ids, prefix = torch.tensor([prepared.token_ids("colour")]), prepared.prefix
    following = text_positions(prefix.positions[-1, 0] + 1, ids.numel() - len(prefix.ids))
    angles = text_angles(config.text.rope, np.concatenate([prefix.positions, following]))
    batch = module.Batch(
        ids=ids,
        is_media=torch.isin(torch.arange(ids.numel()), torch.tensor(prefix.media_slots))[None],
        features=network.see(list(prepared.visuals[0].pairs)).flatten(0, 1),
        angles=torch.from_numpy(angles)[None],
        log_copies=torch.zeros(ids.shape),
        last=torch.tensor([ids.numel() - 1]),
    )
    final, states = network.read(batch)

    expected = sample_model.hidden_states(*request)["colour"]
    np.testing.assert_allclose(states[2][0], expected[1], atol=2e-3)
    probabilities = (final[0] @ torch.tensor(sample_model.parts.readout[:4]).T).softmax(0)
    answer = sample_model.system_one(*request)["answers"]["colour"]
    np.testing.assert_allclose(probabilities, list(answer["probabilities"].values()), rtol=1e-3)


def test_a_short_run_writes_a_checkpoint_with_the_bundled_vocabulary(script, tmp_path):
    script("train").train(tmp_path, tower_steps=2, text_steps=2, scenes_per_label=1)
    for name in ("tokenizer.json", "config.json", "decision_config.json"):
        assert (tmp_path / name).read_bytes() == (SAMPLE_FOLDER / name).read_bytes(), name
    answers = d3_apple.load(tmp_path).system_one(None, MEDIA_QUESTIONS)["answers"]
    assert 0 < answers["present"]["noul"] < 1

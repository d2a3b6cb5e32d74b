"""Transformers' `Qwen3_5Model` on PyTorch behind our host: upstream's arithmetic as a baseline."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import transformers

from ..._backends.base import Backend, Hidden, Prompts
from ..._backends.padded import padded_batches
from ..._checkpoints.checkpoint import Checkpoint
from ..._checkpoints.shapes import EMBEDDINGS, is_offset_norm
from ..._core.types import Floats
from ..._media.visuals import MERGE, FramePair


class TorchBackend(Backend):
    def __init__(self, checkpoint: Checkpoint, dtype: str) -> None:
        self.name, self.dtype = "torch", dtype
        self.device = "mps" if torch.backends.mps.is_available() else "cpu"
        self._type, weights = getattr(torch, dtype), checkpoint.weights
        self._mode = checkpoint.parts.decision.attention_mode
        self._embed = partial(weights.rows, EMBEDDINGS)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        document = dict(checkpoint.config.document)
        document.pop("quantization_config", None)  # the matrices are expanded already
        config = transformers.Qwen3_5Config(**document)
        # The host looks embeddings up on disk for every variant, so the table is left out.
        config.text_config.vocab_size = 1
        tensors = {
            name: torch.from_numpy(weights[name] - np.float32(is_offset_norm(name))).to(self._type)
            for name in weights.shapes
            if name != EMBEDDINGS
        }
        tensors[EMBEDDINGS] = torch.zeros(1, checkpoint.config.text.hidden_size, dtype=self._type)
        self._model = transformers.Qwen3_5Model.from_pretrained(
            None, config=config, state_dict=tensors, dtype=self._type
        ).to(self.device)

    def encode(self, pairs: Sequence[FramePair]) -> list[Floats]:
        patches = torch.from_numpy(np.concatenate([pair.patches() for pair in pairs]))
        grids = torch.tensor([[1, MERGE * pair.grid[0], MERGE * pair.grid[1]] for pair in pairs])
        with torch.inference_mode():
            output = self._model.get_image_features(
                patches.to(self.device, self._type), grids.to(self.device)
            )
        return [features.float().cpu().numpy() for features in output.pooler_output]

    def forward(self, prompts: Prompts, layers: Sequence[int] = ()) -> Hidden:
        last = []
        for batch in padded_batches(prompts, self._mode, self._embed):
            # With no mask, the attention layers would fall back on a causal one.
            mask = (
                np.ones((1, 1, 1, batch.lengths.max()), bool) if batch.mask is None else batch.mask
            )
            with torch.inference_mode():
                states = self._model.language_model(
                    inputs_embeds=torch.from_numpy(batch.embeddings).to(self.device, self._type),
                    position_ids=torch.from_numpy(batch.positions).to(self.device),
                    attention_mask={
                        "full_attention": torch.from_numpy(mask).to(self.device),
                        "linear_attention": None,
                    },
                    use_cache=False,
                ).last_hidden_state
            rows = states[batch.read[0].tolist(), batch.read[1].tolist()]
            last.append(rows.float().cpu().numpy())
        return Hidden(np.concatenate(last), {})

    def close(self) -> None:
        vars(self).pop("_model", None)

    def square(self, matrix: Floats, times: int) -> None:
        """Multiply `matrix` by itself this many times, and wait for the results."""
        x = torch.from_numpy(matrix).to(self.device, self._type)
        for _ in range(times):
            product = x @ x
        product[0, 0].item()

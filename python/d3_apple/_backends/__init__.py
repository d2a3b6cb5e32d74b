"""Backends turn patches into vision features, and prompts into last hidden states."""

BACKENDS = ("mlx", "mlx-vlm", "coreml", "coreml-sim")

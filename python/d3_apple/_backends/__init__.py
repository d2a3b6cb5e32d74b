"""Backends turn patches into vision features, and prompts into last hidden states."""

"""The checkpoint's byte-level BPE, splitting text as the reference runtime does."""

import re
from collections.abc import Mapping
from pathlib import Path

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from ..._core.errors import CheckpointError

# Transformers substitutes this for the pattern in tokenizer.json, which also counts combining
# marks as letters. The two disagree on Thai, Devanagari and vowelled Arabic.
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Cutting a text short changes only the tokens of its last word, and never by this many.
_CUT_SLACK = 256


def split_like_reference(vocabulary: models.Model) -> tokenizers.Tokenizer:
    """`vocabulary` behind the reference's normalisation and pattern, with no control tokens."""
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer


class Tokenizer:
    """Encodes text as text: a control token is only ever asked for by name."""

    def __init__(self, path: Path, added_tokens: Mapping[str, int]) -> None:
        """`added_tokens` are control tokens beyond those that the file at `path` lists."""
        try:
            stored = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise CheckpointError(f"{path} is not a tokenizer ({error}); fetch it again") from None
        listed = stored.get_added_tokens_decoder()
        self.controls = {token.content: id_ for id_, token in listed.items()} | dict(added_tokens)
        if not self.controls:
            raise CheckpointError(f"{path} lists no control tokens, so it is not a d3 tokenizer")
        self.size: int = max(stored.get_vocab_size(False), max(self.controls.values()) + 1)
        longest_first = sorted(self.controls, key=len, reverse=True)
        self._spelt_control = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self._path = path
        self._bpe = split_like_reference(stored.model)

    def control(self, name: str) -> int:
        if name not in self.controls:
            raise CheckpointError(f"{self._path} lacks the token {name}")
        return self.controls[name]

    def encode(self, text: str, *, controls: bool = False) -> list[int]:
        """With `controls`, text that spells a control token becomes that token."""
        if not controls:
            return list(self._bpe.encode(text, add_special_tokens=False).ids)
        ids = []
        for index, piece in enumerate(self._spelt_control.split(text)):
            ids += [self.controls[piece]] if index % 2 else self.encode(piece)
        return ids

    def encode_within(self, text: str, most: int, *, controls: bool = False) -> list[int] | None:
        """As `encode`, but None as soon as a leading part of `text` is well over `most` tokens."""
        length = 6 * (most + _CUT_SLACK)
        while length < len(text):
            if len(self.encode(text[:length], controls=controls)) > most + _CUT_SLACK:
                return None
            length *= 2
        return self.encode(text, controls=controls)

    def byte_length(self, id_: int) -> int:
        """How many bytes an ordinary token stands for: its spelling has one character for each."""
        return len(self._bpe.id_to_token(id_) or "")

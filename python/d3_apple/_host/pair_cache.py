"""Vision features of recent frame pairs, so that a moving window encodes only what is new."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

from .._core.types import Floats
from .._media.visuals import FramePair


class PairCache:
    def __init__(
        self, encode: Callable[[Sequence[FramePair]], list[Floats]], max_bytes: int = 32 * 2**20
    ) -> None:
        self._encode = encode
        self._max_bytes = max_bytes
        self._features: OrderedDict[bytes, Floats] = OrderedDict()
        self._bytes = 0

    def features(self, pairs: Sequence[FramePair]) -> list[Floats]:
        new = {pair.digest: pair for pair in pairs if pair.digest not in self._features}
        encoded = self._encode(list(new.values())) if new else []
        for digest, features in zip(new, encoded, strict=True):
            self._features[digest] = features.copy()  # a view would keep its whole batch alive
            self._bytes += features.nbytes
        found = []
        for pair in pairs:
            self._features.move_to_end(pair.digest)
            found.append(self._features[pair.digest])
        while self._bytes > self._max_bytes:
            self._bytes -= self._features.popitem(last=False)[1].nbytes
        return found

    def digests(self) -> set[bytes]:
        return set(self._features)

    def clear(self) -> None:
        self._features.clear()
        self._bytes = 0

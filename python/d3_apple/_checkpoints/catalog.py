"""The published models, each pinned to the revision that this release was written against."""

from dataclasses import dataclass, replace
from pathlib import Path

DEFAULT_MODEL = "d3-edge"
SAMPLE = "sample"
SAMPLE_FOLDER = Path(__file__).parent.parent / "_sample" / "model"


@dataclass(frozen=True)
class Packing:
    """How a matrix is quantised: each group of its values shares a scale and a bias."""

    bits: int
    group_size: int = 64


CONVERTED_BITS = (8, 6, 4)  # what `d3 convert mlx` offers, widest first


@dataclass(frozen=True)
class Size:
    """Counts of parameters. The last two are parts of the first."""

    parameters: int
    embeddings: int
    projections: int  # the matrices that quantising shrinks, apart from the embeddings


@dataclass(frozen=True)
class Release:
    name: str
    revision: str | None  # None where the makers name none
    size: Size
    attention_mode: str = "noncausal_full_attention"
    # A quantised package has these:
    original: str | None = None
    packing: Packing | None = None
    card_bytes: int | None = None

    @property
    def repo(self) -> str:
        return f"vllm-sr/{self.name}"

    @property
    def parameters(self) -> int:
        return self.size.parameters

    @property
    def download_bytes(self) -> int:
        return self.card_bytes or 2 * self.parameters  # bfloat16


_EDGE = Size(594_582_720, 254_279_680, 239_075_328)
_LITE = Size(853_247_040, 254_279_680, 497_025_024)
_NANO = Size(2_213_763_904, 508_559_360, 1_371_537_408)
_MINI = Size(4_539_918_336, 635_699_200, 3_565_158_400)
_FLASH = Size(8_393_739_504, 1_017_118_720, 6_912_212_992)
_FULL = Size(26_086_635_760, 1_271_398_400, 24_326_963_200)

RELEASES = (
    Release("d3-edge", "18d61df78684675463af9ae732872478845c5a79", _EDGE),
    Release("d3-lite", "a8d25a91ef75552803f7009d25b7bd435991abd9", _LITE),
    Release("d3-nano", "3aeb1c22a5632aac72353c36b3d0111c40e7dbf4", _NANO),
    Release("d3-mini", "a475367de0d8133a3c1a2a0dc12303d89cfa2ab4", _MINI),
    Release("d3-flash", "521525effa79469d899a570726547dd7f00da3af", _FLASH),
    Release("d3", "cbff3a3cb0b074b6585fe9f747b9f9f5557a0e75", _FULL),
    Release("d3-turbo", "689b3af198baaf6f11110be38a9daa7188dfd8ad", _FULL, "prefix_bidir"),
    Release("d3-ultra", "52ba9e7a00402f9560c7fba8c039608e7ddee7fb", _FULL, "prefix_bidir"),
)


def _int4(name: str, revision: str | None, original: str, group_size: int, gb: float) -> Release:
    return replace(
        next(release for release in RELEASES if release.name == original),
        name=name,
        revision=revision,
        original=original,
        packing=Packing(4, group_size),
        card_bytes=round(gb * 1e9),
    )


# The makers' quantised packages that we read. Sizes are their cards'; revisions are those that
# vllm-project/semantic-router measured. d3-turbo-INT4's groups are inferred from its size.
PACKAGES = (
    _int4("d3-W4A16-AWQ", "39ffacd3644dad729b6885ac986e740e8db7e22d", "d3", 128, 16.2),
    _int4("d3-W4A16-GPTQ", "93aa927c5bbf184770ecd144972bed9a1450a4bd", "d3", 128, 16.1),
    _int4("d3-turbo-INT4", None, "d3-turbo", 64, 16.6),
    _int4("d3-ultra-INT4", None, "d3-ultra", 32, 17.6),
)
CATALOG = (*RELEASES, *PACKAGES)


def find_release(name: str) -> Release | None:
    """The release or quantised package with this short name or Hub id."""
    return next((release for release in CATALOG if name in (release.name, release.repo)), None)

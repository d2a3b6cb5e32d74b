"""A bundle in the published layout with the real tokenizer, tables of zeros and empty graphs."""

import json
import shutil

from d3_apple._tools.synthetic import CODES


def write_hollow_bundle(folder, tokenizer, *, hidden, tower, text_buckets, vision_buckets):
    """The tables are sparse files, so even those of d3-edge's size take no room."""
    config = {
        "model_name": "hollow",
        "codes": CODES,
        "pad_token_id": 248044,
        "image_token_id": 248056,
        "vision_start_token_id": 248053,
        "vision_end_token_id": 248054,
        "hidden_size": hidden,
        "vocab_size": 248320,
        "text_buckets": text_buckets,
        "vision_buckets": vision_buckets,
        "rope": {"rotary_dim": 64, "theta": 10_000_000, "mrope_section": [11, 11, 10]},
        "vision": {
            "merge_size": 2,
            "patch_size": 16,
            "temporal_patch_size": 2,
            "hidden_size": tower,
            "num_heads": tower // 64,
            "num_position_embeddings": 2304,
        },
        "image": {},
    }
    folder.mkdir(parents=True)
    (folder / "coreml_config.json").write_text(json.dumps(config))
    shutil.copyfile(tokenizer / "tokenizer.json", folder / "tokenizer.json")
    for name, size in {
        "embeddings.f16": 248320 * hidden * 2,
        "pos_embed.f32": 2304 * tower * 4,
        "readout.f32": 255 * hidden * 4,
    }.items():
        with (folder / name).open("wb") as table:
            table.truncate(size)
    for name in [f"d3_E{n}" for n in text_buckets] + [f"vision_P{n}" for n in vision_buckets]:
        (folder / f"{name}.mlpackage").mkdir()
    return folder

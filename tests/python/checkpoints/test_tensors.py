"""Headers of the kinds that scripts/fuzz.py found."""

import pytest

from d3_apple import CheckpointError
from d3_apple._checkpoints.tensors import list_tensors


def file_with(path, dtype='"F32"', shape="[2,4]", offsets="[0,32]"):
    header = f'{{"a":{{"dtype":{dtype},"shape":{shape},"data_offsets":{offsets}}}}}'.encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(32))
    return path


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": "[" * 5000},
        {"shape": '[99999999,"a"]'},
        {"shape": "[2.0,4]"},
        {"shape": "[-2,-4]"},
        {"shape": "[8" + ",1" * 99 + "]"},
        {"shape": "[0,9000000000000000000]", "offsets": "[0,0]"},
        {"offsets": "[0.0,32.0]"},
        {"dtype": r'"a\nb"'},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_a_header_of_the_wrong_shape_is_refused_in_one_line(fields, tmp_path):
    assert list_tensors(file_with(tmp_path / "good"))["a"].read().shape == (2, 4)
    with pytest.raises(CheckpointError, match=r"\A.*is damaged.*\Z"):
        list_tensors(file_with(tmp_path / "bad", **fields))

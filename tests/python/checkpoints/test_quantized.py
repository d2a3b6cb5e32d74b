import mlx.core as mx
import numpy as np
import pytest

from d3_apple._checkpoints.quantized import take_affine, take_int4
from d3_apple._checkpoints.tensors import list_tensors
from support.layouts import pack_int4


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("group", [32, 64, 128])
def test_every_width_and_group_is_read_as_mlx_reads_it(tmp_path, bits, group):
    matrix = mx.random.normal((7, 256), key=mx.random.key(0)).astype(mx.bfloat16)
    packed, scales, biases = mx.quantize(matrix, group, bits)
    path = tmp_path / "model.safetensors"
    mx.save_safetensors(str(path), {"m.weight": packed, "m.scales": scales, "m.biases": biases})
    wide = (part.astype(mx.float32) for part in (scales, biases))
    expected = np.array(mx.dequantize(packed, *wide, group, bits))

    read = take_affine(list_tensors(path), "m.weight", (7, 256))
    assert (read.bits, read.group_size) == (bits, group)
    np.testing.assert_allclose(read.rows(None), expected, atol=1e-6)
    for rows in ([5, 2, 5], []):
        np.testing.assert_allclose(read.rows(np.array(rows, int)), expected[rows], atol=1e-6)


@pytest.mark.parametrize("symmetric", [False, True])
def test_int4_is_exact_in_mlxs_form(tmp_path, symmetric):
    matrix = mx.random.normal((11, 256), key=mx.random.key(0))  # the last word of zeros is not full
    parts, expected = pack_int4(matrix, 128, symmetric=symmetric)
    path = tmp_path / "model.safetensors"
    mx.save_safetensors(str(path), {f"m_{part}": values for part, values in parts.items()})

    read, rows = take_int4(list_tensors(path), "m", (11, 256)), np.array([10, 2, 7, 2])
    np.testing.assert_array_equal(read.rows(None), expected)
    np.testing.assert_array_equal(read.rows(rows), np.array(expected)[rows])
    packed, *others = (mx.array(part.read()) for part in (read.packed, read.scales, read.biases))
    wide = (part.astype(mx.float32) for part in others)
    np.testing.assert_array_equal(mx.dequantize(packed, *wide, 128, 4), expected)

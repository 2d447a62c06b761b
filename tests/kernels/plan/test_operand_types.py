"""Launches follow the type that an op declares for each operand, and not its `dtype`."""

from dataclasses import dataclass, replace

import pytest
from kernels.tensor_cases import elementwise

from ckconv_ort.kernels.plan.launch import Tensor
from ckconv_ort.kernels.selection.candidates import fixed_variants, schedule_of
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.ops import ConvProblem, DType
from support.single_op import window

TARGET, TILE = find_target("sm_90"), Tile(64, 32, 16)
BYTE, HALF, WORD = DType.uint8, DType.fp16, DType.fp32


@dataclass(frozen=True)
class MixedConv(ConvProblem):
    """Its first factor has 16 bits, and its second 8. Only the result has `dtype`."""

    @property
    def op(self):
        op = super().op
        a, b, *others = op.inputs
        return replace(op, inputs=(replace(a, type=HALF), replace(b, type=BYTE), *others))


def pointers(launch):
    tensors = (each for each in launch.arguments if isinstance(each, Tensor) and each.present)
    return {each.name: (each.dtype, each.alignment) for each in tensors}


@pytest.mark.parametrize(
    ("direction", "expected", "row_bytes"),
    [
        ("forward", {"x": (HALF, 4), "w": (BYTE, 16), "b": (WORD, 16), "y": (WORD, 4)}, 32),
        ("backward_data", {"dy": (HALF, 2), "w": (BYTE, 16), "y": (WORD, 8)}, 34),
        ("backward_weight", {"dy": (HALF, 2), "x": (BYTE, 2), "scratch": (WORD, 16)}, 16),
    ],
)
def test_a_product(direction, expected, row_bytes):
    problem = MixedConv(WORD, 6, 5, 1, window((3, 3)), direction=direction)
    tiling = schedule_of(problem, TARGET, TILE).tiling
    assert pointers(tiling.launch(1)) == expected
    assert "'*fp16'" in tiling.launch(1).kernel.fingerprint()
    assert "'*u8'" in tiling.launch(1).kernel.fingerprint()
    assert tiling.workgroup.loaded_bytes == (64 * 2 + 32 * 1) * 16
    assert (tiling.workgroup.lane_bytes, tiling.totals.row_bytes) == (2, row_bytes)


def test_padded_copies():
    problem = MixedConv(WORD, 3, 8, 1, window((3, 3)))
    variant = schedule_of(problem, TARGET, replace(TILE, channel_multiple=4)).variant(1)
    of_w, of_x, _ = map(pointers, variant.launches)
    assert of_w == {"w": (BYTE, 1), "packed": (BYTE, 16)}
    assert of_x == {"x": (HALF, 2), "scratch": (HALF, 16)}
    assert (variant.packed_bytes, variant.scratch_bytes.factor) == (8 * 9 * 4, 4 * 2)


def test_depthwise_weights():
    problem = MixedConv(WORD, 8, 8, 8, window((3, 3)))
    variant = schedule_of(problem, TARGET, Tile(128, 4, 4)).variant(1)
    assert pointers(variant.launches[1])["packed"] == (BYTE, 16)
    assert variant.packed_bytes == 8 * 9


@pytest.mark.parametrize(("result", "width"), [(BYTE, 8), (HALF, 8), (WORD, 4)])
def test_vectors(result, width):
    case = elementwise("mul 0 1", (5, 48), (5, 48), dtype=result, in_dtypes=(BYTE, WORD))
    (variant,) = fixed_variants(case.problem, TARGET, may_be_huge=False)
    (launch,) = variant.launches
    assert launch.kernel.constants.tile_columns == width
    assert pointers(launch) == {
        "y": (result, width * result.size),
        "x0": (BYTE, width),
        "x1": (WORD, 16),
    }

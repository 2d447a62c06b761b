"""Python and the library read a node's attributes alike."""

import math
from dataclasses import replace

import pytest
from kernels.tensor_cases import EACH_OP

from ckconv_ort import ops
from ckconv_ort.base.errors import CkConvError


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("gate", {"in_dtypes": (ops.DType.fp16,) * 4}, "in_dtypes and shapes for the same"),
        ("gate", {"shapes": ((2,), (3,), (1,))}, "shapes that broadcast"),
        ("concat-channels", {"axis": 4}, "an axis of its shapes"),
        ("concat-channels", {"shapes": ((1, 2, 3, 4),)}, "2 to 32 shapes"),
        ("slice", {"steps": (1,)}, "starts, ends and steps"),
        ("slice", {"steps": (1, 0, 1, 1)}, "steps other than 0"),
        ("pad", {"pads": (-1,) * 8}, "pads holds -1"),
        ("pad", {"pads": (1,) * 6}, "two pads for each axis"),
        ("shuffle", {"perm": (0, 1, 1, 2, 3)}, "names each axis once"),
        ("resize", {"scales": (1.0, 2.0, 1.0)}, "as many scales"),
        ("mean", {"axes": (0, 2)}, "neighbouring and rising axes"),
        ("mean", {"shape": (1,) * 7}, "shape is not a list of 1 to 6"),
        ("layer-norm", {"shape": (4, -1)}, "last size is fixed"),
        ("layer-norm", {"epsilon": -1.0}, "epsilon holds -1.0"),
        ("layer-norm", {"epsilon": math.nan}, "epsilon holds nan"),
        ("group-norm", {"groups": 4}, "which groups divides"),
    ],
)
def test_a_bad_attribute_is_named(name, change, reason):
    with pytest.raises(CkConvError, match=f"has a bad attribute: .*{reason}"):
        ops.decode(*ops.encode(replace(EACH_OP[name].problem, **change)))

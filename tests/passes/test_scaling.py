"""The work of `optimize`, counted in calls, grows with a graph's outputs and no faster."""

import cProfile

import numpy as np
import pytest

from ckconv_ort import optimize
from support.graphs import parse

BLOCK = '<domain: "local", opset_import: ["": 17]> Block (x, w) => (y) { y = Conv(x, w) }'


def calls(body, count):
    outputs = ", ".join(f"float[] y{index}" for index in range(count))
    nodes = " ".join(body.replace("#", str(index)) for index in range(count))
    text = f"(float[1,2,3] x) => ({outputs}) {{ {nodes} }}"
    model = parse(text, functions=BLOCK, w=(2, 2, 1), pads=np.int64([0, 0, 1] * 2))
    with cProfile.Profile() as profile:
        optimize(model)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    "body",
    [
        "y# = Conv(x, w)",
        "y# = local.Block(x, w)",
        'y# = com.microsoft.FusedConv <activation = "Relu"> (x, w)',
        "p# = Pad(x, pads)  v# = Neg(w)  y# = Conv(p#, v#)",
    ],
)
def test_each_further_output_costs_the_same(body):
    calls(body, 1)  # Imports and caches.
    few, more, most = (calls(body, count) for count in (30, 60, 90))
    assert most - more < 1.003 * (more - few)

"""Resize picks the same pixels as ONNX Runtime's own."""

import random
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from kernels.cases import parameters
from kernels.tensor_cases import RESIZE_MODES
from support.single_op import SingleOp


def stock_resize(problem, x, sizes):
    """On a channels-first copy, as a model has it before it is rewritten."""
    given = np.float32(problem.scales) if problem.scales else sizes
    node = helper.make_node(
        "Resize",
        ["x", "", "given"] if problem.scales else ["x", "", "", "given"],
        ["y"],
        mode=problem.mode,
        coordinate_transformation_mode=problem.coordinates,
        nearest_mode=problem.nearest_mode,
    )
    x_info, y_info = (helper.make_tensor_value_info(name, 1, None) for name in "xy")
    constant = numpy_helper.from_array(given[[0, 3, 1, 2]], "given")
    graph = helper.make_graph([node], "resize", [x_info], [y_info], [constant])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"x": x.transpose(0, 3, 1, 2)})[0].transpose(0, 2, 3, 1)


@pytest.mark.parametrize("case", parameters(RESIZE_MODES))
def test_the_cpu_and_the_reference_agree_with_the_stock_runtime(case):
    rng = random.Random(0)
    for trial in range(12):
        shape = (1, rng.randint(4, 40), rng.randint(4, 40), 3)
        sizes = (1, rng.randint(1, 70), rng.randint(1, 70), 3) if trial % 2 else None
        factors = (rng.choice([0.3, 0.5, 1.0, 1.01, 1.2, 1.5, 7 / 3, 3.0]) for _ in range(2))
        problem = replace(case.problem, scales=() if sizes else (1.0, *factors, 1.0))
        inputs = replace(case, problem=problem, shapes=[shape], sizes=sizes).inputs()
        y = SingleOp(problem, inputs, "cpu").check(inputs)
        expected = stock_resize(problem, inputs["x0"], inputs.get("x1"))
        np.testing.assert_allclose(
            y, expected, atol=1e-5, strict=True, err_msg=f"{shape} {problem}"
        )

"""What follows from the ops' declarations: the written tables, the types and the shapes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from fuzzing.nodes import seeds
from runtime.nodes import model, node, open_on

import ckconv_ort
from ckconv_ort import ops
from scripts.generate_op_tables import generated_files


def test_the_written_tables_are_those_of_the_declarations():
    for path, text in generated_files().items():
        assert path.read_text("utf-8") == text, "run scripts/generate_op_tables.py"


@pytest.mark.parametrize("dtype", ops.DType)
def test_a_record_agrees_with_onnx(dtype):
    assert dtype.record.bits == 8 * dtype.size == ir.DataType(dtype).bitwidth
    assert ir.DataType[dtype.record.onnx] == dtype
    assert dtype.accumulator.record.bits >= 32


@pytest.mark.parametrize("op_type", ops.OPS)
def test_the_library_gives_the_declared_types_and_shapes(op_type):
    checked = 0
    smallest = sorted(seeds()[op_type], key=lambda seed: np.prod(seed.inputs[0].shape))
    for seed in smallest[: 5 if "Quantized" in op_type else 20]:  # Each compiles its own kernels.
        problem = ops.decode(op_type, seed.attributes)
        assert [x.type for x in problem.inputs] == [x.type for x in seed.inputs]
        if any(x.type in (ops.DType.bf16, *ops.FP8S) for x in problem.inputs + problem.outputs):
            continue  # The runtime can neither take nor give it as an array.
        feed = {
            x.name: np.full(x.shape, x.values or 1, onnx.helper.tensor_dtype_to_np_dtype(x.type))
            for x in seed.inputs
        }
        types = {x.name: x.type for x in seed.inputs}
        if op_type == "CkQuantizedGemm":  # The type of its result is inferred only with a rank.
            types["x"] = types["x"], [None] * feed["x"].ndim
        outputs = {f"y{index or ''}": y.type for index, y in enumerate(problem.outputs)}
        graph = model([node(problem, list(feed), "y")], types, outputs)
        graph.graph.node[0].output[:] = outputs
        given = zip(seed.inputs, problem.inputs, strict=True)
        shapes = [tuple(x.values if operand.on_host else x.shape) for x, operand in given]
        session = open_on(graph) if problem.op.has_cpu_kernel else ckconv_ort.session(graph, "sim")
        assert [y.shape for y in session.run(None, feed)] == problem.output_shapes(*shapes)
        checked += 1
    assert checked

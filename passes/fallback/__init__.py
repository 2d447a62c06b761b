"""The pass that spells out each of our ops in standard ones, for a runtime without the library."""

import onnx.parser
import onnx_ir as ir

from ckconv_ort.ops import (
    DOMAIN,
    FP8S,
    OPS,
    ConvProblem,
    DType,
    LookupProblem,
    Problem,
    Window,
    base_name,
)
from ckconv_ort.passes.analysis.attributes import problem_of
from ckconv_ort.passes.analysis.nodes import opset
from ckconv_ort.passes.fallback.scopes import separate_names
from ckconv_ort.passes.fallback.spelling import function_text

# The ops that other functions call. Any problem of one gives its function.
_CALLED = {
    "CkConv": ConvProblem(DType.fp32, 1, 1, window=Window((1,), (1,), (1,), (0,), (0,))),
    "CkLookup": LookupProblem(),
}


class AddFallbackFunctions(ir.passes.InPlacePass):
    """Gives each of our ops that the model uses its function, in the model's own opset."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified, problems = separate_names(model), dict[str, Problem]()
        for node in (each for each in model.graph.all_nodes() if each.domain == DOMAIN):
            has_function = (DOMAIN, node.op_type, "") in model.functions
            if has_function and base_name(node.op_type) not in OPS:
                continue  # A newer release wrote it.
            problem = problem_of(node)
            modified |= _add_fallback_attributes(node, problem)
            # A body that suits fp8 suits every type.
            if not has_function and (node.op_type not in problems or problem.dtype in FP8S):
                problems[node.op_type] = problem
        functions = [_function(op_type, problems[op_type], model) for op_type in sorted(problems)]
        called = {n.op_type for function in functions for n in function if n.domain == DOMAIN}
        functions[:0] = (_function(name, _CALLED[name], model) for name in sorted(called))
        model.functions.update({function.identifier(): function for function in functions})
        return ir.passes.PassResult(model, modified=modified or bool(problems))


def _function(op_type: str, problem: Problem, model: ir.Model) -> ir.Function:
    text = function_text(op_type, problem, opset(model))
    return ir.serde.deserialize_function(onnx.parser.parse_function(text))


def _add_fallback_attributes(node: ir.Node, problem: Problem) -> bool:
    """False if they were there."""
    before = len(node.attributes)
    given = {name: value for name, value in problem.fallback_attributes().items() if value != ()}
    for attribute in ir.convenience.convert_attributes(given):
        node.attributes.add(attribute)
    return len(node.attributes) > before

"""The pass that brings convolutions out of model-local functions."""

import functools

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ckconv_ort.errors import CkConvError
from ckconv_ort.ops import DOMAIN
from ckconv_ort.passes.nodes import is_convolution, opset
from ckconv_ort.passes.versions import OLDEST_OPSET


class InlineConvolutions(ir.passes.InPlacePass):
    """Inlines the functions that hold a convolution, or all if the opset must be raised."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        @functools.cache
        def holds_convolution(identifier: ir.OperatorIdentifier) -> bool:
            function = model.functions.get(identifier)
            if function is None or function.domain == DOMAIN:
                return False
            return any(
                is_convolution(node) or holds_convolution(node.op_identifier())
                for node in function.all_nodes()
            )

        def wanted(function: ir.Function) -> bool:
            return opset(model) < OLDEST_OPSET or holds_convolution(function.identifier())

        try:
            if not any(map(wanted, model.functions.values())):
                return ir.passes.PassResult(model, modified=False)
            return InlinePass(criteria=wanted)(model)
        except (RecursionError, ValueError, ir.passes.PassError) as error:
            raise CkConvError(f"the model's functions cannot be inlined: {error}") from None

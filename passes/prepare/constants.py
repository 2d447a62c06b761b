"""The pass that computes constant expressions, such as a weight norm, in advance."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.facts import CASTS_NUMPY_MATCHES, Array, read_tensor
from ckconv_ort.passes.analysis.nodes import Names, Refusal, label, stored_tensor
from ckconv_ort.passes.analysis.shape_arithmetic import SAME_ELEMENTS
from ckconv_ort.passes.prepare.evaluation import EVALUABLE, evaluate
from ckconv_ort.passes.prepare.fixed_sizes import fold_fixed_sizes
from ckconv_ort.passes.prepare.selection import SelectivePass
from ckconv_ort.passes.rewriting.editing import remove_unread, take_over, unlisted_outputs

_READ_WEIGHTS = ("BatchNormalization", "Gemm", "GRU", "LSTM", "MatMul")

# By how many bytes a result may exceed the tensors that it is made of.
_GROWTH_OF_A_VALUE = 1 << 10
_GROWTH_OF_ALL_WEIGHTS = 16 << 20
# The memory for all the steps of one expression: this much, and a share of the model's weights.
_ROOM = 64 << 20
_ROOM_SHARE = 8


class FoldConstants(SelectivePass):
    """Replaces each constant expression that an accepted node reads with a Constant node.

    It leaves what depends on an overridable initializer, quantization, random ops, and what would
    make the file much larger. The graph must be sorted.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        has_folded_sizes = fold_fixed_sizes(model, self.accepts)
        steps: dict[ir.Node, int] = {}
        wanted: dict[ir.Value, bool] = {}
        for node in filter(self.accepts, model.graph.all_nodes()):
            op_type, inputs = nodes.standard_op(node), list(filter(None, node.inputs))
            if op_type in EVALUABLE and all(
                value.producer() in steps or stored_tensor(value) is not None for value in inputs
            ):
                steps[node] = len(steps)
            else:
                reads_weights = nodes.is_convolution(node) or op_type in _READ_WEIGHTS
                for value in inputs:
                    if value.producer() in steps:
                        is_weight = reads_weights and value is not node.inputs[0]
                        wanted[value] = wanted.get(value, False) or is_weight
        if not wanted:
            return ir.passes.PassResult(model, modified=has_folded_sizes)
        folder = _Folder(model, steps)
        with unlisted_outputs(model):
            for value, is_weight in wanted.items():
                folder.fold(value, is_weight)
        if folder.count:
            self.report.notes.append(f"Computed {folder.count} of the constants in advance.")
        self.report.notes += folder.notes
        return ir.passes.PassResult(model, modified=has_folded_sizes or bool(folder.count))


class _Folder:
    def __init__(self, model: ir.Model, steps: dict[ir.Node, int]) -> None:
        self.count = 0
        self.notes: list[str] = []
        self._steps = steps
        self._opset = nodes.opset(model)
        self._names = Names(model)
        self._growth_left = _GROWTH_OF_ALL_WEIGHTS
        self._tried: set[ir.Value] = set()
        self._spent: set[ir.Value] = set()
        stored = (v.const_value for graph in model.graphs() for v in graph.initializers.values())
        sizes = (t.nbytes for t in stored if t is not None and t.dtype != ir.DataType.STRING)
        self._room = _ROOM + sum(sizes) // _ROOM_SHARE

    def fold(self, root: ir.Value, is_weight: bool) -> None:
        """Folds `root` or, where that is needless or refused, the values that it is made of."""
        pending = [(root, is_weight)]
        while pending:
            value, is_weight = pending.pop()
            node = value.producer()
            if node not in self._steps or node.graph is None or value in self._tried:
                continue
            self._tried.add(value)
            if _is_transparent(node):
                pending += [(each, is_weight) for each in filter(None, node.inputs)]
                continue
            try:
                self._replace(value, node, is_weight)
            except Refusal as refusal:
                if is_weight:
                    reason = str(refusal).partition("\n")[0]
                    self.notes.append(f"The weight {root.name!r} stays computed: {reason}.")
                pending += [(each, False) for each in filter(None, node.inputs)]

    def _replace(self, value: ir.Value, node: ir.Node, is_weight: bool) -> None:
        steps, leaves = self._expression(node)
        data = self._compute(value, steps, leaves)
        # A stored tensor pays for one result only, however many are made of it.
        paid = sum(tensor.nbytes for leaf, tensor in leaves.items() if leaf not in self._spent)
        if (growth := data.nbytes - paid) > _GROWTH_OF_A_VALUE:
            if not is_weight or growth > self._growth_left:
                raise Refusal(f"it would add {growth} bytes to the file")
            self._growth_left -= growth
        self._spent.update(leaves)
        tensor = ir.Tensor(np.array(data, order="C"))
        constant = ir.node("Constant", [], {"value": tensor})
        constant.name = self._names.fresh(f"{label(node)}.Constant")
        result = constant.outputs[0]
        result.name, result.dtype, result.shape = value.name, tensor.dtype, tensor.shape.copy()
        node.prepend(constant)
        take_over(value, result)
        value.name = self._names.fresh(f"{value.name}.folded")  # A Split may have to stay.
        remove_unread([value])
        self.count += 1

    def _expression(self, last: ir.Node) -> tuple[list[ir.Node], dict[ir.Value, ir.TensorProtocol]]:
        """The nodes that lead to `last`, in order, and the stored tensors that they read."""
        steps, leaves, pending = {last}, {}, [last]
        while pending:
            for value in filter(None, pending.pop().inputs):
                if (tensor := stored_tensor(value)) is not None:
                    leaves[value] = tensor
                elif (producer := value.producer()) is not None and producer not in steps:
                    steps.add(producer)
                    pending.append(producer)
        return sorted(steps, key=self._steps.__getitem__), leaves

    def _compute(
        self, result: ir.Value, steps: list[ir.Node], leaves: dict[ir.Value, ir.TensorProtocol]
    ) -> Array:
        arrays = {value: read_tensor(tensor) for value, tensor in leaves.items()}
        if max((array.nbytes for array in arrays.values()), default=0) > self._room:
            raise Refusal(f"{result.name!r} is too large to compute in advance")
        last_reader = {value: node for node in steps for value in filter(None, node.inputs)}
        for node in steps:
            inputs = {value.name or "": arrays[value] for value in filter(None, node.inputs)}
            held = sum(array.nbytes for value, array in arrays.items() if value not in leaves)
            outputs = evaluate(node, inputs, self._opset, self._room - held)
            arrays.update(zip(node.outputs, outputs, strict=True))
            for value in filter(None, (*node.inputs, *node.outputs)):
                if value is not result and last_reader.get(value, node) is node:
                    arrays.pop(value, None)
        return arrays[result]


def _is_transparent(node: ir.Node) -> bool:
    """The lowering reads a constant through these, so a weight that is shared stays stored once."""
    if node.op_type == "Cast":
        return get_int(node, "to", 0) in CASTS_NUMPY_MATCHES
    return node.op_type in SAME_ELEMENTS

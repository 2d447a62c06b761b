"""The pass that brings convolutions out of model-local functions.

onnx-ir's InlinePass numbers the nodes of repeated calls in the order met, in quadratic time. Here
each is named after its call, so that a user can choose it.
"""

import functools
import graphlib

import onnx
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import DOMAIN
from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.nodes import Names, label, malformed
from ckconv_ort.passes.prepare.selection import CALLERS
from ckconv_ort.passes.prepare.versions import OLDEST_OPSET
from ckconv_ort.passes.rewriting.editing import graph_of, take_over, unlisted_outputs


class InlineConvolutions(ir.passes.InPlacePass):
    """Inlines the functions that hold a convolution, and those that they call in turn.

    It inlines all if the opset must be raised. The node `conv` of the call `block` is then named
    `block/conv`.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        functions = {key: f for key, f in model.functions.items() if f.domain != DOMAIN}
        callees = {
            key: {node.op_identifier() for node in function.all_nodes()} & functions.keys()
            for key, function in functions.items()
        }
        try:
            callees_first = list(graphlib.TopologicalSorter(callees).static_order())
        except graphlib.CycleError as error:
            raise _cannot_inline(f"{error.args[1][0][1]} calls itself in a cycle") from None
        wanted = set(functions) if nodes.opset(model) < OLDEST_OPSET else set()
        for key in callees_first:
            if callees[key] & wanted or any(map(nodes.is_convolution, functions[key].all_nodes())):
                wanted.add(key)
        if not wanted:
            return ir.passes.PassResult(model, modified=False)
        names, inlined = Names(model), set(wanted)
        pending = [node for node in model.graph.all_nodes() if node.op_identifier() in wanted]
        with unlisted_outputs(model):
            for call in pending:
                inlined.add(key := call.op_identifier())
                added = _inline(call, functions[key], model, names)
                pending += [node for node in added if node.op_identifier() in functions]
        called = {node.op_identifier() for node in model.graph.all_nodes()}
        for key in reversed(callees_first):
            if key in inlined and key not in called:
                del model.functions[key]
            else:
                called |= callees[key]
        return ir.passes.PassResult(model, modified=True)


def _inline(call: ir.Node, function: ir.Function, model: ir.Model, names: Names) -> list[ir.Node]:
    """Replaces the call with a copy of the body. Returns its nodes, those of subgraphs too."""
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise malformed(call, "it has more inputs or outputs than its function")
    _import_opsets(function, model)
    try:
        body, graph, prefix = function.graph.clone(), graph_of(call), label(call)
    except RuntimeError:
        raise _cannot_inline(f"{function.name} reads a value that it lacks") from None
    # An output may be an input, or be listed twice, and needs a value of its own for its name.
    for index, value in enumerate(list(body.outputs)):
        if value.producer() is None or value in body.outputs[:index]:
            body.append(copy := ir.node("Identity", [value], name="Identity"))
            body.outputs[index] = copy.outputs[0]
    added = list(body.all_nodes())
    for node in added:
        _bind_attributes(node, call, function)
        node.name = names.fresh(f"{prefix}/{label(node)}")
        node.meta[CALLERS] = (*call.meta.get(CALLERS, ()), prefix)
        node.metadata_props.update(call.metadata_props | node.metadata_props)
    values = [value for node in added for value in node.outputs]
    for inner in body.subgraphs():
        values += dict.fromkeys([*inner.inputs, *inner.initializers.values()])
    for value in values:
        if value.name:
            value.name = names.fresh(f"{prefix}/{value.name}.out")
    for position, parameter in enumerate(body.inputs):
        for node, index in list(parameter.uses()):
            node.replace_input_with(index, nodes.optional_input(call, position))
    results, top = list(body.outputs), list(body)
    body.outputs.clear()
    body.remove(top)
    graph.insert_before(call, top)
    for original, result in zip(call.outputs, results, strict=False):
        if original.name:
            result.type, result.shape = original.type or result.type, original.shape
            take_over(original, result)
    graph.remove(call, safe=True)
    return added


def _bind_attributes(node: ir.Node, call: ir.Node, function: ir.Function) -> None:
    for name, attribute in list(node.attributes.items()):
        if (reference := attribute.ref_attr_name) is None:
            continue
        given = call.attributes.get(reference) or function.attributes.get(reference)
        if given is None or given.value is None:
            del node.attributes[name]
        elif given.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            raise _cannot_inline(f"{function.name} takes a graph as an attribute")
        else:
            node.attributes[name] = ir.Attr(name, given.type, given.value)


def _import_opsets(function: ir.Function, model: ir.Model) -> None:
    """ONNX lets a function's opset differ from the model's, if its ops are the same in both."""
    for node in function.all_nodes():
        if (own := function.opset_imports.get(node.domain)) is None:
            continue
        version = model.opset_imports.setdefault(node.domain, own)
        if len({_revision(node.op_type, node.domain, each) for each in (own, version)}) > 1:
            raise _cannot_inline(
                f"{function.name} has the {node.op_type} of opset {own}, "
                f"and the model that of {version}"
            )


@functools.cache
def _revision(op_type: str, domain: str, version: int) -> int | None:
    try:
        return onnx.defs.get_schema(op_type, version, domain).since_version
    except onnx.defs.SchemaError:
        return None


def _cannot_inline(reason: str) -> CkConvError:
    return CkConvError(f"the model's functions cannot be inlined: {reason}")

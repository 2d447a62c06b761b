"""Nodes of our domain: the kernel tests' cases, and random changes to them."""

import copy
import functools
import math
from dataclasses import dataclass, field

from kernels import (
    backward_cases,
    byte_cases,
    cases,
    indexing_cases,
    matrix_cases,
    quantized_cases,
    recurrent_cases,
    tensor_cases,
    training_cases,
    winograd_cases,
)
from onnx import helper

from ckconv_ort import ops
from ckconv_ort.ops import FlattenProblem
from ckconv_ort.ops.expression import (
    MAX_OPERANDS,
    MAX_STEPS,
    Operator,
    Reduction,
    Standalone,
    Step,
    to_code,
)
from support.single_op import Case

_EDGES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257, 1025]
_HUGE = [2**bits + step for bits in (16, 24, 29, 30, 31, 32, 48, 62) for step in (-1, 0)]
_WRONG = [-1, -2, -(2**31), -(2**63), 2**63 - 1]
_REALS = [0.0, -1.0, 1e-45, 1e-9, 0.3, 0.5, 1.0, 1.5, 7.0, 1e9, 3e38, math.inf, math.nan]
_TEXTS = ["", "NOTSET", "SAME_UPPER", "SAME_LOWER", "reflect", "edge", "linear", "ceil", "x" * 40]
_OPTIONAL = ["auto_pad", "pads", "tf32", "expression", "operands", "output_shape", "version"]


@dataclass
class Input:
    name: str
    type: int
    shape: list[int]
    values: list[int] = field(default_factory=list)  # If it holds sizes.


@dataclass
class Node:
    op_type: str
    dtype: int  # Of the output.
    attributes: dict
    inputs: list[Input]


def _node(case):
    op_type, attributes = ops.encode(case.problem)
    inputs = [
        Input(name, helper.np_dtype_to_tensor_dtype(array.dtype), list(array.shape))
        for name, array in case.inputs().items()
    ]
    for x, operand, array in zip(inputs, case.problem.inputs, case.inputs().values(), strict=True):
        if operand.on_host and operand.type is ops.DType.int64:
            x.values = array.tolist()
    attributes = {name: list(v) if isinstance(v, tuple) else v for name, v in attributes.items()}
    return Node(op_type, int(case.problem.outputs[0].type), attributes, inputs)


@functools.cache
def seeds():
    """Valid nodes, by op type."""
    found = [
        Case(FlattenProblem(cases.FP32), (3, 4)),
        quantized_cases.LOOKUP,
        *map(tensor_cases.random_tensor_case, range(90)),
    ]
    for table in (
        cases.cpu_cases(),
        backward_cases.backward_cpu_cases(),
        tensor_cases.EACH_OP | tensor_cases.SHAPES | tensor_cases.RESIZE_MODES | tensor_cases.LARGE,
        matrix_cases.SMALL,
        recurrent_cases.BRIEF,
        training_cases.BRIEF,
        winograd_cases.winograd_cases(),
        tensor_cases.ROWS,
        tensor_cases.GPU_ONLY,
        tensor_cases.BYTE_CASES,
        byte_cases.CASES,
        indexing_cases.CASES,
        quantized_cases.CONVS | quantized_cases.ELEMENTWISE,
        tensor_cases.DENSE_EPILOGUES,
        tensor_cases.DEPTHWISE_EPILOGUES,
    ):
        found += table.values()
    by_type = {}
    for node in map(_node, found):
        by_type.setdefault(node.op_type, []).append(node)
    return by_type


def stream(rng, count):
    """A small valid node of each op type, and then random ones."""
    for alike in seeds().values():
        yield min(alike, key=lambda node: sum(math.prod(each.shape) or 1e9 for each in node.inputs))
    for _ in range(count):
        yield _random_node(rng)


def _random_node(rng):
    """A seed with up to four changes, of which most leave a chance that it is still valid."""
    by_type = seeds()
    # The convolutions have the most code.
    weights = [4 if "Conv" in op_type else 1 for op_type in by_type]
    node = copy.deepcopy(rng.choice(rng.choices(list(by_type.values()), weights)[0]))
    changes = [_change_one, _change_alike, _resize, _stretch_an_axis, _change_form, _fuse]
    for change in rng.choices(changes, [4, 3, 3, 3, 2, 3], k=rng.choice([0, 1, 1, 1, 2, 2, 3, 4])):
        change(node, rng)
    return node


def _integer(rng, near=1):
    nearby = [near - 1, near + 1, near * 2, near // 2, rng.randrange(48)]
    return min(
        max(rng.choice(rng.choices([nearby, _EDGES, _HUGE, _WRONG], [4, 4, 3, 1])[0]), -(2**63)),
        2**63 - 1,
    )


def _other(value, rng):
    if isinstance(value, int):
        return _integer(rng, value)
    return rng.choice(_REALS if isinstance(value, float) else _TEXTS)


def _places(node):
    """Each number and text of the node, as a container and a key."""
    lists = [value for value in node.attributes.values() if isinstance(value, list)]
    lists += [numbers for each in node.inputs for numbers in (each.shape, each.values)]
    places = [(node.attributes, k) for k, v in node.attributes.items() if not isinstance(v, list)]
    return places + [(values, index) for values in lists for index in range(len(values))]


def _change_one(node, rng):
    if places := _places(node):
        container, key = rng.choice(places)
        container[key] = _other(container[key], rng)


def _change_alike(node, rng):
    """A channel count, say, in the attributes and in every tensor."""
    if places := [(values, key) for values, key in _places(node) if values[key] not in (0, 1, -1)]:
        container, key = rng.choice(places)
        old, new = container[key], _other(container[key], rng)
        for container, key in places:
            if repr(container[key]) == repr(old) and key not in ("dtype", "in_dtype"):
                container[key] = new


def _resize(node, rng):
    if node.inputs and (
        shape := next((i for i in node.inputs if i.name == "x"), node.inputs[0]).shape
    ):
        shape[rng.randrange(max(len(shape) - 1, 1))] = _integer(rng)


def _stretch_an_axis(node, rng):
    """A huge pad, stride or window is valid only beside another."""
    axis, size = rng.randrange(6), rng.choice(_EDGES + _HUGE[:10])
    for name in ("pads", "strides", "dilations", "kernel_shape", "output_padding", "steps", "ends"):
        if isinstance(values := node.attributes.get(name), list) and values and rng.random() < 0.6:
            values[axis % len(values)] = size - (name == "pads" and rng.randrange(3))


def _fuse(node, rng):
    """A valid expression of any length, on new operands where the node has a bias."""
    operands = len(node.inputs)
    if any(each.name == "b" for each in node.inputs):
        kinds = rng.choices([0, 1], k=rng.choice([1, 2, MAX_OPERANDS - 1]))
        node.inputs = [each for each in node.inputs if not each.name.startswith("e")]
        node.inputs += [Input(f"e{n}", node.dtype if k else 1, []) for n, k in enumerate(kinds)]
        node.attributes["operands"], operands = kinds, 1 + len(kinds)
    steps = []
    operators = [*Operator, *list(Reduction) * 3 * (node.op_type == "CkReduceRows")]
    operators += list(Standalone) * (node.op_type == "CkElementwise")
    for operator in rng.choices(operators, k=rng.choice([1, 2, 3, 5, MAX_STEPS])):
        last = operands + len(steps) - 1
        arguments = (rng.choice([last, rng.randint(0, abs(last))]) for _ in range(operator.arity))
        steps.append(Step(operator, tuple(arguments)))
    node.attributes["expression"] = list(to_code(steps))


def _change_form(node, rng):
    """Changes which attributes and inputs there are, or a type, a length or a rank."""
    name = rng.choice([*node.attributes, rng.choice(_OPTIONAL)])
    lists = [value for value in node.attributes.values() if isinstance(value, list)]
    lists += [node.inputs, *(each.shape for each in node.inputs)]
    match rng.randrange(6):
        case 0:
            node.attributes.pop(name, None)
        case 1:
            forms = [_integer(rng), rng.choice(_REALS), rng.choice(_TEXTS), [1.0] * 4]
            node.attributes[name] = rng.choice([*forms, [1] * rng.choice([0, 1, 2, 4, 300])])
        case 2 if values := rng.choice(lists):
            del values[rng.randrange(len(values)) :]
        case 3 if values := rng.choice(lists):
            values.append(copy.deepcopy(values[-1]))
        case 4 if node.inputs:
            rng.choice(node.inputs).type = rng.choice([1, 2, 7, 9, 10, 16])
        case 5:
            node.op_type = rng.choice(list(seeds()))

"""How a problem is spelled as a node of our domain, and read back. See docs/reference/ops.md."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import tensor_ops
from ckconv_ort.ops.expression import from_code, to_code
from ckconv_ort.ops.problem import (
    BiasGradientProblem,
    ConvProblem,
    Dims,
    Direction,
    DType,
    Epilogue,
    FlattenProblem,
    GlobalAverageProblem,
    ImageProblem,
    LayoutProblem,
    OperandKind,
    PoolKind,
    PoolProblem,
    Transposition,
    Window,
)
from ckconv_ort.ops.tensor_problems import TensorProblem

DOMAIN = "ai.ckconv"
DOMAIN_VERSION = 1

Problem = ImageProblem | TensorProblem
Attributes = dict[str, tensor_ops.Attribute]

# An op whose function depends on more than attributes may be named `Op_1` to `Op_N`, for this N.
ALIASES = dict.fromkeys(
    ("CkConv", "CkConvAdd", "CkConvTranspose", "CkConvTransposeAdd", "CkGemm", "CkConcat"), 32
) | {"CkElementwise": 128}

# The clamp is a launch argument, and the permutations serve the fallback functions alone.
_NOT_IN_SIGNATURE = {"clamp_min", "clamp_max", "to_first", "to_last"}
_GRADIENT_OPS: dict[Direction, str] = {
    "backward_data": "CkConvGradData",
    "backward_weight": "CkConvGradWeight",
}


def to_last_perm(rank: int) -> Dims:
    """The permutation that moves the channels behind `rank` spatial axes."""
    return (0, *range(2, rank + 2), 1)


def to_first_perm(rank: int) -> Dims:
    return (0, rank + 1, *range(1, rank + 1))


def encode(problem: Problem) -> tuple[str, Attributes]:
    """The op type and the attributes of the node that computes `problem`."""
    attributes: Attributes = {"dtype": int(problem.dtype)}
    match problem:
        case ConvProblem():
            return _encode_conv(problem)
        case BiasGradientProblem():
            attributes |= {"channels": problem.channels, **_permutations(problem.rank)}
            return "CkConvGradBias", attributes
        case PoolProblem():
            attributes |= {"channels": problem.channels, **_encode_window(problem.window)}
            if problem.ceil_mode is not None:
                attributes["ceil_mode"] = int(problem.ceil_mode)
            if problem.kind == "max":
                return "CkMaxPool", attributes
            attributes["count_include_pad"] = int(problem.kind == "average_with_pads")
            return "CkAveragePool", attributes
        case GlobalAverageProblem():
            attributes |= {"channels": problem.channels, **_permutations(problem.rank)}
            return "CkGlobalAveragePool", attributes
        case LayoutProblem():
            perm = to_last_perm if problem.to_channels_last else to_first_perm
            return "CkLayout", attributes | {
                "in_dtype": int(problem.in_dtype),
                "channels": problem.channels,
                "channels_last": int(problem.to_channels_last),
                "perm": perm(problem.rank),
            }
        case FlattenProblem():
            return "CkFlatten", attributes
    return problem.op_type, tensor_ops.encode(problem)


def base_name(op_type: str) -> str:
    """The op that an alias stands for."""
    base, _, number = op_type.partition("_")
    return base if number.isdecimal() and 1 <= int(number) <= ALIASES.get(base, 0) else op_type


def decode(op_type: str, attributes: Mapping[str, Any]) -> Problem:
    """The inverse of `encode`. The attributes come from a file, so each is converted by type."""
    try:
        return _decode(base_name(op_type), attributes)
    except KeyError as missing:
        raise CkConvError(f"{op_type} lacks the attribute {missing}") from None
    except (TypeError, ValueError) as error:
        raise CkConvError(f"{op_type} has a bad attribute: {error}") from None


def signature(problem: Problem) -> str:
    """The key of `problem` in a kernel pack. The library builds the same text from the node."""
    op_type, attributes = encode(problem)
    fields = [
        f"{name}={','.join(map(_spelled, value if isinstance(value, tuple) else [value]))}"
        for name, value in sorted(attributes.items())
        if name not in _NOT_IN_SIGNATURE
    ]
    return ";".join([op_type, *fields])


def _spelled(value: int | float | str) -> str:
    """A float is spelled as its 32 bits, on which two languages cannot disagree."""
    return str(int.from_bytes(struct.pack(">f", value)) if isinstance(value, float) else value)


def _permutations(rank: int) -> Attributes:
    return {"to_first": to_first_perm(rank), "to_last": to_last_perm(rank)}


def _encode_conv(problem: ConvProblem) -> tuple[str, Attributes]:
    attributes: Attributes = {
        "dtype": int(problem.dtype),
        "in_channels": problem.in_channels,
        "out_channels": problem.out_channels,
    }
    if problem.tf32:
        attributes["tf32"] = 1
    if problem.window.rank:
        attributes |= {"group": problem.groups, **_encode_window(problem.window)}
    if problem.is_gradient:
        return _GRADIENT_OPS[problem.direction], attributes

    epilogue, transposition = problem.epilogue, problem.transposition
    attributes |= {"clamp_min": float(epilogue.clamp_min), "clamp_max": float(epilogue.clamp_max)}
    if epilogue.expression:
        attributes["expression"] = to_code(epilogue.expression)
    if epilogue.operands:
        attributes["operands"] = tuple(map(int, epilogue.operands))
    if transposition is None:
        op_type = "CkConv" if problem.window.rank else "CkGemm"
    else:
        op_type = "CkConvTranspose"
        attributes["output_padding"] = transposition.output_padding
        if transposition.output_shape:
            attributes["output_shape"] = transposition.output_shape
    return op_type + "Add" * epilogue.residual, attributes


def _encode_window(window: Window) -> Attributes:
    attributes = _permutations(window.rank) | {
        "kernel_shape": window.filter,
        "strides": window.strides,
        "dilations": window.dilations,
    }
    if window.auto_pad == "NOTSET":
        return attributes | {"pads": window.pads_begin + window.pads_end}
    return attributes | {"auto_pad": window.auto_pad}


def _integer(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} holds {value!r} where an integer of {least} or more belongs")
    return value


def _integers(attributes: Mapping[str, Any], name: str, count: int, least: int = 1) -> Dims:
    if len(attributes[name]) != count:
        raise ValueError(f"{name} has {len(attributes[name])} values, not {count}")
    return tuple(_integer(name, value, least) for value in attributes[name])


def _decode_window(attributes: Mapping[str, Any]) -> Window:
    rank = len(attributes["kernel_shape"])
    if not 1 <= rank <= 3:
        raise ValueError(f"kernel_shape has {rank} axes, not 1 to 3")
    auto_pad = attributes.get("auto_pad", "NOTSET")
    if auto_pad not in ("NOTSET", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {auto_pad!r}")
    pads = _integers(attributes, "pads", 2 * rank, 0) if auto_pad == "NOTSET" else (0,) * (2 * rank)
    filter_, strides, dilations = (
        _integers(attributes, name, rank) for name in ("kernel_shape", "strides", "dilations")
    )
    return Window(filter_, strides, dilations, pads[:rank], pads[rank:], auto_pad)


def _decode_conv(op_type: str, dtype: DType, attributes: Mapping[str, Any]) -> ConvProblem:
    channels = [_integer(name, attributes[name]) for name in ("in_channels", "out_channels")]
    problem = ConvProblem(dtype, channels[0], channels[1], tf32=bool(attributes.get("tf32")))
    if op_type != "CkGemm":
        groups = _integer("group", attributes["group"])
        if any(total % groups for total in channels):
            raise ValueError(f"group is {groups}, which does not divide {channels}")
        problem = replace(problem, groups=groups, window=_decode_window(attributes))
    for direction, gradient_op in _GRADIENT_OPS.items():
        if op_type == gradient_op:
            return replace(problem, direction=direction)

    if op_type.startswith("CkConvTranspose"):
        rank, sized = problem.window.rank, problem.window.auto_pad != "NOTSET"
        transposition = Transposition(
            _integers(attributes, "output_padding", rank, 0),
            _integers(attributes, "output_shape", rank) if sized else (),
        )
        problem = replace(problem, direction="backward_data", transposition=transposition)
    clamp = float(attributes["clamp_min"]), float(attributes["clamp_max"])
    operands = tuple(map(OperandKind, attributes.get("operands", ())))
    expression = from_code(attributes.get("expression", ()), 1 + len(operands))
    epilogue = Epilogue(op_type.endswith("Add"), *clamp, expression, operands)
    return replace(problem, epilogue=epilogue)


def _decode(op_type: str, attributes: Mapping[str, Any]) -> Problem:
    def count(name: str) -> int:
        return _integer(name, attributes[name])

    if op_type in tensor_ops.PROBLEM_TYPES:
        return tensor_ops.decode(op_type, attributes)
    dtype = DType(attributes["dtype"])
    match op_type:
        case "CkConv" | "CkConvAdd" | "CkConvTranspose" | "CkConvTransposeAdd" | "CkGemm":
            return _decode_conv(op_type, dtype, attributes)
        case "CkConvGradData" | "CkConvGradWeight":
            return _decode_conv(op_type, dtype, attributes)
        case "CkConvGradBias":
            return BiasGradientProblem(dtype, count("channels"), len(attributes["to_last"]) - 2)
        case "CkMaxPool" | "CkAveragePool":
            kind: PoolKind = "max"
            if op_type == "CkAveragePool":
                kind = "average_with_pads" if attributes["count_include_pad"] else "average"
            ceil_mode = bool(attributes["ceil_mode"]) if "ceil_mode" in attributes else None
            return PoolProblem(
                dtype, count("channels"), kind, _decode_window(attributes), ceil_mode
            )
        case "CkGlobalAveragePool":
            return GlobalAverageProblem(dtype, count("channels"), len(attributes["to_last"]) - 2)
        case "CkLayout":
            in_dtype, rank = DType(attributes["in_dtype"]), len(attributes["perm"]) - 2
            to_last = bool(attributes["channels_last"])
            return LayoutProblem(in_dtype, dtype, count("channels"), rank, to_last)
        case "CkFlatten":
            return FlattenProblem(dtype)
    raise CkConvError(f"{DOMAIN} has no op {op_type}; a newer ckconv-ort may have written it")

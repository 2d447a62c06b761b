"""Spells the problems of `tensor_problems` as attributes, field by field, and reads them back."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, Literal

from ckconv_ort.ops.expression import from_code, to_code
from ckconv_ort.ops.tensor_problems import MAX_RANK, ResizeProblem, TensorProblem

Attribute = int | float | str | tuple[int, ...] | tuple[float, ...]

PROBLEM_TYPES: dict[str, type[TensorProblem]] = {
    kind.op_type: kind for kind in typing.get_args(TensorProblem) if kind is not ResizeProblem
} | dict.fromkeys(("CkResize", "CkResizeTo"), ResizeProblem)


def encode(problem: TensorProblem) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {}
    for field in dataclasses.fields(problem):
        value = getattr(problem, field.name)
        if field.name == "shapes":
            attributes["rank"] = len(value[0])
            value = [size for shape in value for size in shape]
        elif field.name == "expression":
            value = to_code(value)
        # ONNX cannot tell the type of an empty list, so one is left out.
        if value != ():
            attributes[field.name] = _plain(field.type, value)
    return attributes


def decode(op_type: str, attributes: Mapping[str, Any]) -> TensorProblem:
    kind, values = PROBLEM_TYPES[op_type], dict[str, Any]()
    for field in dataclasses.fields(kind):
        if field.name not in attributes and field.default == ():
            continue
        value = attributes[field.name]
        if field.name == "shapes":
            rank = attributes["rank"]
            if not 1 <= rank <= MAX_RANK or not value or len(value) % rank:
                raise ValueError(f"shapes does not hold shapes of the rank {rank}")
            value = [value[start : start + rank] for start in range(0, len(value), rank)]
        if field.name == "expression":
            values[field.name] = from_code(value, len(values["shapes"]))
        else:
            values[field.name] = _typed(field.name, field.type, value)
    return kind(**values)


def _plain(annotation: object, value: Any) -> Attribute:  # noqa: ANN401
    number = float if float in (annotation, *typing.get_args(annotation)) else int
    if isinstance(value, str):
        return value
    return tuple(map(number, value)) if isinstance(value, tuple | list) else number(value)


def _typed(name: str, annotation: Any, value: Any) -> object:  # noqa: ANN401
    """`value` as the field's type. Nothing else from a file may reach a kernel's source."""
    if typing.get_origin(annotation) is tuple:
        return tuple(_typed(name, typing.get_args(annotation)[0], item) for item in value)
    if typing.get_origin(annotation) is Literal:
        if value in typing.get_args(annotation):
            return value
    elif type(value) is (float if annotation is float else int):
        return annotation(value)
    raise ValueError(f"{name} holds {value!r}")

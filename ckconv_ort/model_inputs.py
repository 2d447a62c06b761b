"""The sizes of a model's inputs, and seeded data of those sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ckconv_ort.errors import CkConvError
from ckconv_ort.problem import Dims

Shapes = Mapping[str, Sequence[int]]
Feeds = dict[str, NDArray[Any]]

_DEFAULT_BATCH = 1
_DEFAULT_SIZE = 64


def fed_inputs(model: ir.Model) -> dict[str, ir.Value]:
    """The inputs that have no default value."""
    return {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}


def check_shapes(model: ir.Model, shapes: Shapes | None) -> dict[str, Dims]:
    """`shapes`, once each is known to fit the input that it names."""
    inputs = fed_inputs(model)
    for name, shape in (shapes or {}).items():
        if name not in inputs:
            raise CkConvError(f"the model has no input {name!r}; it has {', '.join(inputs)}")
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
            raise CkConvError(f"the shape of {name!r} must be sizes of 0 or more, not {shape!r}")
        declared = inputs[name].shape
        if declared is not None and (
            len(declared) != len(shape)
            or any(_is_fixed(old) and old != new for old, new in zip(declared, shape, strict=True))
        ):
            raise CkConvError(f"the input {name!r} is {declared}, which {list(shape)} does not fit")
    return {name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()}


def seeded_feeds(model: ir.Model, shapes: Shapes | None) -> Feeds:
    """Normal noise for each input. Where `shapes` is silent, a batch is 1 and another axis 64."""
    given = check_shapes(model, shapes)
    random = np.random.default_rng(0)
    feeds = {}
    for name, value in fed_inputs(model).items():
        if not isinstance(value.type, ir.TensorType):
            raise CkConvError(f"cannot make up data for the input {name!r}, which is no tensor")
        shape = given[name] if name in given else _default_shape(value)
        dtype = value.type.dtype
        data = random.standard_normal(shape) if dtype.is_floating_point() else np.ones(shape)
        feeds[name] = np.asarray(data).astype(dtype.numpy())
    return feeds


def shapes_of(feeds: Feeds) -> dict[str, Dims]:
    return {name: data.shape for name, data in feeds.items()}


def _is_fixed(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, int) and size >= 0


def _default_shape(value: ir.Value) -> Dims:
    if value.shape is None:
        raise CkConvError(f"the input {value.name!r} has no declared rank: give its shape")
    return tuple(
        size if isinstance(size, int) and size >= 0 else _DEFAULT_SIZE if axis else _DEFAULT_BATCH
        for axis, size in enumerate(value.shape)
    )

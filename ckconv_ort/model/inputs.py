"""The sizes of a model's inputs, and data for them: seeded, or from the user's file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from ckconv_ort.base.errors import CkConvError, OutOfMemoryError
from ckconv_ort.ops import Dims

Shapes = Mapping[str, Sequence[int]]
Feeds = dict[str, NDArray[Any]]
Sample = Mapping[str, NDArray[Any]] | str | os.PathLike[str]
Samples = Sample | Iterable[Sample]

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
        _check_fit(inputs[name], shape)
    return {name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()}


def with_free_sizes(model: ir.Model) -> set[str]:
    """The inputs of which more than the batch may change."""
    shapes = {name: value.shape for name, value in fed_inputs(model).items()}
    return {name for name, s in shapes.items() if s is None or not all(map(_is_fixed, s[1:]))}


def feeds_for(model: ir.Model, shapes: Shapes | None, file: str | os.PathLike[str] | None) -> Feeds:
    """The arrays of a .npz file, checked against the model's inputs; or else seeded data."""
    if file is None:
        return seeded_feeds(model, shapes)
    if shapes:
        raise CkConvError("give inputs or shapes, not both: the arrays have their own shapes")
    return _checked(model, _read_arrays(file), file)


def read_samples(model: ir.Model, given: Samples) -> list[Feeds]:
    """One feed or .npz file, or several, checked against the model's inputs."""
    is_one = isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable)
    samples = []
    for sample in [given] if is_one else given:  # type: ignore[union-attr]
        if isinstance(sample, str | os.PathLike):
            samples.append(feeds_for(model, None, sample))
        elif isinstance(sample, Mapping):
            arrays = {name: np.array(array) for name, array in sample.items()}
            samples.append(_checked(model, arrays, f"sample {len(samples)}"))
        else:
            kind = type(sample).__name__
            raise CkConvError(f"a sample maps input names to arrays or is a .npz file, not {kind}")
    if not samples:
        raise CkConvError("the list of sample inputs is empty")
    return samples


def _checked(model: ir.Model, arrays: Feeds, file: object) -> Feeds:
    inputs = {value.name: value for value in model.graph.inputs}
    wanted = ", ".join(fed_inputs(model))
    if unknown := [name for name in arrays if name not in inputs]:
        raise CkConvError(f"{file} holds {unknown[0]!r}, but the model's inputs are {wanted}")
    if missing := [name for name in fed_inputs(model) if name not in arrays]:
        raise CkConvError(f"{file} lacks the input {missing[0]!r}; the model's are {wanted}")
    return {name: _fitted(inputs[name], array) for name, array in arrays.items()}


def seeded_feeds(model: ir.Model, shapes: Shapes | None) -> Feeds:
    """Normal noise for each input. Where `shapes` is silent, a batch is 1 and another axis 64."""
    given = check_shapes(model, shapes)
    random = np.random.default_rng(0)
    feeds = {}
    for name, value in fed_inputs(model).items():
        failure = f"cannot make up data for the input {name!r}"
        if not isinstance(value.type, ir.TensorType):
            raise CkConvError(f"{failure}, which is no tensor")
        shape = given[name] if name in given else _default_shape(value)
        dtype = value.type.dtype
        try:
            data = random.standard_normal(shape) if dtype.is_floating_point() else np.ones(shape)
            feeds[name] = np.asarray(data).astype(dtype.numpy())
        except MemoryError:
            raise OutOfMemoryError(f"{failure}: out of memory") from None
        except (TypeError, ValueError) as error:
            raise CkConvError(f"{failure}: {error}") from None
    return feeds


def shapes_of(model: ir.Model, feeds: Feeds) -> dict[str, Dims]:
    """The sizes of the inputs that have no default value."""
    return {name: feeds[name].shape for name in fed_inputs(model)}


def _read_arrays(file: str | os.PathLike[str]) -> Feeds:
    try:
        with Path(file).open("rb") as stream, NpzFile(stream, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    # The zip reader, its codecs and NumPy's parser of headers share no base class.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise CkConvError(f"cannot read {file}: {error.strerror}") from None
        if "allow_pickle" in str(error):
            raise CkConvError(f"{file} holds pickled objects, which are never loaded") from None
        raise CkConvError(f"{file} is damaged, or not from numpy.savez: {error}") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise CkConvError(f"{file} holds {name!r}, which is no array")
    return arrays


def _fitted(value: ir.Value, array: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(value.type, ir.TensorType):
        raise CkConvError(f"the input {value.name!r} is no tensor, so a .npz file cannot hold it")
    _check_fit(value, array.shape)
    native = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    is_text = value.type.dtype == ir.DataType.STRING
    if not (native.dtype.kind == "U" if is_text else native.dtype == value.type.dtype.numpy()):
        wanted = "text" if is_text else value.type.dtype.numpy().name
        raise CkConvError(f"the input {value.name!r} takes {wanted}, not {native.dtype.name}")
    return native


def _check_fit(value: ir.Value, shape: Sequence[int]) -> None:
    if value.shape is not None and (
        len(value.shape) != len(shape)
        or any(_is_fixed(old) and old != new for old, new in zip(value.shape, shape, strict=True))
    ):
        raise CkConvError(
            f"the input {value.name!r} is {value.shape}, which {list(shape)} does not fit"
        )


def _is_fixed(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, int) and size >= 0


def _default_shape(value: ir.Value) -> Dims:
    if value.shape is None:
        raise CkConvError(f"the input {value.name!r} has no declared rank: give its shape")
    return tuple(
        size if isinstance(size, int) and size >= 0 else _DEFAULT_SIZE if axis else _DEFAULT_BATCH
        for axis, size in enumerate(value.shape)
    )

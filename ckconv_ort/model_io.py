"""Reading and writing models. Every fault of a file is one line, and no write is left half done."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ckconv_ort.errors import CkConvError

ModelSource = str | os.PathLike[str] | onnx.ModelProto

_LFS_POINTER = b"version https://git-lfs"
# Protobuf stops at 2 GiB, and the graph needs room beside its weights.
_LARGEST_EMBEDDED_BYTES = (2 << 30) - (64 << 20)


def load_model(source: ModelSource) -> ir.Model:
    """A sorted model that shares nothing with `source`. External weights are checked, not read.

    A ModelProto's external data is looked for in the working directory, as the runtime does.
    """
    if isinstance(source, onnx.ModelProto):
        label, folder, proto = "the model", Path.cwd(), onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        label, folder, proto = os.fspath(source), Path(source).absolute().parent, _parse(source)
    else:
        raise CkConvError(f"a model is a path or a ModelProto, not {type(source).__name__}")
    # The opsets are stored last, so a file that is cut between two fields lacks them.
    if not proto.HasField("graph") or not proto.opset_import:
        raise CkConvError(f"{label} has no graph or no opset: it is cut off, or not an ONNX model")
    if proto.training_info:
        raise CkConvError(f"{label} holds training_info, which is not supported")
    try:
        _densify(proto.graph)
        model = ir.serde.deserialize_model(proto)
        if "ai.onnx" in model.opset_imports:  # The other spelling, which nodes lose on loading.
            model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
        model.graph.sort()
        _check_tensors(model, folder)
    except (ir.serde.SerdeError, IndexError, TypeError, ValueError) as error:
        raise CkConvError(f"{label} is not a valid ONNX model: {_root_cause(error)}") from None
    return model


def external_files(model: ir.Model) -> set[Path]:
    tensors = (value.const_value for value in _initializers(model))
    return {Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its data inside."""
    if _is_too_large_to_embed(model):
        raise CkConvError("a model past 2 GB does not fit a ModelProto: save it, and use the path")
    external = {
        value: value.const_value
        for value in _initializers(model)
        if isinstance(value.const_value, ir.ExternalTensor)
    }
    try:
        for value, tensor in external.items():
            value.const_value = _in_memory(tensor)
        return ir.serde.serialize_model(model)
    except OSError as error:
        raise CkConvError(f"cannot read {error.filename}: {error.strerror}") from None
    finally:
        for value, tensor in external.items():
            value.const_value = tensor


def save_model(
    model: ir.Model,
    path: str | os.PathLike[str],
    *,
    external_data: bool = False,
    keep: Collection[Path] = (),
) -> None:
    """Writes `path`, and the weights to `path`.data if asked, already external, or past 2 GB.

    It refuses to replace a file in `keep`, or one that the model's weights are read from.
    """
    path, sources = Path(path), external_files(model)
    data = Path(f"{path}.data")
    split = external_data or bool(sources) or _is_too_large_to_embed(model)
    # The model goes last, so that it never names data that is not there yet.
    targets = [data, path] if split else [path]
    try:
        for target in filter(Path.exists, reversed(targets)):
            if not target.is_file():
                raise CkConvError(f"cannot write {target}: it is not a regular file")
            if any(source.exists() and target.samefile(source) for source in (*keep, *sources)):
                raise CkConvError(f"cannot write {target}: it is the input; choose another name")
        with tempfile.TemporaryDirectory(prefix=".ckconv-", dir=path.parent) as staging:
            location = data.name if split else None
            ir.save(model, Path(staging, path.name), format="protobuf", external_data=location)
            for target in targets:
                # With no large weight there is no data file.
                if (staged := Path(staging, target.name)).exists():
                    staged.replace(target)
    except OSError as error:
        raise CkConvError(f"cannot write {path}: {error.strerror or error}") from None


def _parse(path: str | os.PathLike[str]) -> onnx.ModelProto:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise CkConvError(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise CkConvError(f"{path} is empty")
    if content.startswith(_LFS_POINTER):
        raise CkConvError(f"{path} is a Git LFS pointer, not a model: run `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        raise CkConvError(f"{path} is cut off, or not an ONNX model") from None


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).partition("\n")[0]


def _densify(graph: onnx.GraphProto) -> None:
    """onnx-ir drops sparse initializers, and the runtime makes them dense anyway."""
    for sparse in graph.sparse_initializer:
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    graph.ClearField("sparse_initializer")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _densify(attribute.g)


def _initializers(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.initializers.values()


def _is_too_large_to_embed(model: ir.Model) -> bool:
    tensors = (value.const_value for value in _initializers(model))
    sizes = (t.nbytes for t in tensors if t is not None and t.dtype != ir.DataType.STRING)
    return sum(sizes) > _LARGEST_EMBEDDED_BYTES


def _check_tensors(model: ir.Model, folder: Path) -> None:
    for value in _initializers(model):
        if isinstance(value.const_value, ir.ExternalTensor):
            _locate(value.const_value, folder)
    # Only initializers are written back as external data, so a Constant's is taken in now.
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for body in bodies:
        for node in ir.traversal.RecursiveGraphIterator(body):
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    _locate(attribute.value, folder)
                    node.attributes[name] = ir.AttrTensor(name, _in_memory(attribute.value))


def _locate(tensor: ir.ExternalTensor, folder: Path) -> None:
    tensor.base_dir = folder
    path = Path(tensor.path)
    subject = f"{path}, the external data of {tensor.name!r},"
    try:
        if not path.resolve().is_relative_to(folder.resolve()):
            raise CkConvError(f"{subject} lies outside the model's folder")
        with path.open("rb") as file:
            start, size = file.read(len(_LFS_POINTER)), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise CkConvError(f"{subject} cannot be read: {error.strerror}") from None
    if start == _LFS_POINTER:
        raise CkConvError(f"{subject} is a Git LFS pointer: run `git lfs pull`")
    if size < (needed := (tensor.offset or 0) + tensor.nbytes):
        raise CkConvError(f"{subject} is cut off: it has {size} bytes of at least {needed}")
    try:
        # onnx-ir has its own rules for links, and applies them on the first read.
        first_byte = ir.ExternalTensor(
            tensor.location,
            0,
            1,
            ir.DataType.UINT8,
            shape=ir.Shape([min(size, 1)]),
            name="",
            base_dir=folder,
        )
        first_byte.numpy()
    except ValueError as error:
        raise CkConvError(f"{subject} is refused: {error}") from None


def _in_memory(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
    return ir.external_data.convert_tensors_from_external([tensor])[0]

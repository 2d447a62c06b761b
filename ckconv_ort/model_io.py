"""Reading and writing models. Every fault of a file is one line, and no write is left half done."""

import contextlib
import copy
import functools
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ckconv_ort.errors import CkConvError
from ckconv_ort.files import flush_to_disk, utf8_name
from ckconv_ort.model_limits import MOST_NESTING, check_limits
from ckconv_ort.passes.weights import STAYS_IN_PLACE
from ckconv_ort.streaming import Splicer, encode, write_tensor

ModelSource = str | os.PathLike[str] | onnx.ModelProto

_LFS_POINTER = b"version https://git-lfs"
# Protobuf stops at 2 GiB, and the graph needs room beside its weights.
_LARGEST_EMBEDDED_BYTES = (2 << 30) - (64 << 20)
# Shapes and axes are smaller, and the runtime cannot infer from those in an external file.
_SMALL_BYTES = 256
_ALIGNMENT = 64


class _Slot(NamedTuple):
    """A place that holds a tensor: an initializer or an attribute."""

    tensor: ir.TensorProtocol
    put: Callable[[ir.TensorProtocol], None]
    may_be_external: bool


def load_model(source: ModelSource) -> ir.Model:
    """A sorted model that shares nothing with `source`. External weights are checked, not read.

    A ModelProto's external data is looked for in the working directory, as the runtime does.
    """
    if isinstance(source, onnx.ModelProto):
        label, folder, proto = "the model", Path.cwd(), source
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
        check_limits(proto)
    except CkConvError as fault:
        raise CkConvError(f"{label} {fault}") from None
    if proto is source:
        proto = copy.deepcopy(proto)
    try:
        _densify(proto.graph)
        _keep_input_types(proto.graph)
        model = ir.serde.deserialize_model(proto)
        if "ai.onnx" in model.opset_imports:  # The other spelling, which nodes lose on loading.
            model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
        _share_shapes(model.graph, proto.graph)
        model.graph.sort()
        small_tensors = onnx.GraphProto()
        for slot in _slots(model):
            if isinstance(slot.tensor, ir.ExternalTensor):
                _locate(slot.tensor, folder)
            elif isinstance(slot.tensor, ir.serde.TensorProtoTensor):
                slot.put(_detached(slot.tensor, small_tensors))
    except (ir.serde.SerdeError, IndexError, TypeError, ValueError) as error:
        raise CkConvError(f"{label} is not a valid ONNX model: {_root_cause(error)}") from None
    return model


def external_files(model: ir.Model) -> set[Path]:
    tensors = (slot.tensor for slot in _slots(model))
    return set(map(Path, {t.path for t in tensors if isinstance(t, ir.ExternalTensor)}))


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its data inside."""
    if _is_too_large_to_embed(model):
        raise CkConvError("a model past 2 GB does not fit a ModelProto: save it, and use the path")
    try:
        return _serialize(model, lambda slot: _embedded(slot.tensor))
    except OSError as error:
        raise CkConvError(f"cannot read {error.filename}: {error.strerror}") from None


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
            if split:
                _write_split(model, Path(staging, path.name), Path(staging, data.name))
            else:
                _write_whole(model, Path(staging, path.name))
            for staged in Path(staging).iterdir():
                flush_to_disk(staged)
            for target in targets:
                # With no large weight there is no data file.
                if (staged := Path(staging, target.name)).stat().st_size:
                    staged.replace(target)
    except OSError as error:
        raise CkConvError(f"cannot write {path}: {error.strerror or error}") from None


def _write_whole(model: ir.Model, path: Path) -> None:
    def stand_in(slot: _Slot) -> ir.TensorProtocol:
        return splicer.stand_in(slot.tensor) if _is_large(slot.tensor) else slot.tensor

    splicer = Splicer()
    encoded = encode(_serialize(model, stand_in))
    with path.open("wb") as file:
        splicer.write(encoded, file)


def _write_split(model: ir.Model, path: Path, data: Path) -> None:
    def move_out(slot: _Slot) -> ir.TensorProtocol:
        tensor = slot.tensor
        if not slot.may_be_external or not _is_large(tensor):
            return _embedded(tensor)
        file.write(bytes(-file.tell() % _ALIGNMENT))
        offset = file.tell()
        write_tensor(tensor, file)
        return ir.ExternalTensor(
            utf8_name(data.name),
            offset,
            tensor.nbytes,
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )

    with data.open("wb") as file:
        proto = _serialize(model, move_out)
    path.write_bytes(encode(proto))


def _serialize(model: ir.Model, stored_as: Callable[[_Slot], ir.TensorProtocol]) -> onnx.ModelProto:
    with contextlib.ExitStack() as restore:
        for slot in _slots(model):
            if (substitute := stored_as(slot)) is not slot.tensor:
                slot.put(substitute)
                restore.callback(slot.put, slot.tensor)
        try:
            return ir.serde.serialize_model(model)
        except ir.serde.SerdeError as error:
            raise CkConvError(f"the model cannot be written: {_root_cause(error)}") from None


def _parse(path: str | os.PathLike[str]) -> onnx.ModelProto:
    try:
        with _open_regular(Path(path), os.fspath(path)) as file:
            if os.fstat(file.fileno()).st_size >= 2 << 30:
                raise CkConvError(f"{path} is not an ONNX model, which stays under 2 GB")
            content = file.read()
    except OSError as error:
        raise CkConvError(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise CkConvError(f"{path} is empty")
    if content.startswith(_LFS_POINTER):
        raise CkConvError(f"{path} is a Git LFS pointer, not a model: run `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise CkConvError(f"{path} nests subgraphs more than {MOST_NESTING} deep") from None
        raise CkConvError(f"{path} is cut off, or not an ONNX model") from None


def _open_regular(path: Path, subject: str) -> BinaryIO:
    """A pipe or a device might never end, and a model is read more than once."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise CkConvError(f"{subject} is not a regular file")
    return path.open("rb")


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    # onnx-ir 1.2 fails while it words the fault of a tensor.
    if isinstance(error, TypeError) and "base_path" in str(error):
        error = error.__context__ or error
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


def _keep_input_types(graph: onnx.GraphProto) -> None:
    """An input that is also an output has one type in onnx-ir, and the output's would win."""
    types = {value.name: value.type for value in graph.input}
    for output in graph.output:
        if output.name in types:
            output.type.CopyFrom(types[output.name])


def _share_shapes(graph: ir.Graph, proto: onnx.GraphProto) -> None:
    """A shape outweighs a small tensor. Those that the file declares may say more than sizes."""
    declared = {value.name for value in (*proto.input, *proto.output, *proto.value_info)}
    shapes: dict[tuple[int, ...], ir.Shape] = {}
    for value in graph.initializers.values():
        if value.shape is not None and value.name not in declared:
            value.shape = shapes.setdefault(value.shape.numpy(), value.shape)


def _slots(model: ir.Model) -> Iterator[_Slot]:
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    put = functools.partial(setattr, value, "const_value")
                    yield _Slot(value.const_value, put, root is model.graph)
            for node in graph:
                for name, attribute in list(node.attributes.items()):
                    if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                        put = functools.partial(_set_attribute, node, name)
                        is_constant = root is model.graph and node.op_type == "Constant"
                        yield _Slot(attribute.as_tensor(), put, is_constant)


def _set_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor, node.attributes[name].doc_string)


def _is_large(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes > _SMALL_BYTES


def _is_too_large_to_embed(model: ir.Model) -> bool:
    sizes = (slot.tensor.nbytes for slot in _slots(model) if _is_large(slot.tensor))
    return sum(sizes) > _LARGEST_EMBEDDED_BYTES


def _detached(tensor: ir.serde.TensorProtoTensor, holder: onnx.GraphProto) -> ir.TensorProtocol:
    """A part of a parsed file keeps all of it in memory, and each read of its data is a copy.

    Small tensors move into one `holder`, as a message by itself takes far more than their data.
    """
    if not _is_large(tensor) or tensor.dtype.bitwidth < 8:
        holder.initializer.append(tensor.raw)
        return ir.serde.TensorProtoTensor(holder.initializer[-1])
    try:
        data = tensor.numpy()
    except (AssertionError, ValueError) as error:
        raise CkConvError(f"the data of tensor {tensor.name!r} cannot be read: {error}") from None
    return ir.Tensor(
        data,
        tensor.dtype,
        name=tensor.name,
        doc_string=tensor.doc_string,
        metadata_props=tensor.metadata_props or None,
    )


def _locate(tensor: ir.ExternalTensor, folder: Path) -> None:
    tensor.base_dir = folder
    if _is_large(tensor):  # The note would outweigh a small tensor, which is just read early.
        tensor.meta[STAYS_IN_PLACE] = True
    path = Path(tensor.path)
    subject = f"{path}, the external data of {tensor.name!r},"
    try:
        if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            raise CkConvError(f"{subject} lies outside the model's folder")
        with _open_regular(path, subject) as file:
            start, size = file.read(len(_LFS_POINTER)), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise CkConvError(f"{subject} cannot be read: {error.strerror}") from None
    if start == _LFS_POINTER:
        raise CkConvError(f"{subject} is a Git LFS pointer: run `git lfs pull`")
    if (tensor.offset or 0) < 0 or tensor.length not in (None, tensor.nbytes):
        raise CkConvError(f"{subject} has an offset or a length that does not fit the tensor")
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


def _embedded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    return ir.external_data.convert_tensors_from_external([tensor])[0]

"""Writes models. Every fault is one line, and no write is left half done."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

import onnx
import onnx_ir as ir

from ckconv_ort.errors import CkConvError, root_cause
from ckconv_ort.files import flush_to_disk, utf8_name
from ckconv_ort.model_tensors import Slot, external_files, is_large, slots
from ckconv_ort.streaming import Splicer, encode, write_tensor

# Protobuf stops at 2 GiB, and the graph needs room beside its weights.
_LARGEST_EMBEDDED_BYTES = (2 << 30) - (64 << 20)
_ALIGNMENT = 64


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
            # With no large weight there is no data file.
            if split and (staged := Path(staging, data.name)).stat().st_size:
                _replace_data(staged, data, path)
            Path(staging, path.name).replace(path)
    except OSError as error:
        raise CkConvError(f"cannot write {path}: {error.strerror or error}") from None


def _replace_data(staged: Path, data: Path, model: Path) -> None:
    """An earlier model goes first: after an interrupt, it would take the new data for its own."""
    aside = staged.with_name(f"{model.name}.old")
    with contextlib.suppress(FileNotFoundError):
        model.replace(aside)
    try:
        staged.replace(data)
    except OSError:
        with contextlib.suppress(FileNotFoundError):
            aside.replace(model)
        raise


def _write_whole(model: ir.Model, path: Path) -> None:
    def stand_in(slot: Slot) -> ir.TensorProtocol:
        return splicer.stand_in(slot.tensor) if is_large(slot.tensor) else slot.tensor

    splicer = Splicer()
    encoded = encode(_serialize(model, stand_in))
    with path.open("wb") as file:
        splicer.write(encoded, file)


def _write_split(model: ir.Model, path: Path, data: Path) -> None:
    def move_out(slot: Slot) -> ir.TensorProtocol:
        tensor = slot.tensor
        if not slot.may_be_external or not is_large(tensor):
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


def _serialize(model: ir.Model, stored_as: Callable[[Slot], ir.TensorProtocol]) -> onnx.ModelProto:
    with contextlib.ExitStack() as restore:
        for slot in slots(model):
            if (substitute := stored_as(slot)) is not slot.tensor:
                slot.put(substitute)
                restore.callback(slot.put, slot.tensor)
        try:
            return ir.serde.serialize_model(model)
        except ir.serde.SerdeError as error:
            raise CkConvError(f"the model cannot be written: {root_cause(error)}") from None


def _is_too_large_to_embed(model: ir.Model) -> bool:
    sizes = (slot.tensor.nbytes for slot in slots(model) if is_large(slot.tensor))
    return sum(sizes) > _LARGEST_EMBEDDED_BYTES


def _embedded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    return ir.external_data.convert_tensors_from_external([tensor])[0]

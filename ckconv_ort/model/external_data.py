"""The files that hold a model's weights: which may be read, and reading them."""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from ckconv_ort.base.errors import CkConvError, file_errors
from ckconv_ort.base.files import real_path
from ckconv_ort.model.tensors import labels

LFS_POINTER = b"version https://git-lfs"
_CHUNK_BYTES = 1 << 20


def _open_regular(path: Path, subject: str) -> BinaryIO:
    """A pipe or a device might never end, and a model is read more than once."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise CkConvError(f"{subject} is not a regular file")
    return path.open("rb")


class DataFolder:
    """Where a model's external data is looked for, under ONNX Runtime's rule.

    A location is relative to the model's path as it was given. With all links followed, it must end
    in that path's folder or, as in the Hugging Face cache, in the one that the model's link leads
    to. A model without a path has the working directory.
    """

    def __init__(self, model: Path | None) -> None:
        self._folder = Path.cwd() if model is None else model.absolute().parent
        self._allowed = [real_path(self._folder), *([real_path(model).parent] if model else [])]
        self._found: dict[str, tuple[str, str, int]] = {}

    def allows(self, path: Path) -> bool:
        return any(map(real_path(path).is_relative_to, self._allowed))

    def locate(self, tensor: ir.ExternalTensor) -> ir.ExternalTensor:
        """The tensor in a form that can be read. Its data is checked, and stays in the file."""
        location = os.fspath(tensor.location)
        subject = f"{self._folder / location}, the external data of {tensor.name!r},"
        if location not in self._found:
            self._found[location] = self._examine(location, subject)
        folder, name, size = self._found[location]
        if (tensor.offset or 0) < 0 or tensor.length not in (None, tensor.nbytes):
            raise CkConvError(f"{subject} has an offset or a length that does not fit the tensor")
        if size < (needed := (tensor.offset or 0) + tensor.nbytes):
            raise CkConvError(f"{subject} is cut off: it has {size} bytes of at least {needed}")
        return _StoredTensor(
            name,
            tensor.offset,
            tensor.length,
            tensor.dtype,
            shape=tensor.shape,
            base_dir=folder,
            **labels(tensor),
        )

    def _examine(self, location: str, subject: str) -> tuple[str, str, int]:
        real = real_path(self._folder / location)
        if not self.allows(real):
            raise CkConvError(f"{subject} lies outside the model's folder")
        if Path(location).is_absolute():
            raise CkConvError(f"{subject} is named by an absolute path, which ONNX does not allow")
        try:
            with _open_regular(self._folder / location, subject) as file:
                start, size = file.read(len(LFS_POINTER)), os.fstat(file.fileno()).st_size
        except OSError as error:
            raise CkConvError(f"{subject} cannot be read: {error.strerror}") from None
        if start == LFS_POINTER:
            raise CkConvError(f"{subject} is a Git LFS pointer: run `git lfs pull`")
        return str(real.parent), real.name, size


class _StoredTensor(ir.ExternalTensor):
    """Read anew on each use. Its base refuses hard links, and maps the file, so that a process
    would die of SIGBUS if the file shrank."""

    __slots__ = ()

    def numpy(self) -> NDArray[Any]:
        if self.dtype.bitwidth < 8:
            packed = onnx.TensorProto(
                data_type=int(self.dtype), dims=self.shape.numpy(), raw_data=self.tobytes()
            )
            return ir.serde.TensorProtoTensor(packed).numpy()
        whole = next(self._chunks(self.nbytes), np.empty(0, np.uint8))
        return whole.view(self.dtype.numpy()).reshape(self.shape.numpy())

    def __array__(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        return b"".join(chunk.data for chunk in self._chunks(_CHUNK_BYTES))

    def tofile(self, file: BinaryIO) -> None:
        for chunk in self._chunks(_CHUNK_BYTES):
            file.write(chunk.data)

    def _chunks(self, most_bytes: int) -> Iterator[NDArray[np.uint8]]:
        with reading(path := Path(self.path)) as file:
            file.seek(self.offset or 0)
            for start in range(0, self.nbytes, most_bytes or 1):
                chunk = np.empty(min(most_bytes, self.nbytes - start), np.uint8)
                if file.readinto(chunk.data) < len(chunk):  # type: ignore[attr-defined]
                    raise _changed(path)
                yield chunk


class Checksums:
    """What data files hold now. Their sizes and times would miss a copy that keeps both."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._sums = {path: _checksum(path) for path in files}
        self.files = set(self._sums)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Checks the files after they have been read. A change also explains a failure."""
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        for path, expected in self._sums.items():
            if _checksum(path) != expected:
                raise _changed(path) from None


def _checksum(path: Path) -> tuple[int, int]:
    with reading(path) as file:
        crc = 0
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
        return file.tell(), crc


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    with file_errors("read", path), _open_regular(Path(path), os.fspath(path)) as file:
        yield file


def _changed(path: Path) -> CkConvError:
    return CkConvError(f"{path} has changed since its model was read: optimize the model again")

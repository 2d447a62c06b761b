"""The exceptions that the package raises on purpose, and the wording of other ones."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

KILLED = "was killed, most likely as the system ran out of memory"

# Where no type tells: C++, the runtime's arena, protobuf, libc and LLVM.
_NO_MEMORY = re.compile(
    "std::bad_alloc|Failed to allocate memory|Arena alloc failed|Cannot allocate memory"
    "|LLVM ERROR: out of memory"
)


class CkConvError(Exception):
    """Bad input or a missing tool. The message is one line that names the cause."""


class MissingToolError(CkConvError):
    """Kernels are needed that are not at hand, and this machine cannot build them."""


class ToleranceError(CkConvError):
    """No choice of types keeps a model within the tolerance that was asked for."""


class OutOfMemoryError(CkConvError, MemoryError):
    """Nothing is known to be wrong with the input."""


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CkConvError(f"cannot {verb} {path}: {error.strerror or error}") from None


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    # onnx-ir 1.2 fails while it words the fault of a tensor.
    if isinstance(error, TypeError) and "base_path" in str(error):
        error = error.__context__ or error
    return str(error).partition("\n")[0]


def tells_of_no_memory(text: str) -> bool:
    return _NO_MEMORY.search(text) is not None


def memory_fault(
    error: BaseException | None, unrelated: BaseException | None = None
) -> OutOfMemoryError | None:
    """The lack of memory that led to `error`, if one did, whatever it has been called since."""
    while error is not None and error is not unrelated:
        if isinstance(error, OutOfMemoryError):
            return error
        if isinstance(error, OSError) and error.errno is not None:
            if error.errno == errno.ENOMEM:
                return OutOfMemoryError("out of memory")
        elif isinstance(error, MemoryError) or (
            not isinstance(error, CkConvError) and tells_of_no_memory(str(error))
        ):
            detail = " ".join(str(error).split())
            return OutOfMemoryError(f"out of memory: {detail}".removesuffix(": "))
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def naming_memory_faults() -> Iterator[None]:
    """Parsers report a failed allocation as bad input, and so may the code that calls them."""
    callers = sys.exception()
    try:
        yield
    except Exception as error:
        if (fault := memory_fault(error, callers)) is None or fault is error:
            raise
        raise fault from None

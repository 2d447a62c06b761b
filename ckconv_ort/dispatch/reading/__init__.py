"""Reads convolutions from ckProfiler's and MIOpenDriver's lines, and from tables."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import DIRECTIONS, in_direction, with_dtype
from ckconv_ort.dispatch.reading.commands import holds_command, read_commands
from ckconv_ort.dispatch.reading.request import Layer, Request
from ckconv_ort.dispatch.reading.table import read_table
from ckconv_ort.ops import Direction
from ckconv_ort.ops.workload import Workload

__all__ = ["YARDSTICK", "Request", "read_requests", "requests_for"]

# The problems that speed is reported on. The `ck-` rows are those of CK's own benchmark example.
YARDSTICK = Path(__file__).parents[1] / "yardstick.csv"

_FORMS = (
    "a ckProfiler line (grouped_conv_fwd ...), a MIOpenDriver line (convfp16 -n ...), "
    "or a table with the columns C, K, input_spatial and filter"
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_requests(
    source: str | bytes | os.PathLike[str],
    dtype: str | None = None,
    directions: Sequence[Direction] = (),
) -> list[Request]:
    """`source` is a file or the text itself. `dtype` and `directions` replace what it says."""
    if isinstance(source, bytes):
        layers = _read_content(source)
    elif isinstance(source, str) and not os.path.exists(source):  # noqa: PTH110 (takes any text)
        layers = _read_text(source)
        if not layers and len(source.split()) == 1:
            raise CkConvError(f"there is no file {source}, nor is that {_FORMS}")
        if not layers:
            raise CkConvError(f"found no convolution in {source!r:.80}: give {_FORMS}")
    else:
        layers = _read_file(Path(source))
    return _requests(layers, dtype, directions)


def requests_for(
    workloads: Iterable[Workload], dtype: str | None = None, directions: Sequence[Direction] = ()
) -> list[Request]:
    """As `read_requests`, for problems that need no reading."""
    layers: list[Layer] = []
    for workload in workloads:
        if not isinstance(workload, Workload):
            raise CkConvError(f"{workload!r:.60} is not a convolution: give one, a text or a file")
        own = workload.problem.direction if workload.problem.is_gradient else "forward"
        layers.append((Request(workload), (own,)))
    return _requests(layers, dtype, directions)


def _requests(
    layers: list[Layer], dtype: str | None, directions: Sequence[Direction]
) -> list[Request]:
    if not set(directions) <= set(DIRECTIONS):
        raise CkConvError(f"directions is {directions!r}, not a list of {', '.join(DIRECTIONS)}")
    return [
        replace(request, workload=in_direction(layer, direction))
        for request, own_directions in layers
        for layer in [with_dtype(request.workload, dtype) if dtype else request.workload]
        for direction in directions or own_directions
    ]


def _read_text(text: str) -> list[Layer]:
    return read_table(text, holds_command(text)) or read_commands(text)


def _read_content(content: bytes) -> list[Layer]:
    if content.startswith(_WORKBOOKS):
        raise CkConvError("it is a workbook: save the sheet as CSV")
    if not (layers := _read_text(content.decode(json.detect_encoding(content), "replace"))):
        raise CkConvError(f"found no convolution: give {_FORMS}")
    return layers


def _read_file(path: Path) -> list[Layer]:
    try:
        return _read_content(path.read_bytes())
    except OSError as error:
        raise CkConvError(f"cannot read {path}: {error.strerror}") from None
    except CkConvError as error:
        raise CkConvError(f"{path}: {error}") from None

"""Reads convolutions from ckProfiler's and MIOpenDriver's lines, and from tables."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ckconv_ort.base.errors import CkConvError, file_errors
from ckconv_ort.dispatch.describe import DIRECTIONS, in_direction
from ckconv_ort.dispatch.reading import ck_profiler
from ckconv_ort.dispatch.reading.commands import holds_command, lone_operation, read_commands
from ckconv_ort.dispatch.reading.request import Request
from ckconv_ort.dispatch.reading.table import read_table
from ckconv_ort.kernels.plan.reading import read_direction
from ckconv_ort.ops import Direction, QuantizedConvProblem, Workload

__all__ = ["YARDSTICK", "Request", "Source", "read_requests"]

Source = str | bytes | os.PathLike[str] | Workload | Iterable[Workload]

# The problems that speed is reported on. The `ck-` rows are those of CK's own benchmark example.
YARDSTICK = Path(__file__).parents[1] / "yardstick.csv"

_FORMS = (
    "a ckProfiler line (grouped_conv_fwd ...), a MIOpenDriver line (convfp16 -n ...), "
    "or a table with the columns C, K, input_spatial and filter"
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_requests(
    source: Source,
    dtype: str | None = None,
    directions: str | Iterable[str] = (),
    out_dtype: str | None = None,
) -> list[Request]:
    """Of a file, its text, or convolutions. The other arguments replace what it says."""
    layers, wanted = _layers(source), _directions(directions)
    if dtype or out_dtype:
        layers = [layer.typed(dtype, out_dtype) for layer in layers]
    return [each for layer in layers for each in _in_each(wanted or layer.directions, layer)]


def _in_each(directions: tuple[Direction, ...], layer: Request) -> Iterator[Request]:
    is_quantized = isinstance(layer.workload.problem, QuantizedConvProblem)
    if is_quantized and len(directions) > 1 and "backward_weight" in directions:
        directions = tuple(each for each in directions if each != "backward_weight")
        layer = layer.noted("the weight gradient is left out, as it has no 8-bit kernels")
    for direction in directions:
        workload = in_direction(layer.workload, direction)
        request = replace(layer, workload=workload, directions=(direction,))
        if is_quantized and direction == "backward_data" and workload.problem.transposition:
            request = request.noted("this is the data gradient, as a transposed convolution")
        yield request


def _directions(names: str | Iterable[str]) -> tuple[Direction, ...]:
    listed = [names] if isinstance(names, str) else list(names)
    named = tuple(dict.fromkeys(read_direction(name, "all") for name in listed if name != "all"))
    return DIRECTIONS if "all" in listed else named


def _layers(source: Source) -> list[Request]:
    if isinstance(source, bytes):
        return _read_content(source)
    if isinstance(source, str) and not os.path.exists(source):  # noqa: PTH110 (takes any text)
        if name := lone_operation(source):
            raise CkConvError(
                f"{name} needs its arguments: {' '.join(ck_profiler.arguments_of(name))}"
            )
        if layers := _read_text(source):
            return layers
        if len(source.split()) == 1:
            raise CkConvError(f"there is no file {source}, nor is that {_FORMS}")
        raise CkConvError(f"found no convolution in {source!r:.80}: give {_FORMS}")
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    return [_request_for(each) for each in ([source] if isinstance(source, Workload) else source)]


def _request_for(workload: Workload) -> Request:
    if not isinstance(workload, Workload):
        raise CkConvError(f"{workload!r:.60} is not a convolution: give one, a text or a file")
    own = workload.problem.direction if workload.problem.is_gradient else "forward"
    return Request(workload, directions=(own,))


def _read_text(text: str) -> list[Request]:
    return read_table(text, holds_command(text)) or read_commands(text)


def _read_content(content: bytes) -> list[Request]:
    if content.startswith(_WORKBOOKS):
        raise CkConvError("it is a workbook: save the sheet as CSV")
    if not (layers := _read_text(content.decode(json.detect_encoding(content), "replace"))):
        raise CkConvError(f"found no convolution: give {_FORMS}")
    return layers


def _read_file(path: Path) -> list[Request]:
    with file_errors("read", path):
        try:
            return _read_content(path.read_bytes())
        except CkConvError as error:
            raise CkConvError(f"{path}: {error}") from None

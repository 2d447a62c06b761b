"""A table of convolutions, a row each, as a script or a spreadsheet saves it."""

import csv
import io
import re
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import convolution
from ckconv_ort.dispatch.reading.cells import count, pads, plain, sizes
from ckconv_ort.dispatch.reading.columns import AXES, COUNTS, OTHERS, Columns, is_header, key
from ckconv_ort.dispatch.reading.request import Request, skipped_lines
from ckconv_ort.kernels.plan.reading import read_direction

_OPS = {"conv": "forward", "convtranspose": "transposed"}

# Each field's title and text.
_Cells = dict[str, tuple[str, str]]


def read_table(text: str, among_commands: bool) -> list[Request] | None:
    """None where no line is a header. Lines above that one are a title.

    `among_commands` asks for a complete header: MIOpenDriver prints a table of its own results.
    """
    lines = io.StringIO(text, newline=None).readlines()
    for start, line in enumerate(lines):
        for delimiter in (each for each in ",;\t|" if each in line):
            titles = [cell.strip('"') for cell in line.strip().split(delimiter)]
            if is_header(titles, among_commands):
                return _rows(lines, start, delimiter)
    return None


def _rows(lines: list[str], start: int, delimiter: str) -> list[Request]:
    """The first has the notes on the lines and columns that are passed over."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    skipped = [number for number, line in enumerate(lines[:start], 1) if re.search(r"\w", line)]
    layers, unread = [], set[int]()
    try:
        header = [plain(cell) for cell in next(reader)]
        columns = Columns(header)
        for row in ([plain(cell) for cell in cells] for cells in reader):
            if row == header or not any(row):
                continue
            if any(cell.partition("\n")[2].count(delimiter) >= len(header) - 1 for cell in row):
                raise CkConvError("a quotation mark above is not closed, so rows lie in one cell")
            if row[0].startswith("#") or _is_remark(row):
                skipped.append(start + reader.line_num)
                continue
            if any(row[len(header) :]):
                raise CkConvError(f"it has {len(row)} cells, and the header has {len(header)}")
            row += [""] * len(header)
            cells = _cells(header, row, columns)
            is_total = key(row[0]).startswith("total") and not cells["image"][1]
            if is_total or not any(cells[field][1] for field in cells if field not in OTHERS):
                skipped.append(start + reader.line_num)
                continue
            layers.append(_layer(cells, delimiter))
            unread |= {place for place in columns.unread if row[place]}
    except (CkConvError, csv.Error) as error:
        raise CkConvError(f"line {start + reader.line_num}: {error}") from None
    notes = skipped_lines(skipped)
    if titles := [header[place] or f"number {place + 1}" for place in sorted(unread)]:
        notes.append(f"ignored columns: {', '.join(titles)}")
    return layers and [layers[0].noted(*notes), *layers[1:]]


def _is_remark(row: list[str]) -> bool:
    return sum(map(bool, row)) == 1 and not re.search(r"\dx\d", "".join(row))


def _cells(header: list[str], row: list[str], columns: Columns) -> _Cells:
    """A field that has a column for each axis gets their values as one list."""
    cells = {field: (header[place], row[place]) for field, place in columns.whole.items()}
    for field, places in columns.per_axis.items():
        title = " and ".join(header[place] for place in places.values())
        axes = "".join(axis for axis in "dhw" if axis in places and row[places[axis]])
        if not "dhw".endswith(axes):
            lacking = next(axis for axis in "wh" if axis not in axes)
            raise CkConvError(f"{title}: the axis {lacking} has no value")
        cells[field] = title, "x".join(row[places[axis]] for axis in axes)
        if len(axes) == 1:  # It is not for every axis.
            cells[field] = title, f"[{count(*cells[field])}]"
    return cells


def _layer(cells: _Cells, delimiter: str) -> Request:
    texts = dict.fromkeys(OTHERS, "") | {field: text for field, (_, text) in cells.items()}
    ndim = count(*cells["ndim"]) if texts["ndim"] else None
    words: dict[str, Any] = {field: count(*cells[field]) for field in COUNTS if field in cells}
    words["image"] = sizes(*cells["image"], ndim)
    if ndim not in (None, rank := len(words["image"])):
        raise CkConvError(f"ndim is {ndim}, but the image is {texts['image']}")
    # A sheet that is saved with decimal commas parts its cells otherwise, or has them throughout.
    decimal_commas = delimiter != "," or bool(re.search(",00?$", texts["in_channels"]))
    for field in (field for field in AXES if field in cells and field != "image"):
        title, text = cells[field]
        if text or field not in ("pads_end", "output_padding"):
            is_pad = "pad" in field
            found = pads(title, text, rank, decimal_commas) if is_pad else sizes(title, text, rank)
            words[field] = found if len(found) > 1 or text.startswith("[") else found[0]
    op, direction = key(texts["op"] or "conv"), read_direction(texts["direction"] or "forward")
    if op not in _OPS:
        raise CkConvError(f"op is {texts['op']!r}, not Conv or ConvTranspose")
    workload = convolution(**words, direction=_OPS[op])
    name = " ".join(filter(None, (texts["model"], texts["name"])))
    request = Request(workload, name, directions=(direction,))
    return request.typed(texts["dtype"] or "fp16", texts["out_dtype"] or None)

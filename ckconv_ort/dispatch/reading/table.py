"""A table of convolutions, a row each, as a script or a spreadsheet saves it."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from ckconv_ort.dispatch.describe import DIRECTIONS, convolution
from ckconv_ort.dispatch.reading.request import Layer, Request
from ckconv_ort.errors import CkConvError
from ckconv_ort.problem import Direction

# Each field, with the other names that its column may have.
_COUNTS = {"batch": ["n"], "groups": ["g", "group"], "in_channels": ["c"], "out_channels": ["k"]}
_AXES = {
    "image": ["input_spatial"],
    "filter": ["kernel_shape"],
    "strides": ["stride"],
    "dilations": ["dilation"],
    "pads": ["pad", "padding", "pads_begin"],
    "pads_end": [],
    "output_padding": [],
}
_OTHERS: dict[str, list[str]] = {
    "name": [],
    "model": [],
    "op": [],
    "ndim": [],
    "dtype": [],
    "direction": [],
}
_FIELDS = {
    name: field for field, names in (_COUNTS | _AXES | _OTHERS).items() for name in (field, *names)
}
_REQUIRED = {"in_channels": "C", "out_channels": "K", "image": "input_spatial", "filter": "filter"}
_OPS = {"conv": "forward", "convtranspose": "transposed"}
_DIRECTIONS: dict[str, Direction] = {each: each for each in DIRECTIONS}
_DIRECTIONS |= dict(zip(("fwd", "bwd_data", "bwd_weight"), DIRECTIONS, strict=True))

_WHOLE = re.compile(r"\+?([0-9]{1,18})([.,]00?)?")
_EXPONENT = re.compile(r"([0-9])(?:[.,]([0-9]{1,17}))?[eE]\+?([0-9]{1,2})")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'\u2019\s][0-9]{3}){1,5}")


def read_table(text: str) -> list[Layer] | None:
    """None where no line is a header. Lines above that one are a title."""
    lines = io.StringIO(text, newline=None).readlines()
    for start, line in enumerate(lines):
        for delimiter in (each for each in ",;\t|" if each in line):
            cells = [_key(cell.strip('"')) for cell in line.strip().split(delimiter)]
            if len({_FIELDS[cell] for cell in cells if cell in _FIELDS}) >= 3:
                return list(_rows(lines, start, delimiter))
    return None


def _rows(lines: list[str], start: int, delimiter: str) -> Iterator[Layer]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        header = [_plain(cell) for cell in next(reader)]
        columns = _columns(header)
        for row in ([_plain(cell) for cell in cells] for cells in reader):
            padded = row + [""] * len(header)
            cells = {field: (header[place], padded[place]) for field, place in columns.items()}
            is_note = sum(map(bool, row)) <= 1 and not re.search(r"\dx\d", "".join(row))
            is_total = _key(padded[0]).startswith("total") and not cells["image"][1]
            if is_note or is_total or row == header or row[0].startswith("#"):
                continue
            if any(row[len(header) :]):
                raise CkConvError(f"it has {len(row)} cells, and the header has {len(header)}")
            if any(cells[field][1] for field in cells if field not in _OTHERS):
                yield _layer(cells)
    except (CkConvError, csv.Error) as error:
        raise CkConvError(f"line {start + reader.line_num}: {error}") from None


def _columns(header: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for place, title in enumerate(header):
        field = _FIELDS.get(_key(title))
        if field and columns.setdefault(field, place) != place:
            raise CkConvError(f"the columns {header[columns[field]]} and {title} mean the same")
    # Other columns are passed over, but a misspelled one would act as a default.
    absent = [name for name, field in _FIELDS.items() if field not in columns and len(name) > 2]
    for title in (title for title in header if _key(title) not in _FIELDS):
        if close := difflib.get_close_matches(_key(title), absent, 1, 0.8):
            raise CkConvError(f"the column {title} is unknown; did you mean {close[0]}?")
    if missing := [title for field, title in _REQUIRED.items() if field not in columns]:
        raise CkConvError(f"the header lacks the columns {', '.join(missing)}")
    return columns


def _layer(cells: dict[str, tuple[str, str]]) -> Layer:
    """`cells` has each field's title and text."""
    texts = dict.fromkeys(_OTHERS, "") | {field: text for field, (_, text) in cells.items()}
    rank = _count(*cells["ndim"]) if texts["ndim"] else None
    words: dict[str, Any] = {field: _count(*cells[field]) for field in _COUNTS if field in cells}
    for field in (field for field in _AXES if field in cells):
        title, text = cells[field]
        if text or field not in ("pads_end", "output_padding"):
            # Where an image may have more axes, 224,224 is not taken for a number.
            parts = re.split(r"\s*[xX*\u00d7]\s*", text)
            sizes = [_count(title, part, thousands=rank == 1) for part in parts]
            words[field] = sizes if len(sizes) > 1 or field == "image" else sizes[0]
    if rank not in (None, len(words["image"])):
        raise CkConvError(f"ndim is {rank}, but the image is {texts['image']}")
    op, direction = _key(texts["op"] or "conv"), _key(texts["direction"] or "forward")
    if op not in _OPS:
        raise CkConvError(f"op is {texts['op']!r}, not Conv or ConvTranspose")
    if direction not in _DIRECTIONS:
        raise CkConvError(f"direction is {texts['direction']!r}, not {' or '.join(DIRECTIONS)}")
    workload = convolution(**words, dtype=texts["dtype"].lower() or "fp16", direction=_OPS[op])
    name = " ".join(filter(None, (texts["model"], texts["name"])))
    return Request(workload, name), (_DIRECTIONS[direction],)


def _count(title: str, text: str, thousands: bool = True) -> int:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if scientific := _EXPONENT.fullmatch(text):
        digits, length = scientific[1] + (scientific[2] or ""), int(scientific[3]) + 1
        if len(digits) < length or digits[length:].strip("0"):
            raise CkConvError(f"{title} is {text!r}, which may be rounded: write all its digits")
        return int(digits[:length])
    if re.fullmatch(r"[0-9]{1,3}[.,]000", text):
        raise CkConvError(f"{title} is {text!r}, which has two readings: write it in digits alone")
    if thousands and _THOUSANDS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    raise CkConvError(f"{title} holds {text!r}, where a size such as 64 or 3x3 belongs")


def _plain(cell: str) -> str:
    """Less the marks by which a spreadsheet keeps a cell as text."""
    return re.sub(r'^\'|^="(.*)"$', r"\1", unicodedata.normalize("NFKC", cell).strip())


def _key(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower().lstrip("#").strip())

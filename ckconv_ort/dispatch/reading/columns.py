"""What the titles of a table's columns mean."""

import difflib
import re
from collections.abc import Sequence

from ckconv_ort.base.errors import CkConvError

# Each field, with the other names that its column may have.
COUNTS = {"batch": ["n"], "groups": ["g", "group"], "in_channels": ["c"], "out_channels": ["k"]}
AXES = {
    "image": ["input_spatial"],
    "filter": ["kernel_shape"],
    "strides": ["stride"],
    "dilations": ["dilation"],
    "pads": ["pad", "padding", "pads_begin"],
    "pads_end": [],
    "output_padding": [],
}
OTHERS = ("name", "model", "op", "ndim", "dtype", "out_dtype", "direction")
_FIELDS = {name: field for field, names in (COUNTS | AXES).items() for name in (field, *names)}
_FIELDS |= {field: field for field in OTHERS}
# Other tools' titles, which count where the table has none of ours for that field.
_FOREIGN = {
    "batch_size": "batch",
    "batchsize": "batch",
    "num_groups": "groups",
    "group_count": "groups",
    "kernel_size": "filter",
    "data_type": "dtype",
    "in_dtype": "dtype",
    "input_dtype": "dtype",
    "output_dtype": "out_dtype",
}
# Those that head a column for each axis, as pad_h and pad_w do.
_PER_AXIS = {
    f"{stem}{axis}": (field, axis)
    for field, stems in {
        "image": ["", "in_", "input_"],
        "filter": ["fil_", "filter_", "kernel_"],
        "strides": ["stride_", "conv_stride_"],
        "dilations": ["dilation_"],
        "pads": ["pad_", "padding_"],
    }.items()
    for stem in stems
    for axis in "dhw"
}
_REQUIRED = {"in_channels": "C", "out_channels": "K", "image": "input_spatial", "filter": "filter"}


class Columns:
    """The places in a row."""

    def __init__(self, titles: Sequence[str]) -> None:
        self.whole: dict[str, int] = {}  # By field.
        self.per_axis: dict[str, dict[str, int]] = {}  # By field and axis.
        self.unread: list[int] = []
        keys = [key(title) for title in titles]
        ours = {_FIELDS[each] for each in keys if each in _FIELDS}
        whole = ours | {_FOREIGN[each] for each in keys if each in _FOREIGN}
        for place, each in enumerate(keys):
            name = _field_of(each)
            if name and each in _PER_AXIS and name not in whole:
                first = self.per_axis.setdefault(name, {}).setdefault(_PER_AXIS[each][1], place)
            elif name and (each in _FIELDS or (each in _FOREIGN and name not in ours)):
                first = self.whole.setdefault(name, place)
            else:
                self.unread.append(first := place)
            if first != place:
                raise CkConvError(f"the columns {titles[first]} and {titles[place]} mean the same")

        # A misspelled title would act as a default.
        found = self.whole.keys() | self.per_axis.keys()
        absent = [each for each, name in _FIELDS.items() if name not in found and len(each) > 2]
        for title in (titles[place] for place in self.unread):
            if close := difflib.get_close_matches(key(title), absent, 1, 0.8):
                raise CkConvError(f"the column {title} is unknown; did you mean {close[0]}?")
        if missing := [title for name, title in _REQUIRED.items() if name not in found]:
            raise CkConvError(f"the header lacks the columns {', '.join(missing)}")


def is_header(titles: Sequence[str], must_be_complete: bool) -> bool:
    found = {name for title in titles if (name := _field_of(key(title)))}
    return found >= _REQUIRED.keys() if must_be_complete else len(found) >= 3


def key(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower().lstrip("#").strip())


def _field_of(title: str) -> str | None:
    return _PER_AXIS[title][0] if title in _PER_AXIS else _FIELDS.get(title, _FOREIGN.get(title))

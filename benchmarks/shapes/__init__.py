"""Tables of convolutions. C and K are totals over all groups.

`models.csv` holds every distinct convolution of 14 real models, at batch 1. `yardstick.csv` holds
the problems that speed is reported on; the `ck-` rows are those of CK's own benchmark example.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.problem import ConvProblem, Dims, DType, Transposition, Window


@dataclass(frozen=True)
class Layer:
    name: str
    problem: ConvProblem
    batch: int
    image: Dims  # Of the layer's input.


def models(dtype: DType) -> Iterator[Layer]:
    for row in _rows("models.csv"):
        columns = "filter", "strides", "dilations", "pads_begin", "pads_end"
        filter_, strides, dilations, begin, end = (_dims(row[column]) for column in columns)
        window = Window(filter_, strides, dilations, begin, end)
        c, k, groups = int(row["C"]), int(row["K"]), int(row["G"])
        problem = ConvProblem(dtype, c, k, groups, window)
        if row["op"] == "ConvTranspose":
            transposition = Transposition(_dims(row["output_padding"]))
            problem = ConvProblem(
                dtype, k, c, groups, window, direction="backward_data", transposition=transposition
            )
        yield Layer(row["model"], problem, int(row["N"]), _dims(row["input_spatial"]))


def yardstick(dtype: DType) -> Iterator[Layer]:
    for row in _rows("yardstick.csv"):
        filter_ = _dims(row["filter"])
        strides, pads = ((int(row[column]),) * len(filter_) for column in ("stride", "pad"))
        window = Window(filter_, strides, (1,) * len(filter_), pads, pads)
        problem = ConvProblem(dtype, int(row["C"]), int(row["K"]), int(row["G"]), window)
        yield Layer(row["name"], problem, int(row["N"]), _dims(row["input_spatial"]))


def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


def _dims(text: str) -> Dims:
    return tuple(map(int, text.split("x")))

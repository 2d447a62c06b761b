"""Tables of convolutions. C and K are totals over all groups.

`models.csv` holds every distinct convolution of 14 real models, at batch 1. The yardstick, which
ships in the package, holds the problems that speed is reported on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.dispatch.reading import YARDSTICK, read_requests
from ckconv_ort.ops import DType
from ckconv_ort.ops.workload import Workload


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer(Workload):
    name: str


def models(dtype: DType) -> Iterator[Layer]:
    return _layers(Path(__file__).with_name("models.csv"), dtype)


def yardstick(dtype: DType) -> Iterator[Layer]:
    return _layers(YARDSTICK, dtype)


def _layers(table: Path, dtype: DType) -> Iterator[Layer]:
    for request in read_requests(table, dtype.name):
        workload = request.workload
        yield Layer(workload.problem, workload.batch, workload.image, name=request.name)

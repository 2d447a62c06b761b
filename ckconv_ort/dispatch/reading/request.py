"""What a pasted line or a row of a table asks for."""

import re
from dataclasses import dataclass
from typing import Literal

from ckconv_ort.errors import CkConvError
from ckconv_ort.problem import Direction
from ckconv_ort.workload import Workload

SplitK = int | Literal["auto", "all"]


@dataclass(frozen=True)
class Request:
    workload: Workload
    name: str = ""
    layout: str = "channels_last"
    split_k: SplitK = "all"
    instance: int | str | None = None
    repeats: int | None = None
    notes: tuple[str, ...] = ()  # Whatever of the input was not followed.


# A request for a layer's forward pass, and the directions that are wanted of that layer.
Layer = tuple[Request, tuple[Direction, ...]]


def integer(name: str, word: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", word):
        raise CkConvError(f"{name} is {word!r}, not an integer")
    return int(word)

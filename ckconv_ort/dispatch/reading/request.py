"""What a pasted line or a row of a table asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import Direction, Workload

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
    # What a reader gives is a layer's forward pass, of which these are wanted.
    directions: tuple[Direction, ...] = ("forward",)

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


def skipped_lines(numbers: Sequence[int]) -> list[str]:
    """A note, if there are any."""
    note = "lines skipped for holding no convolution: {}, from line {} on"
    return [note.format(len(numbers), numbers[0])] if numbers else []


def integer(name: str, word: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", word):
        raise CkConvError(f"{name} is {word!r}, not an integer")
    return int(word)

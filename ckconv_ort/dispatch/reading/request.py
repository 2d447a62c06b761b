"""What a pasted line or a row of a table asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.retyping import INTEGERS, type_words, with_dtype
from ckconv_ort.kernels.plan.type_names import plain_name, type_named
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Direction, DType, Workload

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
    has_open_fp8: bool = False  # The GPU decides its encoding.
    requantizes: bool = False  # Its tool gives integers a result of 8 bits.

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def typed(self, dtype: str | None, out_dtype: str | None = None) -> Self:
        """Without a `dtype` it keeps its own."""
        name = plain_name(dtype or type_words(self.workload.problem)["dtype"])
        if self.requantizes and name in INTEGERS:
            out_dtype = out_dtype or "uint8"
        is_open = name == "fp8" if dtype else self.has_open_fp8
        return replace(
            self, workload=with_dtype(self.workload, name, out_dtype), has_open_fp8=is_open
        )

    def on(self, target: Target | None) -> Self:
        """With the encoding of fp8 that `target` has, if it names none."""
        if not self.has_open_fp8 or (own := type_named("fp8", target)) is DType.fp8:
            return self
        return self.typed(own.name, type_words(self.workload.problem)["out_dtype"])


def skipped_lines(numbers: Sequence[int]) -> list[str]:
    """A note, if there are any."""
    note = "lines skipped for holding no convolution: {}, from line {} on"
    return [note.format(len(numbers), numbers[0])] if numbers else []


def integer(name: str, word: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", word):
        raise CkConvError(f"{name} is {word!r}, not an integer")
    return int(word)

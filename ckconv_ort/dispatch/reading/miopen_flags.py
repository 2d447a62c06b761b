"""The flags of MIOpenDriver's convolutions, and which of a line's were not followed."""

import difflib
import re
from collections.abc import Iterator, Sequence

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.reading.request import integer

FLAG = re.compile(r"--?[A-Za-z_!@#$^%&]")

# Each flag's letter and default.
_FLAGS = {
    "batchsize": ("n", "100"),
    "in_channels": ("c", "3"),
    "out_channels": ("k", "32"),
    "group_count": ("g", "1"),
    "spatial_dim": ("_", "2"),
    "mode": ("m", "conv"),
    "pad_mode": ("z", "default"),
    "forw": ("F", "0"),
    "bias": ("b", "0"),
    "in_layout": ("I", ""),
    "fil_layout": ("f", ""),
    "out_layout": ("O", ""),
    "in_cast_type": ("U", "-1"),
    "wei_cast_type": ("R", "-1"),
    "out_cast_type": ("T", "-1"),
    "math_type": ("M", "-1"),
    "iter": ("i", ""),
    "time": ("t", ""),
    "verify": ("V", ""),
    "search": ("s", ""),
} | {
    f"{name}_{axis}": (letter, default)
    for name, letters, default in [
        ("in", "!HW", "32"),
        ("fil", "@yx", "3"),
        ("pad", "$pq", "0"),
        ("conv_stride", "#uv", "1"),
        ("dilation", "^lj", "1"),
        ("trans_output_pad", "%YX", "0"),
    ]
    for axis, letter in zip("dhw", letters, strict=True)
}
_NAMES = {f"-{letter}": name for name, (letter, _) in _FLAGS.items()}
_NAMES |= {f"--{name}": name for name in _FLAGS}
# Every run is timed, verified and searched.
_ALWAYS_ON = ("time", "verify", "search")


class Flags:
    """A flag counts as followed once its value has been asked for."""

    def __init__(self, words: Sequence[str]) -> None:
        self._given = list(_with_values(words))
        self._values = {name: default for name, (_, default) in _FLAGS.items()}
        self._followed = dict(self._values)
        # As in the driver, the last of a repeated flag counts.
        self._values |= {_NAMES[flag]: value for flag, value in self._given if flag in _NAMES}

    def text(self, name: str) -> str:
        self._followed[name] = self._values[name]
        return self._values[name]

    def number(self, name: str) -> int:
        return integer(f"--{name}", self.text(name))

    def per_axis(self, name: str, rank: int) -> list[int]:
        return [self.number(f"{name}_{axis}") for axis in "dhw"[-rank:]]

    def choice(self, name: str, *options: str) -> str:
        if (value := self.text(name)) not in options:
            raise CkConvError(f"--{name} is {value!r}, not one of {', '.join(options)}")
        return value

    def assume(self, name: str, value: str) -> None:
        self._followed[name] = value

    def ignored(self) -> list[str]:
        """The flags that are unknown, or that ask for another value than the one followed."""
        return [
            f"{flag} {value}".strip()
            for flag, value in self._given
            if (name := _NAMES.get(flag)) not in _ALWAYS_ON
            and (name is None or value.lower() != self._followed[name].lower())
        ]


def _with_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    waiting = [part for w in words for part in (w.split("=", 1) if FLAG.match(w) else [w])][::-1]
    while waiting:
        if not FLAG.match(flag := waiting.pop()):
            raise CkConvError(f"{flag!r} stands where a flag belongs")
        value = waiting.pop() if waiting and not FLAG.match(waiting[-1]) else ""
        if (flag in _NAMES and not value) or re.fullmatch(r"-[^-]\d+", flag):
            raise CkConvError(f"{flag} needs a space and a value")
        # A newer driver has further flags, but a misspelled size would act as its default.
        close = difflib.get_close_matches(flag.lstrip("-").lower(), _FLAGS, 1, 0.8)
        if close and flag not in _NAMES:
            raise CkConvError(f"the flag {flag} is unknown; did you mean --{close[0]}?")
        yield flag, value

"""MIOpenDriver's command lines. Their -c and -k are totals."""

import re
from collections.abc import Sequence

from ckconv_ort.dispatch.describe import DIRECTIONS, convolution, lacking_type
from ckconv_ort.dispatch.reading.request import Layer, Request, integer
from ckconv_ort.errors import CkConvError

_DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}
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
    "in_layout": ("I", ""),
    "fil_layout": ("f", ""),
    "out_layout": ("O", ""),
    "iter": ("i", ""),
    # Every run is verified, timed and searched, and a forward one adds a bias.
    "time": ("t", ""),
    "verify": ("V", ""),
    "search": ("s", ""),
    "bias": ("b", ""),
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
FLAG = re.compile(r"--?[A-Za-z_!@#$^%]")


def read_command(name: str, words: Sequence[str]) -> Layer:
    if name not in _DTYPES:
        raise lacking_type(name.removeprefix("conv").replace("bfp8", "bf8, an fp8 type"))
    flags, unknown = _read_flags(words)

    def number(flag: str) -> int:
        return integer(f"--{flag}", flags[flag])

    def choice(flag: str, *options: str) -> str:
        if flags[flag] not in options:
            raise CkConvError(f"--{flag} is {flags[flag]!r}, not one of {', '.join(options)}")
        return flags[flag]

    rank = int(choice("spatial_dim", "2", "3"))
    image, filter_, strides, dilations, pads, extra = (
        [number(f"{flag}_{axis}") for axis in "dhw"[-rank:]]
        for flag in ("in", "fil", "conv_stride", "dilation", "pad", "trans_output_pad")
    )
    transposed = choice("mode", "conv", "trans") == "trans"
    pad_mode = choice("pad_mode", "default", "same", "valid")
    # The driver follows the mode only here. Its "same" rounds down on both sides.
    if pad_mode != "default" and not transposed and {1} in (set(dilations), set(filter_)):
        pads = [
            max(taps - (size % max(stride, 1) or stride), 0) // 2 if pad_mode == "same" else 0
            for size, taps, stride in zip(image, filter_, strides, strict=True)
        ]
    workload = convolution(
        dtype=_DTYPES[name],
        direction="transposed" if transposed else "forward",
        batch=number("batchsize"),
        groups=number("group_count") or 1,
        in_channels=number("in_channels"),
        out_channels=number("out_channels"),
        image=image,
        filter=filter_,
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=extra if transposed else 0,
    )
    layouts = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC", "NCHW", "NHWC")
    if "D" in flags["in_layout"] and rank == 2:
        raise CkConvError(f"the layout {flags['in_layout']} needs --spatial_dim 3")
    bits = int(choice("forw", *"01234567")) or 7
    request = Request(
        workload,
        layout=choice("in_layout", *layouts) if flags["in_layout"] else layouts[0],
        repeats=number("iter") if flags["iter"] else None,
        notes=(f"ignored: {' '.join(unknown)}",) * bool(unknown),
    )
    return request, tuple(each for bit, each in enumerate(DIRECTIONS) if bits >> bit & 1)


def _read_flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Every flag's value, and the words that are not known."""
    flags, unknown = {name: default for name, (_, default) in _FLAGS.items()}, []
    waiting = [part for w in words for part in (w.split("=", 1) if FLAG.match(w) else [w])][::-1]
    while waiting:
        if not FLAG.match(flag := waiting.pop()):
            raise CkConvError(f"{flag!r} stands where a flag belongs")
        value = [waiting.pop()] if waiting and not FLAG.match(waiting[-1]) else []
        if flag in _NAMES and value:
            flags[_NAMES[flag]] = value[0]
        elif flag in _NAMES or re.fullmatch(r"-[^-]\d+", flag):
            raise CkConvError(f"{flag} needs a space and a value")
        elif flag.endswith("_cast_type") and value and "8" in value[0]:
            raise lacking_type(f"{flag} {value[0]}, an fp8 type")
        else:
            unknown += [flag, *value]
    return flags, unknown

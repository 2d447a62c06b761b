"""MIOpenDriver's command lines. Their -c and -k are totals."""

from collections.abc import Sequence

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import DIRECTIONS, convolution
from ckconv_ort.dispatch.reading.miopen_flags import Flags
from ckconv_ort.dispatch.reading.request import Request
from ckconv_ort.dispatch.retyping import lacking_type
from ckconv_ort.kernels.plan.type_names import plain_name

_DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}
_DTYPES |= {"convint8": "int8", "convfp8": "fp8"}
_CASTS = ("in_cast_type", "wei_cast_type", "out_cast_type")


def read_command(name: str, words: Sequence[str], is_logged: bool) -> Request:
    """`is_logged` says that MIOpen's library wrote the line, about a call that it was given."""
    flags = Flags(words)
    dtype, rank = _dtype(name, flags), int(flags.choice("spatial_dim", "2", "3"))
    image, filter_, strides, dilations = (
        flags.per_axis(flag, rank) for flag in ("in", "fil", "conv_stride", "dilation")
    )
    transposed = flags.choice("mode", "conv", "trans") == "trans"
    pad_mode = "default"
    if not transposed and {1} in (set(dilations), set(filter_)):  # Only here does the driver ask.
        pad_mode = flags.choice("pad_mode", "default", "same", "valid")
    if pad_mode == "same":  # It rounds down on both sides.
        pads = [
            max(taps - (size % max(stride, 1) or stride), 0) // 2
            for size, taps, stride in zip(image, filter_, strides, strict=True)
        ]
    else:
        pads = [0] * rank if pad_mode == "valid" else flags.per_axis("pad", rank)

    groups, out_channels = flags.number("group_count") or 1, flags.number("out_channels")
    notes = []
    if transposed and groups > 1:
        out_channels, note = _transposed_channels(out_channels, groups, is_logged)
        notes.append(note)
    if transposed and is_logged and max(strides) > 1:
        notes.append("MIOpen logs no output padding: if the layer has one, add -Y and -X")
    workload = convolution(
        direction="transposed" if transposed else "forward",
        batch=flags.number("batchsize"),
        groups=groups,
        in_channels=flags.number("in_channels"),
        out_channels=out_channels,
        image=image,
        filter=filter_,
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=flags.per_axis("trans_output_pad", rank) if transposed else 0,
    )
    bits = int(flags.choice("forw", *"01234567")) or 7
    if flags.number("bias") and bits != 1:
        notes.append("the bias's gradient is not computed")
    layout, repeats = _layout(flags, rank), flags.number("iter") if flags.text("iter") else None
    if ignored := flags.ignored():
        notes.append(f"ignored: {' '.join(ignored)}")
    wanted = tuple(each for bit, each in enumerate(DIRECTIONS) if bits >> bit & 1)
    request = Request(workload, layout=layout, repeats=repeats, directions=wanted)
    return request.typed(dtype).noted(*notes)


def _dtype(name: str, flags: Flags) -> str:
    if name not in _DTYPES:
        if "8" in name or "64" in name:
            raise lacking_type(plain_name(name.removeprefix("conv")))
        raise CkConvError(f"MIOpenDriver has {', '.join(_DTYPES)}, but no {name}")
    dtype = _DTYPES[name]
    for flag in _CASTS:
        if (cast := plain_name(flags.text(flag))) not in ("-1", dtype):
            advice = ": convfp8 takes them in fp8" * (cast == "fp8")
            raise CkConvError(
                f"--{flag} is {cast!r}, but no kernel casts its {dtype} tensors{advice}"
            )
    allows_tf32 = flags.choice("math_type", "-1", "0", "1") == "0"
    return "tf32" if allows_tf32 and dtype == "fp32" else dtype


def _transposed_channels(given: int, groups: int, is_logged: bool) -> tuple[int, str]:
    """The total, and a note. The driver reads -k as the total, but the log prints one group's."""
    cause, total = "MIOpen's log gives the -k of one group for a transposed layer", given * groups
    if is_logged:
        return total, f"{cause}, so K is {total}"
    advice = f"{cause}: if the line is from there, write -k {total}"
    if given % groups:
        raise CkConvError(f"{groups} groups do not divide -k {given}. {advice}")
    return given, advice


def _layout(flags: Flags, rank: int) -> str:
    layouts = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC", "NCHW", "NHWC")
    layout = flags.text("in_layout").upper() or layouts[0]
    if "D" in layout and rank == 2:
        raise CkConvError(f"the layout {layout} needs --spatial_dim 3")
    if layout not in layouts:
        raise CkConvError(f"--in_layout is {layout!r}, not one of {', '.join(layouts)}")
    for flag in ("fil_layout", "out_layout"):
        flags.assume(flag, layout)
    return layout

"""ckProfiler's command lines. Their K and C count the channels of one group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import convolution
from ckconv_ort.dispatch.reading.request import Request, SplitK, integer
from ckconv_ort.dispatch.retyping import DTYPES
from ckconv_ort.ops import FLOATS_BY_NAME, Direction, Epilogue


@dataclass(frozen=True)
class _Operation:
    direction: Direction
    switches: tuple[str, ...]  # The fields before the convolution's sizes.
    dtypes: tuple[str, ...]
    layouts: tuple[str, ...]
    split_words: dict[str, SplitK]
    epilogue: Epilogue = Epilogue()
    notes: tuple[str, ...] = ()


# The two of NGCHW differ in their weights, which are always timed as GKYXC.
_LAYOUTS = ("GNHWC", "NHWGC", "NGCHW", "NGCHW")
_RUNNING = ("verify", "init", "log", "time")
_FORWARD = _Operation(
    "forward",
    ("dtype", "layout", "index", *_RUNNING),
    ("fp32", "fp16", "bf16", "int8", "fp8", "bf8", "fp8 by bf8", "bf8 by fp8", "tf32"),
    _LAYOUTS,
    {},
)
_OPERATIONS = {
    "grouped_conv_fwd": _FORWARD,
    # ckProfiler fixes these bounds, and its bias is not one for each channel.
    "grouped_conv_fwd_bias_clamp": replace(
        _FORWARD,
        epilogue=Epilogue(residual=True, clamp_min=0.0, clamp_max=256.0),
        notes=("forward adds a bias of the output's shape, and clamps to [0, 256]",),
    ),
    "grouped_conv_bwd_data": _Operation(
        "backward_data",
        ("dtype", "layout", *_RUNNING),
        ("fp32", "fp16", "bf16", "tf32"),
        _LAYOUTS,
        {"0": "auto", "-1": "all", "all": "all"},
    ),
    "grouped_conv_bwd_weight": _Operation(
        "backward_weight",
        ("dtype", "layout", *_RUNNING),
        ("fp32", "fp16", "bf16 with fp32 weights", "fp16 with an fp8 GEMM", "int8", "bf16", "tf32"),
        ("GNCHW", *_LAYOUTS),
        {"0": "auto", "-1": "auto", "all": "all"},
    ),
}
_SIZES = {
    "ndim": "the number of spatial axes, 1 to 3",
    "G": "the groups",
    "N": "the batch",
    "K": "the output channels of one group",
    "C": "the input channels of one group",
}
_PER_AXIS = {
    "filter": "the filter's size",
    "image": "the input's size",
    "strides": "the stride",
    "dilations": "the dilation",
    "pads": "the padding before the image",
    "pads_end": "the padding after it",
}
_IGNORED = {
    "index": "offsets get 64 bits wherever a tensor needs them",
    "verify": "every run is checked",
    "init": "the inputs are seeded noise",
    "log": "no tensor is printed",
    "time": "every run is timed",
}


def arguments_of(name: str) -> dict[str, str]:
    """In their order, each with its meaning."""
    operation = _operation(name)
    takes_bytes = operation.direction == "forward" and operation.epilogue == Epilogue()
    ours = [each for each in DTYPES if takes_bytes or each in FLOATS_BY_NAME or each == "tf32"]
    dtypes = {n: each for n, each in enumerate(operation.dtypes) if each in ours}
    meanings = {field: f"ignored, as {reason}" for field, reason in _IGNORED.items()}
    layouts = _coded(dict(enumerate(operation.layouts)))
    meanings |= {"dtype": _coded(dtypes), "layout": f"{layouts} with GKCYX weights"}
    arguments = {field: meanings[field] for field in operation.switches} | _SIZES
    arguments |= {f"{field}...": f"{what}, for each axis" for field, what in _PER_AXIS.items()}
    if operation.split_words:
        codes = {word: each for word, each in operation.split_words.items() if word != each}
        arguments["splitK"] = f"a count or all; {_coded(codes)}"
    return arguments


def read_command(name: str, words: Sequence[str]) -> Request:
    operation = _operation(name)
    words, instance = _without_instance(words)
    names = (*operation.switches, *_SIZES)
    if len(words) < len(names):
        raise CkConvError(f"{name} starts with {' '.join(names)}, but has {len(words)} values")
    fields = {field: integer(field, word) for field, word in zip(names, words, strict=False)}
    rank, groups = fields["ndim"], fields["G"]
    if not 1 <= rank <= 3:
        raise CkConvError(f"ndim is {rank}, not 1 to 3: {name} starts with {' '.join(names)}")
    end = len(names) + rank * len(_PER_AXIS)
    counts = (end, end + 1) if operation.split_words else (end,)
    if len(words) not in counts:
        raise CkConvError(
            f"{name} takes {counts[-1]} values where ndim is {rank}, not {len(words)}"
        )

    sizes = iter(words[len(names) :])
    axes: dict[str, Any] = {f: [integer(f, next(sizes)) for _ in range(rank)] for f in _PER_AXIS}
    if groups < 1:
        raise CkConvError(f"G is {groups}, not 1 or more")
    workload = convolution(
        batch=fields["N"],
        groups=groups,
        in_channels=groups * fields["C"],
        out_channels=groups * fields["K"],
        **axes,
    )
    request = Request(
        replace(workload, problem=replace(workload.problem, epilogue=operation.epilogue)),
        layout=_listed("layout", fields["layout"], operation.layouts),
        split_k=_split_k(next(sizes, "all"), operation),
        instance=instance,
        notes=("offsets get 64 bits only where a tensor needs them",) * bool(fields.get("index")),
        directions=(operation.direction,),
        requantizes=True,
    )
    return request.typed(_listed("dtype", fields["dtype"], operation.dtypes)).noted(
        *operation.notes
    )


def _operation(name: str) -> _Operation:
    if (operation := _OPERATIONS.get(name.removesuffix("_tile"))) is None:
        ours = ", ".join(_OPERATIONS)
        raise CkConvError(f"of ckProfiler's operations, we run {ours}, not {name}")
    return operation


def _coded(meanings: Mapping[Any, object]) -> str:
    return ", ".join(f"{code}: {meaning}" for code, meaning in meanings.items())


def _without_instance(words: Sequence[str]) -> tuple[list[str], int | None]:
    if "--instance" not in words[:-1]:
        return list(words), None
    place = words.index("--instance")
    instance = integer("--instance", words[place + 1])
    return [*words[:place], *words[place + 2 :]], None if instance == -1 else instance


def _listed(name: str, number: int, options: Sequence[str]) -> str:
    if not 0 <= number < len(options):
        raise CkConvError(f"{name} is {number}, not 0 to {len(options) - 1}")
    return options[number]


def _split_k(word: str, operation: _Operation) -> SplitK:
    if word == "all" or word in operation.split_words:
        return operation.split_words.get(word, "all")
    if (splits := integer("splitK", word)) < 1:
        raise CkConvError(f"splitK is {word}, not {', '.join(operation.split_words)} or a count")
    return splits

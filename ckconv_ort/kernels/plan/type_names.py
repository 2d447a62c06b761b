"""The names that users and other tools give the element types."""

import re

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import DType

_ALIASES = {
    "fp32": "f32 float32 float",
    "tf32": "",
    "fp16": "f16 float16 half",
    "bf16": "bfp16 bfloat16",
    "int8": "i8 s8",
    "uint8": "u8",
    "int32": "i32 s32",
    "fp8": "f8 float8 e4m3 fp8e4m3 f8e4m3 float8e4m3",  # It leaves the encoding open.
    "fp8_ocp": "f8ocp e4m3fn fp8e4m3fn f8e4m3fn float8e4m3fn",
    "fp8_fnuz": "f8fnuz float8fnuz e4m3fnuz fp8e4m3fnuz f8e4m3fnuz float8e4m3fnuz",
}
_NAMES = {
    word: name
    for name, words in _ALIASES.items()
    for word in (name.replace("_", ""), *words.split())
}


def plain_name(word: object) -> str:
    """Our name for a type. An unknown one stays as it is, and bf8 is refused."""
    letters = re.sub(r"[\s_-]", "", str(word).lower()).removeprefix("torch.")
    if re.search(r"e5m2|bf(p|loat)?8", letters):
        raise CkConvError(
            f"there are no kernels for {word}: of 8-bit floats, E4M3 runs and E5M2 not"
        )
    return _NAMES.get(letters, str(word))


def type_named(name: str, target: Target | None = None) -> DType:
    """For a plain name. As in AMD's tools, fp8 is the encoding that the target has."""
    if name == "fp8" and target and DType.fp8_fnuz.name in target.matrix_tiles:
        return DType.fp8_fnuz
    return DType[{"fp8_ocp": "fp8", "tf32": "fp32"}.get(name, name)]


def name_on(target: Target, dtype: DType) -> str:
    """The inverse of `type_named`, in the word that AMD's tools know if there is one."""
    return (
        "fp8"
        if dtype is type_named("fp8", target)
        else {"fp8": "fp8_ocp"}.get(dtype.name, dtype.name)
    )

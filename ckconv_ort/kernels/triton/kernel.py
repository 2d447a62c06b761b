"""A Triton kernel with its constants fixed, and its compilation for a target."""

import functools
import importlib
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.launch import SIZES, Binary, Grid, Launch, Tensor
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.toolchain import triton_folder
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.problem import DType

# A scalar parameter: a manifest's name or an integer, or a tuple of names.
Scalar = str | int | tuple[str, ...]

GEOMETRY: tuple[Scalar, ...] = (SIZES[0], SIZES[1:4], SIZES[4:7], SIZES[7:])
CLAMP = ("clamp_min", "clamp_max")


@dataclass(frozen=True)
class TritonKernel:
    family: ClassVar[str] = "triton"

    target: Target
    function: str  # As `module.name` under `source`.
    pointers: tuple[tuple[DType, int], ...]  # Each one's type and alignment.
    scalar_types: tuple[str | tuple[str, ...], ...]
    constants: Constants
    warps: int
    stages: int

    def fingerprint(self) -> str:
        return repr((self, _sources_and_version()))

    def compile(self) -> Binary:
        import triton
        from triton.backends.compiler import GPUTarget

        module, name = self.function.split(".")
        function = getattr(importlib.import_module(f"{__package__}.source.{module}"), name)
        types = (*(f"*{dtype.name}" for dtype, _ in self.pointers), *self.scalar_types, "constexpr")
        # Triton 3.6 cannot type a plain integer that it reads from a field.
        constexpr = triton.language.constexpr
        fields: dict[str, Any] = {
            field: tuple(map(constexpr, value)) if isinstance(value, tuple) else constexpr(value)
            for field, value in vars(self.constants).items()
        }
        source = triton.compiler.ASTSource(
            function,
            dict(zip(function.arg_names, types, strict=True)),
            {"OP": replace(self.constants, **fields)},
            {(i,): [["tt.divisibility", bytes_]] for i, (_, bytes_) in enumerate(self.pointers)},
        )
        if self.target.vendor == "amd":
            gpu = GPUTarget("hip", self.target.name, self.target.wave_size)
        else:
            gpu = GPUTarget("cuda", int(self.target.name.removeprefix("sm_")), 32)
        options = {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True}
        compiled = triton.compile(source, gpu, options)
        if compiled.metadata.shared > self.target.shared_bytes:
            raise CkConvError(f"{self} needs {compiled.metadata.shared} bytes of shared memory")
        threads = compiled.metadata.num_warps * self.target.wave_size
        return Binary(compiled.kernel, compiled.metadata.name, threads, compiled.metadata.shared)


def launch(
    target: Target,
    function: str,
    constants: Constants,
    tile: Tile,
    grid: Grid,
    tensors: Sequence[Tensor],
    scalars: Sequence[Scalar],
) -> Launch:
    """A launch of `function`, whose parameters are the tensors, the scalars and OP."""
    kernel = TritonKernel(
        target,
        function,
        tuple((tensor.dtype, tensor.alignment) for tensor in tensors),
        tuple(map(_type_of, scalars)),
        replace(constants, tile_rows=tile.rows, tile_columns=tile.columns, tile_depth=tile.depth),
        tile.warps,
        tile.stages,
    )
    values = (value for s in scalars for value in (s if isinstance(s, tuple) else (s,)))
    # Triton appends two pointers to scratch memory of its own, which our kernels do not use.
    return Launch(kernel, grid, (*map(str, tensors), *values, "null", "null"))


def _type_of(scalar: Scalar) -> str | tuple[str, ...]:
    if isinstance(scalar, tuple):
        return ("fp32" if scalar == CLAMP else "i32",) * len(scalar)
    return "i32"


@functools.cache
def _sources_and_version() -> tuple[list[str], str]:
    triton_folder()
    sources = sorted(Path(__file__).parent.glob("source/*.py"))
    return [source.read_text() for source in sources], importlib.metadata.version("triton")

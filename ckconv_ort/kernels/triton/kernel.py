"""A Triton kernel with its constants fixed, and its compilation for a target."""

import functools
import importlib
import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.launch import Binary, Launch
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.toolchain import triton_folder
from ckconv_ort.problem import DType

Constant = int | str | tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """A pointer parameter. An absent one is passed as null."""

    name: str
    dtype: DType
    alignment: int
    present: bool = True


@dataclass(frozen=True)
class TritonKernel:
    family: ClassVar[str] = "triton"

    target: Target
    function: str  # As `module.name` under `source`.
    tensors: tuple[Tensor, ...]
    scalars: tuple[str, ...]
    constants: tuple[tuple[str, Constant], ...]
    warps: int = 4
    stages: int = 1

    def launch(self, programs: str) -> Launch:
        tensors = (f"{t.name}@{t.alignment}" if t.present else "null" for t in self.tensors)
        # Triton appends two pointers to scratch memory, which our kernels do not use.
        return Launch(self, (programs, 1, 1), (*tensors, *self.scalars, "null", "null"))

    def fingerprint(self) -> str:
        return repr((self, _sources_and_version()))

    def compile(self) -> Binary:
        import triton
        from triton.backends.compiler import GPUTarget

        module, name = self.function.split(".")
        function = getattr(importlib.import_module(f"{__package__}.source.{module}"), name)
        signature = (
            {tensor.name: f"*{tensor.dtype.name}" for tensor in self.tensors}
            | {name: "fp32" if name.startswith("clamp") else "i32" for name in self.scalars}
            | {name: "constexpr" for name, _ in self.constants}
        )
        if list(signature) != function.arg_names:
            raise AssertionError(f"{self.function} takes {function.arg_names}, not {signature}")
        alignments = {(i,): [["tt.divisibility", t.alignment]] for i, t in enumerate(self.tensors)}
        # Triton 3.6 leaves the members of a tuple as plain integers, which it then cannot type.
        constants = {
            name: tuple(map(triton.language.constexpr, value))
            if isinstance(value, tuple)
            else value
            for name, value in self.constants
        }
        source = triton.compiler.ASTSource(function, signature, constants, alignments)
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


@functools.cache
def _sources_and_version() -> tuple[list[str], str]:
    triton_folder()
    sources = sorted(Path(__file__).parent.glob("source/*.py"))
    return [source.read_text() for source in sources], importlib.metadata.version("triton")

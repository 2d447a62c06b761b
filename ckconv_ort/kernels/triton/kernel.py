"""A Triton kernel with its constants fixed, and its compilation for a target."""

import importlib
import re
import tempfile
import threading
from dataclasses import dataclass, make_dataclass, replace
from typing import Any, ClassVar

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.jit.resources import require_matrix_instructions
from ckconv_ort.kernels.jit.toolchain import triton_version
from ckconv_ort.kernels.plan import launch
from ckconv_ort.kernels.plan.launch import Binary, Integer, Launch, LaunchArgument, Tensor
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, PADS, Grid, Size
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import unsigned
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.dependencies import SOURCE_PACKAGE, dependencies


@dataclass(frozen=True)
class Fixed:
    """An argument that is compiled into the kernel."""

    value: int | float | str


@dataclass(frozen=True)
class Multiple:
    """A size, of which the compiler is told that a power of two divides it."""

    size: Size
    of: int


@dataclass(frozen=True)
class _Variable:
    type: str
    divisor: int = 1


# An `int` has 32 bits, and a Size is as wide as an offset.
Argument = LaunchArgument | Size | Multiple | Fixed | tuple["Argument", ...]
_Parameter = _Variable | Fixed | tuple["_Parameter", ...]

GEOMETRY: tuple[Argument, ...] = (
    Integer(BATCH),
    *(tuple(map(Integer, sizes)) for sizes in (IN_IMAGE, OUT_IMAGE, PADS)),
)
_GATHERING_REGISTERS = 80
_BACKEND_FOLDERS = {"hip": "amd", "cuda": "nvidia"}
# Triton's settings are the process's, and an executor may compile in threads.
_SETTINGS_LOCK = threading.Lock()


@dataclass(frozen=True)
class TritonKernel:
    family: ClassVar[str] = "triton"
    serves_many_layers: ClassVar[bool] = False

    target: Target
    function: str  # As `module.name` under `source`.
    parameters: tuple[_Parameter, ...]
    constants: Constants
    warps: int
    stages: int

    def __hash__(self) -> int:
        """A pack's kernels are hashed often, and the full constants take long."""
        own = self.constants
        return hash((self.function, own.tile_rows, own.tile_columns, own.C, own.K, own.taps))

    def __str__(self) -> str:
        sizes = self.constants.tile_rows, self.constants.tile_columns, self.constants.tile_depth
        return f"Triton's {self.function} with the tile {'x'.join(map(str, sizes))}"

    def fingerprint(self) -> str:
        target, source = self.target, dependencies(self.function).definitions
        inputs = self.parameters, self._read_constants(), self._options()
        return repr((target.name, target.wave_size, source, *inputs))

    def compiler(self) -> str:
        return triton_version(_BACKEND_FOLDERS[self.target.backend])

    def compile(self) -> Binary:
        import triton
        from triton.backends.compiler import GPUTarget

        name, backend = self.target.name, self.target.backend
        architecture = int(name.removeprefix("sm_")) if backend == "cuda" else name
        gpu = GPUTarget(backend, architecture, self.target.wave_size)
        is_unsigned = backend == "cuda" and self.constants.factor_type == "uint8"
        # Triton's own cache needs a home folder, and would hand us a damaged entry unchecked.
        with (
            _SETTINGS_LOCK,
            triton.knobs.cache.scope(),
            triton.knobs.compilation.scope(),
            triton.knobs.runtime.scope(),
            tempfile.TemporaryDirectory() as scratch,
        ):
            triton.knobs.cache.dir = scratch
            triton.knobs.compilation.disable_line_info = True  # It is most of a binary.
            if is_unsigned:
                triton.knobs.runtime.add_stages_inspection_hook = unsigned.stages_hook
            compiled = triton.compile(self._specialized(), gpu, self._options())
        multiplied = self._multiplied_type(compiled.asm["ttir"])
        if is_unsigned and multiplied:
            unsigned.require_unsigned_product(compiled.asm["ptx"], self)
        if compiled.metadata.shared > self.target.shared_bytes:
            raise CkConvError(
                f"{self} needs {compiled.metadata.shared} bytes of shared memory, "
                f"and {self.target.name} has {self.target.shared_bytes}"
            )
        if backend == "hip" and multiplied in self.target.matrix_tiles:
            require_matrix_instructions(compiled.kernel, self)
        threads = compiled.metadata.num_warps * self.target.wave_size
        # A kernel that does not wait for its inputs must never be started early.
        overlaps = "griddepcontrol.wait" in compiled.asm.get("ptx", "")
        return Binary(
            compiled.kernel, compiled.metadata.name, threads, compiled.metadata.shared, overlaps
        )

    def _multiplied_type(self, ttir: str) -> str | None:
        """Of the kernel's matrix product, if it has one."""
        if not (dot := re.search(r"tt\.dot .* : tensor<[\dx]+(bf|f|i)(\d+)", ttir)):
            return None
        kind = {"bf": "bf", "f": "fp", "i": "int"}[dot[1]]
        return "tf32" if self.constants.tf32 else kind + dot[2]

    def _options(self) -> dict[str, int]:
        options = {"num_warps": self.warps, "num_stages": self.stages}
        options["enable_fp_fusion"] = self.constants.contracts
        registers = _GATHERING_REGISTERS if self.constants.gathers else self.constants.registers
        if registers and self.target.backend == "cuda":
            options["maxnreg"] = registers
        if self.constants.kpack > 1:
            options["kpack"] = self.constants.kpack
        return options

    def _read_constants(self) -> dict[str, object]:
        return {f: getattr(self.constants, f) for f in dependencies(self.function).constants}

    def _specialized(self) -> object:
        import triton
        import triton.language as tl

        # Triton 3.6 cannot type a plain integer that it reads from a field.
        def wrapped(value: object) -> Any:  # noqa: ANN401
            if isinstance(value, tuple):
                return tl.tuple([*map(wrapped, value)])
            return tl.constexpr(value)

        # OP has no other fields, so a read that the fingerprint misses does not compile.
        fields = {field: wrapped(value) for field, value in self._read_constants().items()}
        op = make_dataclass("Constants", fields, frozen=True)(**fields)
        constants: dict[object, object] = {"OP": op}
        hints = {}

        def declare(parameter: _Parameter, path: tuple[int, ...]) -> object:
            if isinstance(parameter, tuple):
                return tuple(declare(each, (*path, i)) for i, each in enumerate(parameter))
            if isinstance(parameter, Fixed):
                constants[path] = parameter.value
                return "constexpr"
            if parameter.divisor > 1:
                hints[path] = [["tt.divisibility", parameter.divisor]]
            return parameter.type

        module, name = self.function.split(".")
        function = getattr(importlib.import_module(f"{SOURCE_PACKAGE}.{module}"), name)
        types = (*(declare(each, (i,)) for i, each in enumerate(self.parameters)), "constexpr")
        signature = dict(zip(function.arg_names, types, strict=True))
        return triton.compiler.ASTSource(function, signature, constants, hints)


@dataclass(frozen=True)
class Launcher:
    """Plans the launches of one op on a target."""

    target: Target
    constants: Constants = Constants()

    def knowing(self, **constants: Any) -> "Launcher":  # noqa: ANN401
        return Launcher(self.target, replace(self.constants, **constants))

    def __call__(
        self, function: str, tile: Tile, grid: Grid, *arguments: Argument, **constants: object
    ) -> Launch:
        """A launch of `function`, whose parameters are the arguments and OP.

        Its kernel takes `constants`, and of ours only those that it reads, so that ops share it.
        """
        read = "gathers", *dependencies(function).constants
        fields: dict[str, Any] = {field: getattr(self.constants, field) for field in read}
        fields |= constants
        fields.update(tile_rows=tile.rows, tile_columns=tile.columns, tile_depth=tile.depth)
        fields.update(overlaps=self.target.overlaps_kernels, has_ptx=self.target.backend == "cuda")
        fields.update(l2_caches=self.target.l2_caches)
        own, passed = Constants(**fields), list[LaunchArgument]()
        parameters = tuple(self._declared(argument, passed) for argument in arguments)
        kernel = TritonKernel(self.target, function, parameters, own, tile.warps, tile.stages)
        # Triton appends two pointers to scratch memory of its own, which our kernels do not use.
        return Launch(kernel, grid, (*passed, launch.NULL, launch.NULL))

    def _declared(self, argument: Argument, passed: list[LaunchArgument]) -> _Parameter:
        """Adds to `passed` what a run gives for this parameter."""
        if isinstance(argument, tuple):
            return tuple(self._declared(each, passed) for each in argument)
        if isinstance(argument, Fixed):
            return argument
        divisor = argument.of if isinstance(argument, Multiple) else 1
        given = argument.size if isinstance(argument, Multiple) else argument
        if isinstance(given, Size):
            given = Integer(given, 64) if self.constants.wide else Integer.narrow(given)
        passed.append(given)
        if isinstance(given, Tensor):
            return _Variable(f"*{given.dtype.record.triton}", given.alignment)
        if isinstance(given, Integer):
            return _Variable(f"i{given.bits}", divisor)
        return _Variable("fp32" if given in launch.CLAMP else "i32")

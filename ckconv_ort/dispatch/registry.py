"""A collection of valid kernel configs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Self

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import building, registry_file
from ckconv_ort.dispatch.describe import in_direction
from ckconv_ort.dispatch.retyping import with_dtype
from ckconv_ort.kernels import libraries
from ckconv_ort.kernels.ck.config import CkConfig, read_target
from ckconv_ort.kernels.libraries import KernelConfig, name_of, own_target, why_not
from ckconv_ort.kernels.plan.reading import read_count
from ckconv_ort.kernels.selection.candidates import configs_for, ranked
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.ops import ConvProblem, DType, Window, Workload

Problems = Workload | Iterable[Workload]

# A Triton config leaves these open, so it suits any value of them.
_SIGNATURE = {"target", "direction", "dtype", "rank", "layout"}
_CK_FIELDS, _TRITON_FIELDS = ([field.name for field in fields(kind)] for kind in (CkConfig, Tile))


class Registry:
    """CK Tile's and Triton's configs for any targets, each once, in the order of adding.

    A `target` may be left out where all its CK Tile configs have the same one.
    """

    def __init__(self, configs: Iterable[KernelConfig] = (), name: str = "default") -> None:
        self.name = name
        self.corrections: list[libraries.Correction[Any]] = []
        self.dropped: list[str] = []  # Why `correct` left out entries of a file.
        self._configs: dict[str, KernelConfig] = {}
        for config in configs:
            self.add(config)

    @classmethod
    def builtin(cls, target: Target | str, problems: Problems | None = None) -> Self:
        """The configs that the tuner tries for `problems`; by default for wide 2-D layers."""
        gpu = read_target(target)
        convs = _typical(gpu) if problems is None else (each.problem for each in _listed(problems))
        configs = (config for conv in convs for config in configs_for(conv, gpu))
        # In the order of a file, which has a list for each library.
        return cls(sorted(configs, key=lambda config: own_target(config) is None), "builtin")

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, correct: bool = False) -> Self:
        """Reads a registry file, ours or the CK dispatcher's.

        Args:
            correct: Replaces a config that cannot be built by the nearest valid one, and notes that
                in `corrections`. Where none is near, `dropped` says so.

        Raises:
            CkConvError: The file is malformed, or without `correct`, a config cannot be built.
        """
        return cls._of(registry_file.read(Path(path)), str(path), correct)

    @classmethod
    def from_json(cls, text: str | bytes, *, correct: bool = False) -> Self:
        """As `load`, from the text of a file."""
        return cls._of(registry_file.parse(text, "the registry"), "the registry", correct)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `load` reads. Raises a CkConvError if it cannot."""
        registry_file.write(registry_file.new_document(self.name, self), Path(path))

    def to_json(self) -> str:
        """The text that `save` writes."""
        return registry_file.spelled(registry_file.new_document(self.name, self))

    def add(self, config: KernelConfig, *, correct: bool = False) -> KernelConfig:
        """Adds `config`, or with `correct` the nearest valid one, and returns what was added.

        Raises:
            CkConvError: It cannot be built, and was not or cannot be corrected.
        """
        if found := libraries.faults(config):
            correction = libraries.nearest_valid(config)
            if not correct:
                raise CkConvError(
                    f"{name_of(config)} cannot be built: {'; '.join(map(str, found))}. "
                    f"The option `correct` would change {correction}"
                )
            self.corrections.append(correction)
            config = correction.config
        return self._configs.setdefault(name_of(config), config)

    def filter(
        self, predicate: Callable[[KernelConfig], bool] | None = None, **values: object
    ) -> Self:
        """Those whose fields have `values`, spelled as for a config, and that meet `predicate`."""

        @cache
        def wanted_on(target: Target | None) -> dict[str, object]:
            return {field: _normalized(field, value, target) for field, value in values.items()}

        wanted_on(None)  # An empty registry refuses bad values too.

        def matches(config: KernelConfig) -> bool:
            own, wanted = vars(config), wanted_on(own_target(config))
            return all(own[f] == v if f in own else f in _SIGNATURE for f, v in wanted.items())

        return type(self)(filter(predicate, filter(matches, self)), self.name)

    def valid(self, problem: Workload, target: Target | str | None = None) -> list[KernelConfig]:
        """The configs that can run `problem`. `why_not` tells why another cannot."""
        gpu = self._target(target)
        return [config for config in self if why_not(config, problem, gpu) is None]

    def select(
        self,
        problem: Workload,
        target: Target | str | None = None,
        heuristic: Callable[[Workload, KernelConfig], Any] | None = None,
    ) -> KernelConfig:
        """Returns the valid config to which `heuristic`, or else the cost model, gives least cost.

        Raises:
            CkConvError: No config can run `problem`. The message has the commonest reasons.
        """
        gpu = self._target(target)
        if not (valid := self.valid(problem, gpu)):
            reasons = Counter(why_not(config, problem, gpu) for config in self).most_common(3)
            causes = "; ".join(f"for {count}, {reason}" for reason, count in reasons)
            raise CkConvError(f"no config in {self.name} runs this: {causes or 'it is empty'}")
        if heuristic is not None:
            return min(valid, key=lambda config: heuristic(problem, config))
        return ranked(problem, gpu, valid)[0][1].config

    def build(
        self,
        problems: Problems = (),
        target: Target | str | None = None,
        *,
        executor: Executor | None = None,
        progress: bool = True,
    ) -> list[building.Built]:
        """Compiles what the cache lacks, in parallel.

        Args:
            problems: Builds only the configs that run one of these. A Triton config needs them.
            executor: Where to compile; by default in a process for each core.

        Returns:
            For each kernel its `resources`, or its `error`: one failure stops no other kernel.
        """
        if executor is not None and not isinstance(executor, Executor):
            raise CkConvError(
                f"executor is a {type(executor).__name__}, not a concurrent.futures.Executor; "
                "a Dask client gives one from get_executor()"
            )
        workloads = _listed(problems)
        needs_target = workloads and not all(map(own_target, self))
        gpu = self._target(target) if target or needs_target else None
        return building.build(self, workloads, gpu, executor, progress)

    def __iter__(self) -> Iterator[KernelConfig]:
        return iter(list(self._configs.values()))

    def __len__(self) -> int:
        return len(self._configs)

    def __getitem__(self, name: str) -> KernelConfig:
        return self._configs[name]

    def __repr__(self) -> str:
        return f"<Registry {self.name!r} of {len(self)} configs>"

    @classmethod
    def _of(cls, document: registry_file.Document, source: str, correct: bool) -> Self:
        registry = cls(name=registry_file.name_in(document))
        for place, config in registry_file.entries(document).items():
            try:
                if isinstance(config, CkConvError):
                    raise config
                registry.add(config, correct=correct)
            except CkConvError as error:
                registry.dropped.append(f"{place}: {error}")
        if registry.dropped and not correct:
            first, *others = registry.dropped
            more = f". `ckconv kernels check` shows {len(others)} more" if others else ""
            raise CkConvError(f"{source}, {first}{more}")
        return registry

    def _target(self, target: Target | str | None) -> Target:
        return sole_target(self) if target is None else read_target(target)


def what_was_corrected(registry: Registry) -> list[str]:
    lines = [f"corrected {name_of(each.original)}: {each}" for each in registry.corrections]
    return lines + [f"dropped {reason}" for reason in registry.dropped]


def sole_target(configs: Iterable[KernelConfig]) -> Target:
    targets = {target.name: target for target in map(own_target, configs) if target}
    if len(targets) != 1:
        held = f"configs for {' and '.join(targets)}" if targets else "no config that names one"
        raise CkConvError(f"name a target: the registry holds {held}")
    return targets.popitem()[1]


def _normalized(field: str, value: Any, target: Target | None) -> object:  # noqa: ANN401
    """The target decides what fp8 is."""
    if field in _TRITON_FIELDS:
        return read_count(field, value)
    if field in _CK_FIELDS:
        given: dict[str, Any] = {"target": target} if target else {}
        return getattr(CkConfig(**given | {field: value}), field)
    known = ", ".join(_CK_FIELDS + _TRITON_FIELDS)
    raise CkConvError(f"a config has no field {field!r}: there are {known}")


def _listed(problems: Problems) -> list[Workload]:
    listed = list(problems) if isinstance(problems, Iterable) else [problems]
    if not all(isinstance(problem, Workload) for problem in listed):
        raise CkConvError(f"{problems!r:.60} is not a convolution's problem, nor a list of them")
    return listed


def _typical(target: Target) -> Iterator[ConvProblem]:
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    for groups in 1, 256:
        for dtype in DType.fp16, DType.bf16, DType.fp32:
            for direction in "forward", "backward_data", "backward_weight":
                yield ConvProblem(dtype, 256, 256, groups, window, direction=direction)
    layer = Workload(ConvProblem(DType.fp16, 256, 256, 1, window), 1, (8, 8))
    for name, result in ("int8", "uint8"), ("fp8", "fp8"), ("fp8_fnuz", "fp8"):
        if name in target.matrix_tiles:
            typed = with_dtype(layer, name, result)
            yield from (typed.problem, in_direction(typed, "backward_data").problem)

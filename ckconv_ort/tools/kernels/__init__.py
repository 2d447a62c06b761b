"""Lists, checks, selects, builds and writes the kernel configs of a registry."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import loky

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.listing import Listing
from ckconv_ort.dispatch import registry_file
from ckconv_ort.dispatch.building import Built, kernel_of
from ckconv_ort.dispatch.describe import words_of
from ckconv_ort.dispatch.reading import read_requests
from ckconv_ort.dispatch.registry import Registry, sole_target, what_was_corrected
from ckconv_ort.kernels import libraries
from ckconv_ort.kernels.ck.config import CkConfig, read_target
from ckconv_ort.kernels.jit.cache import cached
from ckconv_ort.kernels.jit.cluster import dask_executor
from ckconv_ort.kernels.jit.resources import resources
from ckconv_ort.kernels.libraries import KernelConfig, faults, name_of, to_json
from ckconv_ort.kernels.plan.reading import read_direction
from ckconv_ort.kernels.selection.candidates import ranked
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import Workload
from ckconv_ort.tools.kernels.listing import built_fields, correction_fields, counted, table


@dataclass(frozen=True)
class Scope:
    """The configs and the problems that the options name."""

    file: Path | None
    loaded: Registry
    registry: Registry  # What the filters leave of it.
    problems: list[Workload]
    target: Target | None
    notes: tuple[str, ...] = ()  # Whatever of the problems' source was not followed.

    @classmethod
    def read(
        cls,
        file: Path | None,
        target: str | None,
        problem: str | None,
        direction: str | None,
        dtype: str | None,
        where: Sequence[str],
        correct: bool,
    ) -> Self:
        gpu = None if target is None else read_target(target)
        wanted: dict[str, Any] = {"target": gpu}
        requests = []
        if problem is None:
            wanted |= {"direction": direction, "dtype": dtype}
        else:
            directions = [read_direction(direction)] if direction else []
            requests = read_requests(problem, dtype, directions)
        notes = tuple(dict.fromkeys(note for request in requests for note in request.notes))
        loaded = None if file is None else Registry.load(file, correct=correct)
        if requests and gpu is None and loaded is not None:
            gpu = sole_target(loaded)
        problems = list(dict.fromkeys(request.on(gpu).workload for request in requests))
        if loaded is None:
            if gpu is None:
                raise CkConvError("give a registry's file, or a --target for the built-in configs")
            loaded = Registry.builtin(gpu, problems or None)
        registry = loaded.filter(**{key: v for key, v in wanted.items() if v is not None})
        return cls(file, loaded, registry.filter(None, **_assignments(where)), problems, gpu, notes)

    def report(self, values: dict[str, Any], lines: list[str], passed: bool = True) -> Listing:
        """With what `--correct` did, and the notes."""
        changes = {"corrections": [*map(correction_fields, self.loaded.corrections)]}
        values = values | changes | {"dropped": self.loaded.dropped, "notes": self.notes}
        notes = [*what_was_corrected(self.loaded), *(f"note: {note}" for note in self.notes)]
        return Listing(values, notes + lines, passed)

    def look_up(self, config: KernelConfig, problem: Workload | None) -> Built:
        """With its resources, if it is in the cache."""
        kernel = kernel_of(config, problem, self.target)
        binary = kernel and cached(kernel)
        return Built(config, resources=resources(binary) if binary else None)


def list_configs(scope: Scope) -> Listing:
    if not scope.problems:
        return scope.report(*_listed([scope.look_up(config, None) for config in scope.registry]))
    sections, lines = [], []
    for problem in scope.problems:
        valid = scope.registry.valid(problem, scope.target)
        values, own_lines = _listed([scope.look_up(config, problem) for config in valid])
        sections.append({"problem": words_of(problem)} | values)
        lines += [str(problem), *own_lines]
    return scope.report({"problems": sections}, lines)


def _listed(rows: Sequence[Built]) -> tuple[dict[str, Any], list[str]]:
    built = sum(row.resources is not None for row in rows)
    lines = [*table(rows), f"{counted(len(rows), 'config')}, {built} built"]
    return {"kernels": [*map(built_fields, rows)]}, lines


def select(scope: Scope) -> Listing:
    if not scope.problems or scope.target is None:
        raise CkConvError("select needs a --problem")
    picks, lines = [], []
    for problem in scope.problems:
        pick: dict[str, Any] = {"problem": words_of(problem), "kernel": None}
        try:
            config = scope.registry.select(problem, scope.target)
        except CkConvError as error:
            pick["error"] = line = str(error)
        else:
            estimate, candidate = ranked(problem, scope.target, [config])[0]
            pick["kernel"] = built_fields(scope.look_up(config, problem))
            pick |= {"split_k": candidate.split_k, "estimated_ms": estimate.seconds * 1e3}
            line = (
                f"{name_of(config)}, split-K {candidate.split_k}: "
                f"an estimated {estimate.seconds * 1e3:.3g} ms, bound by {estimate.bound}"
            )
        picks.append(pick)
        lines += [str(problem), f"  {line}"]
    return scope.report({"problems": picks}, lines, all(pick["kernel"] for pick in picks))


def build(scope: Scope, jobs: int | None, dask: str | None) -> Listing:
    def remark(built: Built) -> str:
        # A Triton config has a kernel for each problem.
        own_problem = len(scope.problems) > 1 and not kernel_of(built.config, None, None)
        return built.error or (str(built.problems[0]) if own_problem else "")

    with _executor(jobs, dask) as executor:
        results = scope.registry.build(scope.problems, scope.target, executor=executor)
    rows = [each for each in results if not each.skipped]
    entries = [
        built_fields(row) | {"problems": [*map(words_of, row.problems)], "error": row.error}
        for row in rows
    ]
    skipped = {name_of(each.config): each.skipped for each in results if each.skipped}
    if not rows:
        reason = next(iter(skipped.values()), "no config is left")
        raise CkConvError(f"there is nothing to build: {reason}")
    failed = sum(row.resources is None for row in rows)
    lines = [*table(rows, remark), *(f"skipped {name}: {why}" for name, why in skipped.items())]
    lines.append(f"{len(rows) - failed} built, {failed} failed, {len(skipped)} skipped")
    return scope.report({"kernels": entries, "skipped": skipped}, lines, not failed)


def export(scope: Scope, output: Path) -> Listing:
    if scope.file is not None and output.exists() and output.samefile(scope.file):
        raise CkConvError(f"cannot write {output}: it is the input; choose another name")
    registry = scope.registry
    if scope.problems:
        valid = {c for problem in scope.problems for c in registry.valid(problem, scope.target)}
        registry = registry.filter(valid.__contains__)
    registry.save(output)
    line = f"{output}: {counted(len(registry), 'config')}"
    return scope.report({"file": str(output), "configs": len(registry)}, [line])


def check(file: Path) -> Listing:
    entries, lines = [], []
    for place, config in registry_file.entries(registry_file.read(file)).items():
        nearest = None
        if isinstance(config, CkConvError):
            found = [{"field": None, "reason": str(config), "fix": None}]
            details = [str(config)]
        else:
            found, details = [*map(vars, faults(config))], [*map(str, faults(config))]
            try:
                if found:
                    nearest = correction_fields(correction := libraries.nearest_valid(config))
                    details.append(f"nearest valid: {correction}")
            except CkConvError:
                details.append("no valid config is near")
        entries.append({"entry": place, "faults": found, "nearest_valid": nearest})
        if found:
            lines += [place, *(f"  {detail}" for detail in details)]
    valid = sum(not entry["faults"] for entry in entries)
    lines.append(f"{valid} of {counted(len(entries), 'config')} valid")
    return Listing({"kernels": entries}, lines, valid == len(entries))


def add(file: Path, assignments: Sequence[str], correct: bool) -> Listing:
    """All else in the file is kept as it is, also what we do not read."""
    document = registry_file.read(file) if file.exists() else registry_file.new_document(file.stem)
    registry = Registry()
    config = registry.add(_config_of(_assignments(assignments)), correct=correct)
    is_new = config not in registry_file.entries(document).values()
    if is_new:
        registry_file.append(document, config)
        registry_file.write(document, file)
    line = f"{file}: {'added' if is_new else 'already holds'} {name_of(config)}"
    scope = Scope(file, registry, registry, [], None)
    return scope.report({"file": str(file), "kernel": to_json(config), "added": is_new}, [line])


def _config_of(values: dict[str, Any]) -> KernelConfig:
    if values.keys() & {"rows", "columns"}:
        return libraries.from_json({"triton": values})
    known = [field.name for field in fields(CkConfig)]
    if unknown := [field for field in values if field not in known]:
        raise CkConvError(
            f"a CK Tile config has no field {unknown[0]!r}: there are {', '.join(known)}; "
            "a Triton config has rows and columns"
        )
    return CkConfig(**values)


def _assignments(texts: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for text in texts:
        field, equals, value = text.partition("=")
        if not equals:
            raise CkConvError(f"{text!r} is not of the form pipeline=mem")
        if values.setdefault(field.replace("-", "_"), value) != value:
            raise CkConvError(f"{field} is given two values")
    return values


@contextmanager
def _executor(jobs: int | None, dask: str | None) -> Iterator[Executor | None]:
    if dask is None:
        with loky.ProcessPoolExecutor(jobs) if jobs else nullcontext() as pool:
            yield pool
    elif jobs is not None:
        raise CkConvError("--jobs is for this machine, and a Dask cluster has its own workers")
    else:
        with dask_executor(dask) as cluster:
            yield cluster

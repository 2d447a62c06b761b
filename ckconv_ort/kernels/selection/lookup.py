"""The entries of a tuning database that hold for one kind of GPU and today's kernels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.building import build_pack
from ckconv_ort.kernels.jit.cache import digest
from ckconv_ort.kernels.libraries import from_json, to_json
from ckconv_ort.kernels.plan.choices import Choices, Kernels
from ckconv_ort.kernels.selection import candidates, database
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.selection.database import DatabasePath, Entry
from ckconv_ort.kernels.selection.spills import untuned_picks
from ckconv_ort.kernels.targets import Target, find_target
from ckconv_ort.ops import ConvProblem, Problem, signature
from ckconv_ort.ops.workload import Workload


class Gpu(Protocol):
    """A GPU that is present, as its driver describes it."""

    @property
    def name(self) -> str: ...
    @property
    def target(self) -> str | None: ...
    @property
    def compute_units(self) -> int: ...
    @property
    def loads_generic_code(self) -> bool: ...


class Tuning:
    def __init__(self, target: Target, gpu: str | None, entries: Iterable[Entry]) -> None:
        self.target, self.gpu = target, gpu
        self._by_problem = defaultdict(list)
        card = target.name, gpu, target.multiprocessors
        for entry in sorted(entries, key=lambda entry: entry.ms):
            if (entry.target, entry.gpu, entry.compute_units) == card:
                self._by_problem[entry.problem].append(entry)

    @classmethod
    def of_device(cls, device: Gpu, path: DatabasePath | None = None) -> "Tuning":
        assert device.target is not None
        target = find_target(device.target).with_compute_units(device.compute_units)
        target = target if device.loads_generic_code else replace(target, generic=None)
        return cls(target, device.name, database.read(database.locate(path), missing_ok=True))

    @classmethod
    def of_target(cls, name: str, gpu: str | None, path: DatabasePath | None) -> "Tuning":
        """For a GPU that is not present. `gpu` is needed where several of the target were tuned."""
        file = database.locate(path)
        return cls._among(database.read(file, missing_ok=path is None), file, name, gpu)

    @classmethod
    def _among(cls, stored: Iterable[Entry], file: Path, name: str, gpu: str | None) -> "Tuning":
        target, entries = find_target(name), [e for e in stored if e.target == name]
        cards = {_card_name(entry): entry for entry in entries}
        fitting = [entry for card, entry in cards.items() if gpu in (None, entry.gpu, card)]
        if len(fitting) > 1 or (gpu is not None and not fitting):
            raise _not_one_gpu(name, file, cards)
        if not target.has_model_kernels:
            # Base kernels under a GPU's own name are for that GPU, so an older HIP loads them.
            return cls(replace(target, generic=None), None, ())
        if not fitting:
            return cls(target, None, ())
        units = fitting[0].compute_units * target.units_per_multiprocessor
        return cls(target.with_compute_units(units), fitting[0].gpu, entries)

    @classmethod
    def of_targets(
        cls, names: Sequence[str], gpus: Iterable[str], path: DatabasePath | None
    ) -> list["Tuning"]:
        """As `of_target`. Each of `gpus` goes to the targets that have results of that GPU."""
        file = database.locate(path)
        entries = [e for e in database.read(file, missing_ok=path is None) if e.target in names]
        chosen: dict[str, str] = {}
        for gpu in gpus:
            if not (owners := {e.target for e in entries if gpu in (e.gpu, _card_name(e))}):
                raise _not_one_gpu(", ".join(names), file, map(_card_name, entries))
            for name in sorted(owners):
                if chosen.setdefault(name, gpu) != gpu:
                    raise CkConvError(f"--gpu names two GPUs for {name}: {chosen[name]} and {gpu}")
        return [cls._among(entries, file, name, chosen.get(name)) for name in names]

    def with_fallbacks(self, others: Sequence[Entry]) -> "Tuning":
        """They count for runs that it lacks. If it is of no GPU, it becomes the first one's."""
        target, gpu = self.target, self.gpu
        if gpu is None and others:
            units = others[0].compute_units * target.units_per_multiprocessor
            target, gpu = target.with_compute_units(units), others[0].gpu
        own = [entry for entries in self._by_problem.values() for entry in entries]
        runs = {(e.problem, e.batch, e.image) for e in own}
        rest = [e for e in others if (e.problem, e.batch, e.image) not in runs]
        return Tuning(target, gpu, own + rest)

    def entries_for(self, workloads: Iterable[Workload[Problem]]) -> list[Entry]:
        """Those that `build_pack` takes."""
        return [entry for entry, _ in self._admitted(workloads).values()]

    def entry(self, workload: Workload, candidate: Candidate, ms: float) -> Entry:
        assert self.gpu is not None
        return Entry(
            *(signature(workload.problem), workload.batch, workload.image),
            *(self.target.name, self.gpu, self.target.multiprocessors),
            self._source(workload.problem, candidate),
            *(to_json(candidate.config), candidate.split_k, ms),
        )

    def winners(self, workload: Workload) -> list[tuple[Entry, Candidate]]:
        """The fastest first. There are several only after a merge."""
        sizes = workload.batch, workload.image
        return [(e, c) for e, c in self._current(workload.problem) if (e.batch, e.image) == sizes]

    def best(self, workload: Workload) -> Candidate:
        """The tuned candidate, or else the cost model's."""
        winners = self.winners(workload)
        return winners[0][1] if winners else untuned_picks([workload], self.target)[workload]

    def build_pack(
        self,
        workloads: Collection[Workload[Problem]],
        choices: Choices = Choices(),
        kernels: Kernels = "model",
    ) -> Path:
        """The tuner knows only the default choices, so any others set its results aside."""
        admitted = self._admitted(workloads) if choices == Choices() else {}
        tuned = {run: candidate for run, (_, candidate) in admitted.items()}
        return build_pack(workloads, self.target, choices, tuned, kernels)

    def _admitted(
        self, workloads: Iterable[Workload[Problem]]
    ) -> dict[Workload, tuple[Entry, Candidate]]:
        """The fastest for each tuned run that the workloads may make."""
        found: dict[Workload, tuple[Entry, Candidate]] = {}
        for each in workloads:
            if isinstance(problem := each.problem, ConvProblem):
                expected = Workload(problem, each.batch, each.image)
                for entry, candidate in self._current(problem):
                    if expected.admits(run := Workload(problem, entry.batch, entry.image)):
                        found.setdefault(run, (entry, candidate))
        return found

    def _current(self, problem: ConvProblem) -> Iterator[tuple[Entry, Candidate]]:
        """Less the entries whose kernels another release generated differently."""
        for entry in self._by_problem.get(signature(problem), ()):
            try:
                candidate = Candidate(from_json(entry.config), entry.split_k)
            except CkConvError:
                continue
            valid = len(entry.image) == problem.window.rank and self._is_valid(problem, candidate)
            if valid and entry.source == self._source(problem, candidate):
                yield entry, candidate

    def _is_valid(self, problem: ConvProblem, candidate: Candidate) -> bool:
        if not candidates.runs_any_size(problem, self.target, candidate.config):
            return False
        schedule = candidates.schedule_of(problem, self.target, candidate.config)
        return candidate.split_k <= schedule.most_splits

    def _source(self, problem: ConvProblem, candidate: Candidate) -> str:
        kernels = candidates.variant_of(problem, self.target, candidate).kernels
        return digest("".join(sorted(kernel.fingerprint() for kernel in kernels)))[:16]


def _card_name(entry: Entry) -> str:
    return f"{entry.gpu}/{entry.compute_units}"


def _not_one_gpu(targets: str, file: Path, cards: Iterable[str]) -> CkConvError:
    known = ", ".join(map(repr, sorted(set(cards)))) or "no GPU"
    return CkConvError(f"--gpu must name one GPU: for {targets}, {file} holds {known}")

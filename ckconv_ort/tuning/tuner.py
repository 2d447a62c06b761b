"""Races the candidates of each workload, and stores each winner as soon as it is known."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.notices import with_progress
from ckconv_ort.kernels.jit.cache import compile_each
from ckconv_ort.kernels.libraries import KernelConfig
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.selection import candidates, database
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.workload import Workload
from ckconv_ort.tuning.isolated_runner import IsolatedRunner, Verdict

# Of each config. A split costs no compilation, but the cost model can rule most out.
_SPLITS_TRIED = 3
_TURNS_IN_THE_FINAL = 5


@dataclass(frozen=True)
class Race:
    """Its first candidate is the one that runs without tuning."""

    heats: dict[Candidate, Verdict]
    final: dict[Candidate, Verdict]  # Among those that have led.

    @property
    def verdicts(self) -> dict[Candidate, Verdict]:
        return self.heats | self.final

    @property
    def winner(self) -> tuple[Candidate, float] | None:
        return min(_leaders(self.final).items(), key=lambda each: each[1], default=None)


def field_for(
    workload: Workload, target: Target, most_configs: int, extra: Sequence[KernelConfig] = ()
) -> list[Candidate]:
    """The untuned pick, then the most promising built-in configs, and those of `extra`."""
    problem, untuned = workload.problem, candidates.untuned(workload, target)
    extra = [config for config in extra if candidates.runs_any_size(problem, target, config)]
    configs = list(dict.fromkeys([*candidates.configs_for(problem, target), *extra]))
    by_config: dict[KernelConfig, list[Candidate]] = {untuned.config: []}
    for _, candidate in candidates.ranked(workload, target, configs):
        by_config.setdefault(candidate.config, []).append(candidate)
    chosen = [*list(by_config)[:most_configs], *extra]
    others = (candidate for config in chosen for candidate in by_config[config][:_SPLITS_TRIED])
    return list(dict.fromkeys([untuned, *others]))


def run_races(
    fields: Mapping[Workload, Sequence[Candidate]],
    runner: IsolatedRunner,
    tuning: Tuning,
    path: Path,
) -> dict[Workload, Race]:
    """A winner replaces what `tuning` had for its workload."""
    kernels = {
        (workload, candidate): candidates.variant_of(
            workload.problem, tuning.target, candidate
        ).kernels
        for workload, field in fields.items()
        for candidate in field
    }
    # All at once and before any timing, which the compilers would disturb.
    outcomes = compile_each(kernel for needed in kernels.values() for kernel in needed)
    refusals: dict[Kernel, str] = {k: str(e) for k, e in outcomes if isinstance(e, CkConvError)}

    races = {}
    for workload, field in with_progress(fields.items(), "tuning problems", len(fields)):
        heats: dict[Candidate, Verdict] = {}
        for candidate in field:
            if unbuilt := kernels[workload, candidate] & refusals.keys():
                heats[candidate] = Verdict("failed", reason=refusals[unbuilt.pop()])
            else:
                ms_to_beat = min(_leaders(heats).values(), default=math.inf)
                heats[candidate] = runner.verdict(workload, candidate, ms_to_beat)
        races[workload] = race = Race(heats, _final(workload, [*_leaders(heats)], runner))
        if race.winner:
            outdated = [entry for entry, _ in tuning.winners(workload)]
            database.add(path, [tuning.entry(workload, *race.winner)], outdated)
    return races


def _leaders(verdicts: Mapping[Candidate, Verdict]) -> dict[Candidate, float]:
    return {c: v.ms for c, v in verdicts.items() if v.fate == "fastest" and v.ms is not None}


def _final(
    workload: Workload, finalists: Sequence[Candidate], runner: IsolatedRunner
) -> dict[Candidate, Verdict]:
    """They take turns, since one lucky burst or one disturbed timing can decide a heat."""
    times: dict[Candidate, list[float]] = {candidate: [] for candidate in finalists}
    failures = {}
    for _ in range(_TURNS_IN_THE_FINAL):
        for candidate in list(times):
            if (verdict := runner.turn(workload, candidate)).ms is None:
                failures[candidate] = verdict
                del times[candidate]
            else:
                times[candidate].append(verdict.ms)
    return {c: Verdict("fastest", statistics.median(ms)) for c, ms in times.items()} | failures

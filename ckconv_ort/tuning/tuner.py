"""Races the candidates of each workload, and stores each winner as soon as it is known."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels import candidates
from ckconv_ort.kernels.cache import compile_each
from ckconv_ort.kernels.candidates import Candidate, KernelConfig
from ckconv_ort.kernels.launch import Kernel
from ckconv_ort.kernels.targets import Target
from ckconv_ort.tuning import database
from ckconv_ort.tuning.judge import Judge, Verdict
from ckconv_ort.tuning.lookup import Tuning
from ckconv_ort.workload import Workload

# Of each config. A split costs no compilation, but the cost model can rule most out.
_SPLITS_TRIED = 3


@dataclass(frozen=True)
class Race:
    """Its first candidate is the one that runs without tuning."""

    verdicts: list[tuple[Candidate, Verdict]]

    @property
    def winner(self) -> tuple[Candidate, float] | None:
        right = [(c, v.ms) for c, v in self.verdicts if v.fate == "fastest" and v.ms is not None]
        return right[-1] if right else None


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
    fields: Mapping[Workload, Sequence[Candidate]], judge: Judge, tuning: Tuning, path: Path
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
    for workload, field in tqdm(fields.items(), "tuning", unit="problem", disable=not fields):
        races[workload] = race = Race([])
        for candidate in field:
            if unbuilt := kernels[workload, candidate] & refusals.keys():
                verdict = Verdict("failed", reason=refusals[unbuilt.pop()])
            else:
                ms_to_beat = race.winner[1] if race.winner else math.inf
                verdict = judge.verdict(workload, candidate, ms_to_beat)
            race.verdicts.append((candidate, verdict))
        if race.winner:
            outdated = [entry for entry, _ in tuning.winners(workload)]
            database.add(path, [tuning.entry(workload, *race.winner)], outdated)
    return races

"""Picks a problem's kernel and split for each size, and turns the picks into variants."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.plan.splitting import Schedule

# The rows at which a pick is made. A run takes the pick of the nearest.
RUNGS = tuple(1 << exponent for exponent in range(6, 23))
# A kernel takes time to compile, so it has to save this share of the average run.
LEAST_GAIN = 0.03
_SAMPLED_SIZES = 6

Pick = tuple[Schedule, int]  # With its number of splits.


@dataclass(frozen=True)
class Ladder:
    schedules: Sequence[Schedule]
    expected_rows: Sequence[int]  # Those that the cost model has to serve.
    tuned: Mapping[int, Pick] = field(default_factory=dict)
    split_k: int | None = None  # The user's, for every size.

    def best(self, rows: int) -> Pick:
        return min(((o, n) for o in self.schedules for n in self._splits(o, rows)), key=_at(rows))

    def variants(self) -> list[Variant]:
        """They run any size, on no other kernels than the expected and tuned sizes need."""
        picks = {rows: self.best(rows) for rows in self.expected_rows} | dict(self.tuned)
        schedules = list(dict.fromkeys(schedule for schedule, _ in picks.values()))
        variant_of = cache(lambda schedule, splits: schedule.variant(splits))
        built = set().union(*(variant_of(*pick).kernels for pick in set(picks.values())))
        # Being split decides a schedule's kernels, and the count does not.
        kinds = {(schedule, n > 1) for schedule, n in picks.values()}

        @cache
        def is_built(schedule: Schedule, is_split: bool) -> bool:
            return (schedule, is_split) in kinds or variant_of(
                schedule, 1 + is_split
            ).kernels <= built

        def best_built(rows: int) -> Pick:
            others = ((schedule, n) for schedule in schedules for n in self._splits(schedule, rows))
            usable = [(schedule, n) for schedule, n in others if is_built(schedule, n > 1)]
            return min(usable or picks.values(), key=_at(rows))

        rungs = sorted({*RUNGS, *picks})
        chosen = [picks.get(rows) or best_built(rows) for rows in rungs]
        limits = [math.isqrt(low * high) for low, high in itertools.pairwise(rungs)]
        # A pick that the next rung repeats needs no variant of its own.
        runs = itertools.zip_longest(chosen, chosen[1:], limits)
        return [
            replace(variant_of(*pick), max_rows=limit)
            for pick, following, limit in runs
            if pick != following
        ]

    def with_few_schedules(self) -> "Ladder":
        """Adds the one that helps the expected sizes most, while that is worth a compilation."""
        if len(self.expected_rows) < 2 or len(self.schedules) < 2:
            return self
        sample = self.expected_rows[:: 1 + len(self.expected_rows) // _SAMPLED_SIZES]
        times = {
            schedule: [self.seconds(schedule, rows) for rows in sample]
            for schedule in self.schedules
        }
        least = [min(column) for column in zip(*times.values(), strict=True)]
        kept: list[Schedule] = []

        def loss_with(schedule: Schedule) -> float:
            columns = zip(least, *(times[each] for each in (*kept, schedule)), strict=True)
            return statistics.fmean([min(others) / best - 1 for best, *others in columns])

        loss = math.inf
        while loss - loss_with(schedule := min(self.schedules, key=loss_with)) >= LEAST_GAIN:
            loss = loss_with(schedule)
            kept.append(schedule)
        return replace(self, schedules=kept)

    def seconds(self, schedule: Schedule, rows: int) -> float:
        """The estimate for `schedule` with its best split."""
        return min(schedule.seconds(rows, n) for n in self._splits(schedule, rows))

    def _splits(self, schedule: Schedule, rows: int) -> list[int]:
        return [min(self.split_k, schedule.most_splits)] if self.split_k else schedule.splits(rows)


def _at(rows: int) -> Callable[[Pick], float]:
    return lambda pick: pick[0].seconds(rows, pick[1])

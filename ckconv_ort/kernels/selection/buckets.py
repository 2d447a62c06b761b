"""Picks a problem's candidate for each bucket of sizes, and turns them into variants."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ckconv_ort.kernels.libraries import KernelConfig
from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.selection.candidates import Candidate

# The rows in the middle of each bucket. A run takes the candidate of the nearest.
BUCKET_ROWS = tuple(1 << exponent for exponent in range(6, 23))
# A kernel takes time to compile, so it has to save this share of the average run.
LEAST_GAIN = 0.03
_SAMPLED_SIZES = 6


@dataclass(frozen=True)
class Buckets:
    configs: Sequence[KernelConfig]
    schedule_of: Callable[[KernelConfig], Schedule]
    expected_rows: Sequence[int] = ()  # Those that the cost model has to serve.
    tuned: Mapping[int, Candidate] = field(default_factory=dict)
    split_k: int | None = None  # The user's, for every size.

    def best(self, rows: int) -> Candidate:
        return self._fastest(self._candidates(self.configs, rows), rows)

    def variant(self, candidate: Candidate) -> Variant:
        return self.schedule_of(candidate.config).variant(candidate.split_k)

    def variants(self) -> list[Variant]:
        """They run any size, on no other kernels than the expected and tuned sizes need."""
        needed = {rows: self.best(rows) for rows in self.expected_rows} | dict(self.tuned)
        configs = list(dict.fromkeys(candidate.config for candidate in needed.values()))
        variant_of = cache(self.variant)
        built = set().union(*(variant_of(candidate).kernels for candidate in needed.values()))
        # Whether it is split decides a config's kernels, and the count does not.
        kinds = {(candidate.config, candidate.split_k > 1) for candidate in needed.values()}

        @cache
        def is_built(config: KernelConfig, is_split: bool) -> bool:
            alike = Candidate(config, 1 + is_split)
            return (config, is_split) in kinds or variant_of(alike).kernels <= built

        def best_built(rows: int) -> Candidate:
            usable = [
                c for c in self._candidates(configs, rows) if is_built(c.config, c.split_k > 1)
            ]
            return self._fastest(usable or needed.values(), rows)

        middles = sorted({*BUCKET_ROWS, *needed})
        chosen = [needed.get(rows) or best_built(rows) for rows in middles]
        limits = [math.isqrt(low * high) for low, high in itertools.pairwise(middles)]
        # A candidate that the next bucket repeats needs no variant of its own.
        return [
            replace(variant_of(candidate), max_rows=limit)
            for candidate, following, limit in itertools.zip_longest(chosen, chosen[1:], limits)
            if candidate != following
        ]

    def with_few_configs(self) -> "Buckets":
        """Adds the config that helps the expected sizes most, while that is worth a compilation."""
        if len(self.expected_rows) < 2 or len(self.configs) < 2:
            return self
        sample = self.expected_rows[:: 1 + len(self.expected_rows) // _SAMPLED_SIZES]
        times = {config: [self.seconds(config, rows) for rows in sample] for config in self.configs}
        least = [min(column) for column in zip(*times.values(), strict=True)]
        kept: list[KernelConfig] = []

        def loss_with(config: KernelConfig) -> float:
            columns = zip(least, *(times[each] for each in (*kept, config)), strict=True)
            return statistics.fmean([min(others) / best - 1 for best, *others in columns])

        loss = math.inf
        while loss - loss_with(config := min(self.configs, key=loss_with)) >= LEAST_GAIN:
            loss = loss_with(config)
            kept.append(config)
        return replace(self, configs=kept)

    def seconds(self, config: KernelConfig, rows: int) -> float:
        """The estimate for `config` with its best split."""
        seconds = self.schedule_of(config).seconds
        return min(seconds(rows, each.split_k) for each in self._candidates([config], rows))

    def _candidates(self, configs: Iterable[KernelConfig], rows: int) -> Iterator[Candidate]:
        for config in configs:
            schedule = self.schedule_of(config)
            splits = (
                [min(self.split_k, schedule.most_splits)] if self.split_k else schedule.splits(rows)
            )
            yield from (Candidate(config, count) for count in splits)

    def _fastest(self, candidates: Iterable[Candidate], rows: int) -> Candidate:
        return min(candidates, key=lambda c: self.schedule_of(c.config).seconds(rows, c.split_k))

"""What selection, the tuner and dispatch ask of a source of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.faults import Fault
from ckconv_ort.kernels.plan.launch import Kernel, Variant
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import ConvProblem, Dims, Problem, Workload

Config = TypeVar("Config")


class KernelLibrary(ABC, Generic[Config]):
    """It offers configs. A config's schedule has its cost and launches, whose kernels compile."""

    name: str
    config_type: type[Config]
    registry_key: str  # Of its list in a registry file.
    has_wide_offsets: bool  # Of 64 bits.

    @abstractmethod
    def general_configs(
        self, problem: ConvProblem, target: Target, pipeline: Pipeline
    ) -> Sequence[Config]:
        """The few that serve well without tuning. Empty, if it leaves `problem` to another."""

    @abstractmethod
    def built_in_configs(self, problem: ConvProblem, target: Target) -> Sequence[Config]:
        """All that the tuner may try, in a fixed order. The general ones come first."""

    @abstractmethod
    def faults(self, config: Config) -> Iterable[Fault]:
        """What keeps `config` from being built for any problem."""

    @abstractmethod
    def nearest_valid(self, config: Config) -> Config:
        """For a config with faults. Raises CkConvError if none is near."""

    @abstractmethod
    def mismatch(
        self, config: Config, problem: ConvProblem | Workload, target: Target
    ) -> str | None:
        """Why a config without faults cannot run `problem`, or a workload's sizes."""

    @abstractmethod
    def schedule(
        self, config: Config, problem: ConvProblem, target: Target, base: Constants
    ) -> Schedule: ...

    @abstractmethod
    def name_of(self, config: Config) -> str:
        """Different configs have different names."""

    @abstractmethod
    def to_json(self, config: Config) -> dict[str, Any]: ...

    @abstractmethod
    def from_json(self, entry: object) -> Config | None:
        """As it is written, valid or not. None for an entry that is not of this library's form."""

    def strided_schedule(
        self, config: Config, problem: ConvProblem, target: Target, base: Constants, *strides: Dims
    ) -> Schedule:
        """For factors that are read as they lie."""
        raise CkConvError(f"{self.name} reads only dense tensors")

    def fixed_variants(self, problem: Problem, target: Target, base: Constants) -> list[Variant]:
        """For an op that memory bounds, which has no configs. Empty, if it is left to another."""
        return []

    def target_of(self, config: Config) -> Target | None:
        """None if `config` serves any."""
        return None

    def kernel_of(self, config: Config) -> Kernel | None:
        """None if its code depends on the problem."""
        return None

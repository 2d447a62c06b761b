"""What is wrong with a kernel config."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    field: str
    reason: str
    fix: str

    def __str__(self) -> str:
        return f"{self.reason} ({self.fix})"


def is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1

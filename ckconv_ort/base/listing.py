"""The result of a command that has nothing to give but what it prints."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Listing:
    fields: dict[str, Any]
    lines: list[str]
    passed: bool = True

    def to_dict(self) -> dict[str, Any]:
        return self.fields

    def __str__(self) -> str:
        return "\n".join(self.lines)

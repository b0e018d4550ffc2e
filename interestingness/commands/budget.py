"""How much CPU time or memory a run may take."""

import enum
from dataclasses import dataclass

from interestingness.serialization import serializable


class Resource(enum.StrEnum):
    TIME = "CPU time"
    MEMORY = "peak memory"

    def format_amount(self, amount: float) -> str:
        return f"{amount:.2f} s" if self is Resource.TIME else f"{amount / (1 << 20):,.0f} MiB"


@serializable("resource limit")
@dataclass(frozen=True)
class Budget:
    resource: Resource
    limit: float  # seconds or bytes

    def scale(self, factor: float) -> Budget:
        return Budget(self.resource, self.limit * factor)

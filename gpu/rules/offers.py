"""A product as a plain value: what a tenant is promised, and what a back end needs to know."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Boundary(StrEnum):
    HARD = "hard"
    COOPERATIVE = "cooperative"
    NONE = "none"


@dataclass(frozen=True)
class Isolation:
    memory: Boundary
    compute: Boundary


@dataclass(frozen=True)
class Offer:
    slug: str
    name: str
    backend: str
    gpu_model: str
    memory_mib: int
    compute_percent: int = 100
    default_cpu: str = "2"
    max_cpu: str = "8"
    default_memory: str = "8Gi"
    max_memory: str = "32Gi"
    #: The values of the back end's own settings.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Capacity:
    """Units of one product on the whole cluster."""

    total: int
    free: int

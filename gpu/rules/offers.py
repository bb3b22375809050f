"""A product as a plain value: what a tenant is promised, and what a back end needs to know."""

from collections.abc import Iterable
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
    #: The most seconds that a job may ask to run for.
    max_runtime: int = 7 * 24 * 3600
    #: The values of the back end's own settings.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Capacity:
    """Units of one product on the whole cluster."""

    total: int
    free: int
    #: The most on any one node: in all, and free. A pod's units must all be on its node.
    largest: int = 1
    largest_free: int = 1

    @classmethod
    def of_nodes(cls, nodes: Iterable[tuple[int, int]]) -> "Capacity":
        """From each node's total and free units."""
        totals, frees = zip((0, 0), *((total, max(free, 0)) for total, free in nodes), strict=True)
        return cls(sum(totals), sum(frees), max(totals), max(frees))


@dataclass(frozen=True)
class Scheduling:
    """What a project and its grants add to a run, as they stood when it was admitted."""

    local_queue: str = ""
    volcano_queue: str = ""
    priority_class: str = ""

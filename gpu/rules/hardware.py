"""A cluster's GPUs, as its nodes, ResourceSlices and claims describe them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from gpu.rules import usage
from gpu.rules.objects import Obj, condition, dig, each, name_of
from gpu.rules.ownership import of_kind


@dataclass(frozen=True)
class Device:
    driver: str
    attributes: dict[str, object]
    shareable: bool
    capacity: usage.Usage
    consumed: usage.Usage
    allocations: int

    def shares(self, size: usage.Usage, *, free: bool) -> int:
        """How many shares of `size` it has. Never negative, though schedulers have overbooked."""
        left = (
            self.capacity.get(name, Fraction()) - (self.consumed.get(name, 0) if free else 0)
            for name in size
        )
        return max(0, min(room // need for room, need in zip(left, size.values(), strict=True)))


@dataclass(frozen=True)
class Hardware:
    objects: Sequence[Obj]

    @cached_property
    def nodes(self) -> dict[str, Obj]:
        """The nodes that can take a new pod."""
        return {
            name_of(node): node
            for node in of_kind(self.objects, "Node")
            if condition(node, "Ready").get("status") == "True"
            and not dig(node, "spec", "unschedulable")
        }

    @cached_property
    def device_classes(self) -> set[str]:
        return set(map(name_of, of_kind(self.objects, "DeviceClass")))

    @cached_property
    def devices(self) -> list[Device]:
        charges: dict[tuple[str, str, str], list[usage.Usage]] = defaultdict(list)
        for claim in of_kind(self.objects, "ResourceClaim"):
            for result in each(claim, "status", "allocation", "devices", "results"):
                if not result.get("adminAccess"):
                    charge = usage.read(result.get("consumedCapacity") or {})
                    charges[result["driver"], result["pool"], result["device"]].append(charge)
        return [
            _device(spec["driver"], d, charges[spec["driver"], spec["pool"]["name"], d["name"]])
            for spec in self._current_slices()
            for d in each(spec, "devices")
        ]

    def _current_slices(self) -> Iterator[Obj]:
        """While a driver republishes a pool, both generations exist. Only the newer counts."""
        pools: dict[tuple[str, str], list[Obj]] = defaultdict(list)
        for resource_slice in of_kind(self.objects, "ResourceSlice"):
            spec = resource_slice["spec"]
            if "nodeName" not in spec or spec["nodeName"] in self.nodes:
                pools[spec["driver"], spec["pool"]["name"]].append(spec)
        for specs in pools.values():
            newest = max(spec["pool"]["generation"] for spec in specs)
            yield from (spec for spec in specs if spec["pool"]["generation"] == newest)


def _device(driver: str, device: Obj, charges: list[usage.Usage]) -> Device:
    attributes = device.get("attributes") or {}
    capacity = device.get("capacity") or {}
    return Device(
        driver=driver,
        attributes={name: next(iter(typed.values())) for name, typed in attributes.items()},
        shareable=bool(device.get("allowMultipleAllocations")),
        capacity=usage.read({name: entry["value"] for name, entry in capacity.items()}),
        consumed=usage.total(charges),
        allocations=len(charges),
    )

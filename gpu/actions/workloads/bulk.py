"""Stopping or releasing many workloads and arrays in one step."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID

from gpu.actions.workloads.arrays.lifecycle import release_array, stop_array
from gpu.actions.workloads.lifecycle import release_workload, stop_workload
from gpu.models import Actor, Array, Workload
from gpu.rules.refusals import Invalid, Refusal

MAX_IDS = 200


class BulkAction(StrEnum):
    STOP = "stop"
    RELEASE = "release"


class NoSuchWorkload(Refusal):
    code = "not_found"

    def __init__(self) -> None:
        super().__init__("There is no such workload or array, or it is not yours to see.")


@dataclass(frozen=True)
class BulkResult:
    id: UUID
    #: As the action left it. None if the actor can see nothing with this id.
    target: Workload | Array | None
    refusal: Refusal | None = None


def find_targets(actor: Actor, ids: Iterable[UUID]) -> dict[UUID, Workload | Array | None]:
    """Return what each id names, in their order and without repeats."""
    targets: dict[UUID, Workload | Array | None] = dict.fromkeys(ids)
    if not 1 <= len(targets) <= MAX_IDS:
        raise Invalid({"ids": f"Choose from 1 to {MAX_IDS} workloads or arrays."})
    workloads = Workload.objects.visible_to(actor).filter(pk__in=list(targets)).in_full()
    arrays = Array.objects.visible_to(actor).filter(pk__in=list(targets)).in_full()
    return targets | {each.pk: each for each in workloads} | {each.pk: each for each in arrays}


def act_on_many(*, actor: Actor, action: BulkAction, ids: Iterable[UUID]) -> list[BulkResult]:
    """Return a result for each id, in their order."""
    targets = find_targets(actor, ids)
    results = {pk: BulkResult(pk, None, NoSuchWorkload()) for pk in targets}
    found = (each for each in targets.values() if each)
    results |= {result.id: result for result in act_on_each(actor, action, found)}
    return list(results.values())


def act_on_each(
    actor: Actor, action: BulkAction, targets: Iterable[Workload | Array]
) -> list[BulkResult]:
    """Act on each in a transaction of its own, so that one refusal undoes nothing else."""
    results = []
    for target in sorted(targets, key=_turn):
        try:
            results.append(BulkResult(target.pk, _act(actor, action, target)))
        except Refusal as refusal:
            results.append(BulkResult(target.pk, target, refusal))
    return results


def _turn(target: Workload | Array) -> tuple[bool, bool, int, float, int]:
    """Order the targets from the back of the queue to its front, and then those that run.

    Otherwise ending one would start the next, or fail one that depends on it, just before its turn.
    """
    if isinstance(target, Array):
        return False, target.is_eligible, 0, -target.created_at.timestamp(), 0
    since, index = target.state_since.timestamp(), target.array_index or 0
    return target.is_holding, target.is_eligible, target.queue_priority, -since, -index


def _act(actor: Actor, action: BulkAction, target: Workload | Array) -> Workload | Array:
    is_stop = action is BulkAction.STOP
    if isinstance(target, Array):
        return (stop_array if is_stop else release_array)(actor=actor, array=target)
    return (stop_workload if is_stop else release_workload)(actor=actor, workload=target)

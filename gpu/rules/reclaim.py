"""Which idle workloads to warn, to stop and to let be."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpu.rules.contention import Contention, Holder, Waiter, place
from gpu.rules.idleness import IdlePolicy


@dataclass(frozen=True)
class Plan:
    warn: list[Holder]
    stop: list[Holder]
    #: Warned earlier, and now awake or no longer needed.
    spare: list[Holder]


def plan_reclaim(scene: Contention) -> Plan:
    """Worked out afresh each time, so a warning lasts only while its cause does."""
    now = scene.now
    idle = sorted(
        (h for h in scene.holders if h.idleness.is_reclaimable(now)), key=lambda h: _rank(h, now)
    )
    # One that ends by itself within a warning's time is as good as reclaimed.
    horizon = now + min((h.idleness.terms.warning for h in idle), default=now - now)
    leaving = [holder for holder in scene.holders if holder.ends_at and holder.ends_at <= horizon]
    idle = _without(idle, leaving)
    chosen = [holder for holder in idle if holder.idleness.terms.policy is IdlePolicy.ALWAYS]
    chosen += _needed(scene, _without(idle, chosen), leaving + chosen)

    warned = [holder for holder in scene.holders if holder.idleness.reclaim_at]
    return Plan(
        warn=_without(chosen, warned),
        stop=[holder for holder in chosen if holder.idleness.has_run_out],
        spare=_without(warned, chosen),
    )


def _rank(holder: Holder, now: datetime) -> tuple[bool, datetime]:
    """The longest idle first, except that a warning is not moved from one person to another."""
    return holder.idleness.reclaim_at is None, holder.idleness.since(now) or now


def _needed(scene: Contention, idle: list[Holder], leaving: list[Holder]) -> list[Holder]:
    """The fewest of `idle` that let each waiter start, as far as that can be done."""
    free, room = Counter(scene.free or {}), Counter(scene.room)
    _give_back(leaving, free, room)
    chosen: list[Holder] = []
    held_up: set[int] = set()
    for waiter in scene.waiters if idle else ():
        if waiter.queued and (
            waiter.project in held_up or waiter.units > scene.limits[waiter.project]
        ):
            continue
        # With no view of the hardware, all that is known of a queued one is what its project lacks.
        on_nodes = scene.free is not None or not waiter.queued
        victims = None if waiter.stuck else _victims(waiter, idle, free, room, on_nodes)
        if victims is None:
            held_up |= {waiter.project} if waiter.queued else set()
            continue
        _give_back(victims, free, room)
        free.subtract((on_nodes and place(waiter, free)) or {})
        room[waiter.project] -= waiter.units * waiter.queued
        chosen, idle = chosen + victims, _without(idle, victims)
    return chosen


def _victims(
    waiter: Waiter, idle: list[Holder], free: Counter[str], room: Counter[int], on_nodes: bool
) -> list[Holder] | None:
    def suffice(holders: Iterable[Holder]) -> bool:
        then_free, then_room = free.copy(), room.copy()
        _give_back(holders, then_free, then_room)
        entitled = not waiter.queued or then_room[waiter.project] >= waiter.units
        return entitled and (not on_nodes or place(waiter, then_free) is not None)

    if suffice([]):
        return []
    if not suffice(idle):
        return None
    victims = next(idle[:count] for count in range(1, len(idle) + 1) if suffice(idle[:count]))
    # Some are on other nodes, or in other projects, than the ones that turned out to matter.
    for holder in reversed(victims.copy()):
        if suffice(rest := _without(victims, [holder])):
            victims = rest
    return victims


def _give_back(holders: Iterable[Holder], free: Counter[str], room: Counter[int]) -> None:
    for holder in holders:
        free.update(holder.nodes)
        room[holder.project] += holder.units


def _without(holders: Sequence[Holder], others: Iterable[Holder]) -> list[Holder]:
    ids = {other.id for other in others}
    return [holder for holder in holders if holder.id not in ids]

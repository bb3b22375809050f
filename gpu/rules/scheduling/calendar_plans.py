"""Decide who may start beside a product's bookings and maintenance, and who is stopped for them.

A job that could not finish in time waits. Any other workload starts, and is told when it will be
stopped. A stop for a booking may later be put off, but is never brought forward.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpu.rules.scheduling.calendars import BookedPeriod, Calendar, MaintenancePeriod, Occupant
from gpu.rules.states import Reason
from gpu.rules.text.durations import describe_period, in_utc

#: The reasons for the stops that are planned here, in words that can follow a time and "because".
CAUSES = {
    Reason.RESERVED_FOR_BOOKING: "its GPUs are booked from then on",
    Reason.BOOKING_ENDED: "its booking ends",
    Reason.MAINTENANCE: "maintenance begins",
}
CALENDAR_STOPS = tuple(CAUSES)
#: A stop that is this close is being carried out, and is not moved.
_IMMINENT = timedelta(seconds=10)
#: A launch is told of maintenance of its product. It learns of a node's only once it is placed, so
#: it is kept off a node whose maintenance is closer than this.
_NODE_NOTICE = timedelta(minutes=15)
_SHORTER = "With a shorter time limit, it could start sooner."


@dataclass(frozen=True)
class Delay:
    reason: Reason
    message: str
    #: When the calendar has room for it. None if that is not known.
    until: datetime | None = None


@dataclass(frozen=True)
class CalendarFit:
    """Why a workload has to wait or, if it need not, the terms on which it starts."""

    delay: Delay | None = None
    stops: Mapping[Reason, datetime] = field(default_factory=dict)
    avoid_nodes: Sequence[str] = ()


def fit_in(calendar: Calendar, newcomer: Occupant) -> CalendarFit:
    if newcomer.booking:
        booking = calendar.booking(newcomer.booking)
        if booking is None or booking.ends_at <= calendar.now:
            message = f"It waits for booking {newcomer.booking}, which has yet to be confirmed."
            return CalendarFit(Delay(Reason.WAITING_FOR_BOOKING, message))
        if delay := _wait_for_own(calendar, newcomer, booking):
            return CalendarFit(delay)
        end = max(booking.ends_at - newcomer.lead, calendar.now)
        newcomer = replace(newcomer, stops={Reason.BOOKING_ENDED: end})
    needed_until, crossed = _needed_until(calendar, newcomer), _windows_crossed(calendar, newcomer)
    avoid = {node for window in crossed for node in window.nodes if calendar.can_avoid_nodes}
    blocking = [window for window in crossed if calendar.is_closed_by(window)]
    if avoid & calendar.totals.keys() and not _fits_elsewhere(calendar, newcomer, avoid):
        blocking = [window for window in crossed if window.covers(calendar.totals)]
    if blocking:
        return CalendarFit(_wait_for_maintenance(calendar, newcomer, blocking[0], needed_until))
    newcomer = _with_maintenance_stop(calendar, newcomer)
    if _yields_to_bookings(newcomer):
        clash = _first_clash(calendar, newcomer, calendar.now)
        if clash and (clash < needed_until or clash == calendar.now):
            return CalendarFit(_wait_for_others(calendar, newcomer, clash, needed_until))
        newcomer = _with_booking_stop(calendar, newcomer, clash)
    return CalendarFit(None, newcomer.stops, sorted(avoid))


def replan(calendar: Calendar, *, only: Hashable = None) -> Calendar:
    """Return the calendar with the stops of every workload, or of `only` one, brought up to date.

    Room that has come free goes to the workloads that were admitted first.
    """

    def is_planned(occupant: Occupant) -> bool:
        return not occupant.is_leaving and only in (None, occupant.id)

    occupants = [
        _with_maintenance_stop(calendar, each) if is_planned(each) else each
        for each in calendar.occupants
    ]
    calendar = replace(calendar, occupants=occupants.copy())
    for index, before in enumerate(occupants):
        if not (is_planned(before) and _yields_to_bookings(before)):
            continue
        told = before.stops.get(Reason.RESERVED_FOR_BOOKING)
        clash = told and _first_clash(calendar, before, told + before.lead)
        if clash and clash <= calendar.now:
            continue
        occupants[index] = after = _with_booking_stop(calendar, before, clash)
        if after.gone_at() != before.gone_at():
            calendar = replace(calendar, occupants=occupants.copy())
    return replace(calendar, occupants=occupants)


def is_cut_short(occupant: Occupant, reason: Reason) -> bool:
    """Return True if this stop comes before the workload would end anyway."""
    gone_at, otherwise = occupant.stops[reason] + occupant.lead, occupant.gone_at(without=reason)
    # Of two stops at the same time, the one for maintenance counts.
    return (
        not otherwise
        or gone_at < otherwise
        or (gone_at == otherwise and reason == Reason.MAINTENANCE)
    )


def describe_stops(stops: Mapping[Reason, datetime], newcomer: Occupant) -> list[str]:
    """Return a sentence on the stop that would cut a launch short, if there is one."""
    return [
        f"It would be stopped at {in_utc(at)}, because {CAUSES[reason]}."
        for reason, at in stops.items()
        if is_cut_short(replace(newcomer, stops=stops), reason)
    ]


def bookings_broken_by(calendar: Calendar, window: MaintenancePeriod) -> list[BookedPeriod]:
    """Return the bookings that would lack GPUs because of this new maintenance."""
    windows = sorted([*calendar.windows, window], key=lambda each: each.starts_at)
    then = replan(replace(calendar, windows=windows))
    return [
        booking
        for booking in calendar.bookings
        if booking.starts_at < window.ends_at and window.starts_at < booking.ends_at
        if then.missing_from(booking) > calendar.missing_from(booking)
    ]


def outlasts_booking(calendar: Calendar, newcomer: Occupant) -> bool:
    """Return True for a job that might not finish before its booking ends."""
    booking, gone_at = calendar.booking(newcomer.booking), newcomer.gone_at()
    return newcomer.is_job and not (booking and gone_at and gone_at <= booking.ends_at)


def could_land_in_maintenance(calendar: Calendar, occupant: Occupant) -> bool:
    """Return True if it has no node yet, and may be given one that it would not be admitted to."""
    nodes = {node for window in _windows_crossed(calendar, occupant) for node in window.nodes}
    return not occupant.nodes and bool((nodes & calendar.totals.keys()) - occupant.avoids)


def _needed_until(calendar: Calendar, occupant: Occupant) -> datetime:
    """A job needs its GPUs until it ends. Anything else only needs them to be there now."""
    return (_must_finish(occupant) and occupant.gone_at()) or calendar.now + occupant.lead


def _windows_crossed(calendar: Calendar, occupant: Occupant) -> list[MaintenancePeriod]:
    until = on_a_node = _needed_until(calendar, occupant)
    if not (occupant.is_job or occupant.preemptible):
        on_a_node = min(filter(None, [until + _NODE_NOTICE, occupant.gone_at()]))
    return [
        window
        for window in calendar.windows
        if window.starts_at < (on_a_node if window.nodes else until)
        or window.starts_at <= calendar.now
    ]


def _must_finish(occupant: Occupant) -> bool:
    return occupant.is_job and not occupant.preemptible


def _yields_to_bookings(occupant: Occupant) -> bool:
    """Preemptible work is left to lending, which takes its GPUs back."""
    return not (occupant.preemptible or occupant.booking)


def _first_clash(calendar: Calendar, occupant: Occupant, since: datetime) -> datetime | None:
    slots = (slot for slot in calendar.slots_from(since) if slot.clashes_with(occupant.units))
    return next((max(slot.starts_at, since) for slot in slots), None)


def _with_booking_stop(calendar: Calendar, occupant: Occupant, clash: datetime | None) -> Occupant:
    """Stop it at `clash`, or at the first booking that relies on its having ended.

    The second is a backstop, for a workload that starts late and so runs for longer than expected.
    """
    backstop = None
    if gone_at := occupant.gone_at(without=Reason.RESERVED_FOR_BOOKING):
        starts = calendar.deadlines
        backstop = next(iter(starts[bisect_left(starts, gone_at) :]), None)
    deadline = min(filter(None, [clash, backstop]), default=None)
    return _with_stop(occupant, Reason.RESERVED_FOR_BOOKING, deadline)


def _with_maintenance_stop(calendar: Calendar, occupant: Occupant) -> Occupant:
    own_end = occupant.ends_at and occupant.ends_at + occupant.lead
    starts = (
        window.starts_at
        for window in calendar.windows
        if window.covers(occupant.nodes)
        and (own_end is None or max(window.starts_at, calendar.now) < own_end)
    )
    start, told = next(starts, None), occupant.stops.get(Reason.MAINTENANCE)
    if start and told and start - occupant.lead <= calendar.now and told < calendar.now + _IMMINENT:
        return occupant
    return _with_stop(occupant, Reason.MAINTENANCE, start)


def _with_stop(occupant: Occupant, reason: Reason, gone_at: datetime | None) -> Occupant:
    others = {key: at for key, at in occupant.stops.items() if key != reason}
    return replace(occupant, stops=others | ({reason: gone_at - occupant.lead} if gone_at else {}))


def _fits_elsewhere(calendar: Calendar, newcomer: Occupant, avoid: set[str]) -> bool:
    """Return True if other nodes have room now.

    A pod's node affinity cannot change, so a pod that had to wait would shun those nodes for good.
    """
    free = Counter({node: units for node, units in calendar.totals.items() if node not in avoid})
    unplaced = 0
    for each in calendar.occupants if _yields_to_bookings(newcomer) else ():
        free -= Counter(each.nodes)
        unplaced += 0 if each.nodes else each.units
    workers = sum(units // newcomer.gpus for units in free.values())
    return workers >= newcomer.workers and free.total() - unplaced >= newcomer.units


def _wait_for_own(calendar: Calendar, newcomer: Occupant, booking: BookedPeriod) -> Delay | None:
    free, start = calendar.free_by_node(booking), in_utc(booking.starts_at)
    workers = sum(units // newcomer.gpus for units in free.values())
    if workers < newcomer.workers and free.total() >= newcomer.units:
        message = (
            f"It needs {newcomer.gpus} GPUs on one machine, and other work leaves its booking's "
            f"spread over several, with at most {max(free.values())} on one. It starts by itself "
            f"once there is room, from {start} on. With fewer GPUs a worker, it could start sooner."
        )
        return Delay(Reason.WAITING_FOR_BOOKING, message)
    if calendar.now < booking.starts_at:
        message = f"It starts by itself when its booking does, at {start}."
        return Delay(Reason.WAITING_FOR_BOOKING, message, booking.starts_at)
    return None


def _wait_for_maintenance(
    calendar: Calendar, newcomer: Occupant, window: MaintenancePeriod, needed_until: datetime
) -> Delay:
    period = describe_period(window.starts_at, window.ends_at)
    said = window.message if window.message.endswith((".", "!", "?")) else f"{window.message}."
    message = f"There is maintenance {period}: {said} It starts by itself afterwards."
    if window.starts_at > calendar.now and _must_finish(newcomer):
        message += f" This job might not finish before it. {_SHORTER}"
    until = _first_fit(calendar, newcomer, window.ends_at, needed_until - calendar.now)
    return Delay(Reason.WAITING_FOR_MAINTENANCE, message, until)


def _wait_for_others(
    calendar: Calendar, newcomer: Occupant, clash: datetime, needed_until: datetime
) -> Delay:
    message = "The GPUs that it needs are booked. It starts by itself once there is room."
    if clash > calendar.now:
        message = (
            f"The GPUs that it needs are booked from {in_utc(clash)}, and it might not finish by "
            "then. It starts by itself once there is room."
        )
        message += f" {_SHORTER}" * newcomer.is_job
    until = _first_fit(calendar, newcomer, clash, needed_until - calendar.now)
    return Delay(Reason.RESERVED_FOR_BOOKING, message, until)


def _first_fit(
    calendar: Calendar, newcomer: Occupant, after: datetime, length: timedelta
) -> datetime | None:
    yields = _yields_to_bookings(newcomer)
    return calendar.first_gap(
        after, length, lambda slot: slot.is_closed or (yields and slot.clashes_with(newcomer.units))
    )

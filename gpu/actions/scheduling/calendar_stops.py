"""The stops that bookings and maintenance cause. Their times come from the calendar's rules."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpu.actions.scheduling.calendars import lock_calendars, save_stops
from gpu.actions.scheduling.stops import StopPolicy
from gpu.models import Workload
from gpu.rules.refusals import BadValue
from gpu.rules.scheduling.calendar_plans import CAUSES, replan
from gpu.rules.serving.sleep import put_to_sleep
from gpu.rules.states import Reason, State, Status
from gpu.rules.text.durations import in_utc
from gpu.selectors.scheduling.calendars import calendar_of


class _CalendarStop(StopPolicy):
    def shortest_notice(self, workload: Workload) -> timedelta:
        """A stop that is due as soon as it is planned still has its warning sent first."""
        return timedelta(seconds=1)


def _sleeps(workload: Workload) -> bool:
    """Return True for a service that a call starts. These stops only put it to sleep."""
    return bool(workload.definition.sleep_after)


class ReservedForBooking(_CalendarStop):
    reason = Reason.RESERVED_FOR_BOOKING

    def cause(self, workload: Workload) -> str:
        return "The GPUs that it uses are booked"

    def remedy(self, workload: Workload) -> str:
        otherwise = "it goes to sleep" if _sleeps(workload) else "start it again afterwards"
        return f"It goes on if enough others are free by then. Otherwise, {otherwise}."

    def ending(self, workload: Workload) -> Status:
        if not workload.present_run.node:
            return back_to_queue(self.reason)
        if _sleeps(workload):
            return put_to_sleep("its GPUs are booked")
        message = "It was stopped because its GPUs are booked. Start it again, to wait for room."
        return Status(State.STOPPED, self.reason, message)


class BookingEnd(_CalendarStop):
    reason = Reason.BOOKING_ENDED

    def cause(self, workload: Workload) -> str:
        return "Its booking is ending"

    def remedy(self, workload: Workload) -> str:
        if _sleeps(workload):
            return "It goes to sleep, and the next call starts it within the project's quota."
        return "Save your work. You can then start it again within the project's quota."

    def ending(self, workload: Workload) -> Status:
        return ASLEEP_AFTER_BOOKING if _sleeps(workload) else BOOKING_IS_OVER


class Maintenance(_CalendarStop):
    reason = Reason.MAINTENANCE

    def cause(self, workload: Workload) -> str:
        return "Maintenance is planned where it runs"

    def remedy(self, workload: Workload) -> str:
        if workload.definition.preemptible:
            return "It starts again by itself afterwards."
        if _sleeps(workload):
            return "It goes to sleep, and a call starts it again as soon as it can run."
        return "Save your work. You are told when you can start it again."

    def ending(self, workload: Workload) -> Status:
        if workload.definition.preemptible:
            message = "It was preempted for maintenance, and starts again when GPUs are idle."
            return Status(State.QUEUED, Reason.PREEMPTED, message)
        if not workload.present_run.node:
            return back_to_queue(self.reason)
        if _sleeps(workload):
            return put_to_sleep("of maintenance")
        message = "It was stopped for maintenance. If you start it now, it waits until it can run."
        return Status(State.STOPPED, self.reason, message)


BOOKING_END = BookingEnd()
CALENDAR_POLICIES = (ReservedForBooking(), BOOKING_END, Maintenance())
BOOKING_IS_OVER = Status(
    State.STOPPED,
    Reason.BOOKING_ENDED,
    "Its booking has ended, or was cancelled. Start it again to use the project's quota.",
)
ASLEEP_AFTER_BOOKING = put_to_sleep("its booking has ended, or was cancelled")


def back_to_queue(cause: Reason) -> Status:
    """The ending of a run that never got a GPU, and so loses nothing by waiting."""
    if cause == Reason.MAINTENANCE:
        message = "It got no GPU in time, so it waits until the maintenance is over."
        return Status(State.QUEUED, Reason.WAITING_FOR_MAINTENANCE, message)
    return Status(State.QUEUED, cause, "It got no GPU in time, so it waits for a booking to end.")


def make_room_to_extend(workload: Workload, until: datetime) -> None:
    """Put off the workload's stop for a booking, or raise `BadValue` if it cannot run that long."""
    if not workload.project.cluster.status.has_calendar:
        return
    lock_calendars(workload.project)
    calendar = calendar_of(workload.product)
    extended = [
        replace(each, ends_at=until) if each.id == workload.pk else each
        for each in calendar.occupants
    ]
    # Other workloads' stops stay as they are, since their projects are not locked.
    planned = replan(replace(calendar, occupants=extended), only=workload.pk)
    (own,) = (each for each in planned.occupants if each.id == workload.pk)
    at, reason = min(((at, why) for why, at in own.stops.items()), default=(until, None))
    if reason and at < until:
        raise BadValue(f"It can run until {in_utc(at)} at the latest, because {CAUSES[reason]}.")
    save_stops([(own, Reason.RESERVED_FOR_BOOKING)])
    workload.forget_stops()

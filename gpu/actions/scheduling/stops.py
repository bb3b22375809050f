"""Schedule, announce, recheck and perform every stop that the portal itself decides on.

To add a reason for stopping workloads, subclass `StopPolicy`, list an instance of it in
`gpu.controllers.periodic.stops.POLICIES`, and call `schedule_stop` and `cancel_stop` from the code
that detects the need. Every function here needs the project's lock. The stops for bookings and
maintenance are scheduled many at a time, by `gpu.actions.scheduling.calendars`.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import ClassVar

from django.db.models import QuerySet
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.notifications.notices import notify
from gpu.actions.workloads.lifecycle import end_workload
from gpu.models import ScheduledStop, Workload
from gpu.rules.notifications.notices import Topic
from gpu.rules.scheduling.stops import first_warning, next_warning
from gpu.rules.states import Reason, Status
from gpu.rules.text.durations import in_utc, roughly


class Recheck(Enum):
    PROCEED = auto()
    #: It is not known whether the cause still holds. Nothing is done until it is.
    WAIT = auto()
    CANCEL = auto()


class StopPolicy(ABC):
    """What differs from one reason for a stop to another."""

    reason: ClassVar[Reason]
    #: False for a stop that the owner has asked for, and needs no warning of.
    warns: ClassVar[bool] = True
    #: If True, the owner is warned once, as the stop is scheduled. Otherwise they are reminded as
    #: it comes near.
    warns_at_once: ClassVar[bool] = False
    #: True if the last check is too slow for the periodic resync, such as a call to the cluster.
    #: The code that scheduled the stop makes that check, and then calls `process_stop` with
    #: `confirmed=True`.
    needs_confirmation: ClassVar[bool] = False

    @abstractmethod
    def cause(self, workload: Workload) -> str:
        """Return the start of the warning, which continues with ", so it will be stopped at"."""

    @abstractmethod
    def remedy(self, workload: Workload) -> str:
        """Return a sentence on what the owner can do to keep the workload running."""

    @abstractmethod
    def ending(self, workload: Workload) -> Status:
        """Return the workload's final status. What the stop loses is added to its message."""

    def headline(self, left: str) -> str:
        """Return the warning's title, after the workload's name."""
        return f"will be stopped in {left}"

    def recheck(self, workload: Workload) -> Recheck:
        """Check that the cause still holds. Called before each reminder, and before the stop."""
        return Recheck.PROCEED

    def first_warning(self, workload: Workload, at: datetime, now: datetime) -> datetime:
        return first_warning(at, now)

    def shortest_notice(self, workload: Workload) -> timedelta:
        """Return the least time from the first warning to the stop. A late warning delays it."""
        return timedelta()


def schedule_stop(
    workload: Workload, policy: StopPolicy, at: datetime, *, backstop_at: datetime | None = None
) -> None:
    """Schedule the stop, or move it. The warnings start afresh for the new time."""
    due_at = policy.first_warning(workload, at, timezone.now()) if policy.warns else at
    stop, _ = ScheduledStop.objects.update_or_create(
        run_id=workload.run_id,
        reason=policy.reason,
        defaults={"at": at, "announced_at": None, "due_at": due_at, "backstop_at": backstop_at},
    )
    if policy.warns_at_once:
        _announce(workload, policy, stop)
    _changed(workload)


def postpone_stop(workload: Workload, policy: StopPolicy, at: datetime) -> None:
    """Move a stop that has no warnings. This needs no lock, as `recheck` has the last word."""
    assert not policy.warns
    _row(workload, policy.reason).filter(at__lt=at).update(at=at, due_at=at)


def cancel_stop(workload: Workload, reason: Reason) -> None:
    if _row(workload, reason).delete()[0]:
        _changed(workload)


def process_stop(workload: Workload, policy: StopPolicy, *, confirmed: bool = False) -> None:
    """Send the warning that is due, or stop the workload if it is time. Safe to call at any time.

    `workload` must have been read under the lock.
    """
    now, row = timezone.now(), _row(workload, policy.reason)
    stop = row.first() if workload.is_active else None
    if stop is None or (stop.at > now and not (stop.due_at and stop.due_at <= now)):
        return
    match policy.recheck(workload):
        case Recheck.CANCEL:
            cancel_stop(workload, policy.reason)
            return
        case Recheck.WAIT:
            # The resync takes the longest overdue stops first. Move this one to the back, so that
            # it delays no other.
            row.update(due_at=now)
            return
    if stop.announced_at is None:
        stop.at = max(stop.at, now + policy.shortest_notice(workload))
    if stop.at > now and policy.warns:
        _announce(workload, policy, stop)
        _changed(workload)
    elif policy.needs_confirmation and not confirmed:
        row.update(due_at=None)
    else:
        ending = policy.ending(workload)
        message = f"{ending.message} {workload.losses}"
        end_workload(workload, replace(ending, message=message))


def _announce(workload: Workload, policy: StopPolicy, stop: ScheduledStop) -> None:
    now = timezone.now()
    reminder = None if policy.warns_at_once else next_warning(stop.at, now)
    _row(workload, policy.reason).update(
        at=stop.at, announced_at=stop.announced_at or now, due_at=reminder or stop.at
    )
    left = roughly(stop.at - now)
    key, others = f"{workload.run_id}/{stop.reason}/{stop.at.isoformat()}/{left}", ""
    if workload.array_id:
        # What befalls one member of an array tends to befall thousands.
        key = f"{workload.array_id}/{stop.reason}/{now.date()}"
        others = (
            " Other members of its array may be stopped for this today, with no warning but this."
        )
    notify(
        Topic.STOPPING,
        key=key,
        to=[workload.owner],
        title=f"{workload.name} {policy.headline(left)}",
        body=f"{policy.cause(workload)}, so it will be stopped at {in_utc(stop.at)}. "
        f"{policy.remedy(workload)} {workload.losses}{others}",
        path=workload.get_absolute_url(),
        project=workload.project,
        data={
            "workload": workload.pk,
            "name": workload.name,
            "reason": stop.reason,
            "stops_at": stop.at,
        },
    )


def _row(workload: Workload, reason: Reason) -> QuerySet[ScheduledStop]:
    return ScheduledStop.objects.filter(run=workload.run_id, reason=reason)


def _changed(workload: Workload) -> None:
    workload.forget_stops()
    enqueue.workload_changed(workload.project_id, workload.pk)

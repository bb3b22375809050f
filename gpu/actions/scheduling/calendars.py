"""The locks around a cluster's calendars, and the rows of the stops that they plan.

Admission counts other projects' workloads only while the cluster has a booking or maintenance, and
then holds `lock_calendars`. Whatever adds either holds `lock_cluster`, so it sees every admission,
and every later admission sees it.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django.db import connection, transaction
from django.utils import timezone

from gpu.actions import enqueue
from gpu.actions.records import lock_projects
from gpu.models import Cluster, ClusterStatus, Product, Project, ScheduledStop, Workload
from gpu.models.catalog.products import products_on
from gpu.rules.scheduling.calendar_plans import CALENDAR_STOPS, is_cut_short, replan
from gpu.rules.scheduling.calendars import Calendar, Occupant
from gpu.rules.scheduling.stops import first_warning
from gpu.rules.states import Reason
from gpu.selectors.scheduling.calendars import calendars_of, newcomer_of

#: The first of the two keys of the advisory lock. The second is the cluster's id.
_LOCK_CLASS = 1


def lock_calendars(project: Project) -> None:
    """Keep other projects from being admitted until the commit. Lock the project first."""
    with connection.cursor() as cursor:
        keys = [_LOCK_CLASS, project.cluster_id]
        cursor.execute("SELECT pg_advisory_xact_lock(%s::int, %s::int)", keys)


def lock_cluster(cluster_id: int) -> Cluster:
    """Lock all of the cluster's projects, and return the cluster, read again."""
    projects = Project.objects.filter(cluster=cluster_id).order_by("pk")
    list(projects.select_for_update(no_key=True).values_list("pk"))
    return Cluster.objects.select_related("status").get(pk=cluster_id)


def calendar_changed(cluster_id: int) -> None:
    """Have the calendars reviewed. Projects that are read from now on see that there are some."""
    ClusterStatus.objects.filter(pk=cluster_id).update(calendar_due_at=timezone.now())
    enqueue.review_calendars(cluster_id)
    enqueue.cluster_changed(cluster_id)


def replan_stops(cluster: Cluster) -> None:
    """Schedule, move and cancel the stops for bookings and maintenance. Needs `lock_cluster`."""
    for calendar in calendars_of(products_on(cluster), in_full=True).values():
        save_stops(outdated_stops(calendar))


@transaction.atomic
def refresh_stops(products: Collection[Product], workloads: Collection[Hashable]) -> None:
    """Bring the stops of these workloads up to date, and lock no project but theirs.

    No booking or window is added, so it is enough that nothing is admitted meanwhile.
    """
    owning = Workload.objects.filter(pk__in=workloads).values_list("project", flat=True)
    if not (projects := lock_projects(set(owning))):
        return
    lock_calendars(projects[0])
    for calendar in calendars_of(products, in_full=True).values():
        save_stops(pair for pair in outdated_stops(calendar) if pair[0].id in workloads)


def outdated_stops(calendar: Calendar) -> list[tuple[Occupant, Reason]]:
    """Return each stop that has to be written, with its workload as it is now planned."""
    return [
        (after, reason)
        for before, after in zip(calendar.occupants, replan(calendar).occupants, strict=True)
        for reason in CALENDAR_STOPS
        if before.stops.get(reason) != after.stops.get(reason) or _is_unwarned(after, reason)
    ]


def save_first_stops(workload: Workload, stops: Mapping[Reason, datetime]) -> None:
    """Schedule the stops with which a workload has just been admitted."""
    if stops:
        occupant = replace(newcomer_of(workload, timezone.now()), stops=stops)
        save_stops((occupant, reason) for reason in stops)
        workload.forget_stops()


def save_stops(stops: Iterable[tuple[Occupant, Reason]]) -> None:
    """Write these stops, or delete those that the workload no longer has. Lock their projects."""
    if not (stops := list(stops)):
        return
    active = Workload.objects.active().filter(pk__in={occupant.id for occupant, _ in stops})
    found: dict[object, tuple[UUID, int]] = {
        pk: (run, project) for pk, run, project in active.values_list("pk", "run", "project")
    }
    rows, gone = [], []
    for occupant, reason in (pair for pair in stops if pair[0].id in found):
        run = found[occupant.id][0]
        if at := occupant.stops.get(reason):
            due_at = _first_warning(occupant, reason)
            rows.append(ScheduledStop(run_id=run, reason=reason, at=at, due_at=due_at))
        else:
            gone.append((run, reason))
    for reason in {reason for _, reason in gone}:
        runs = [run for run, each in gone if each == reason]
        ScheduledStop.objects.filter(run__in=runs, reason=reason).delete()
    ScheduledStop.objects.bulk_create(
        rows,
        update_conflicts=True,
        unique_fields=["run", "reason"],
        update_fields=["at", "due_at", "announced_at"],
    )
    for project in {project for _, project in found.values()}:
        enqueue.project_changed(project)


def _is_unwarned(occupant: Occupant, reason: Reason) -> bool:
    """Return True for a backstop that has come to matter, because the workload started late."""
    is_silent = reason in occupant.stops and reason in occupant.silent_stops
    return is_silent and reason != Reason.BOOKING_ENDED and is_cut_short(occupant, reason)


def _first_warning(occupant: Occupant, reason: Reason) -> datetime:
    at, now = occupant.stops[reason], timezone.now()
    if reason == Reason.BOOKING_ENDED:
        return min(first_warning(at, now), at)
    return now if is_cut_short(occupant, reason) else at

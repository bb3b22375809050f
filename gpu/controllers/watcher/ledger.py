"""Updating the usage ledger from what the watcher and the workers observe of each run's pods.

If a pod's end is missed, its interval ends at the last time at which the pod is known to have
existed. A cached pod is no proof of the present, since the watch may be dead or behind.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import F, Subquery
from django.db.models.functions import Greatest
from django.utils import timezone

from gpu.models import Budget, ClusterStatus, Hold, Project, Run, Workload
from gpu.models.usage.ledger import HoldQuerySet
from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.kube.objects import Obj, is_terminal, uid_of
from gpu.rules.kube.ownership import of_kind
from gpu.rules.usage.ledger import HeldSpan, spans_in

#: Kubernetes timestamps are whole seconds, so an end that is known this closely counts as exact.
_CLOSE_ENOUGH = timedelta(seconds=2)
_ROUNDING = timedelta(seconds=1)
_REVISED = ["started_at", "ended_at", "is_estimated", "seen_at", "is_watched"]


@dataclass(frozen=True)
class _Observation:
    workload: Workload
    run: Run
    spans: Sequence[HeldSpan]
    #: True if observed by the watcher, which goes on to `confirm` that the remaining pods exist.
    is_watched: bool
    #: When a worker began its read. The read says nothing about pods that were placed later.
    read_at: datetime | None = None


class LedgerWriter:
    """Writes the watcher's observations. They are cached, so an unchanged run costs no query."""

    def __init__(self) -> None:
        self._written: dict[int, dict[UUID, Sequence[HeldSpan]]] = {}
        self._unwritten: list[_Observation] = []
        #: The run of each pod whose interval was written as open, by the pod's UID.
        self._watched: dict[str, UUID] = {}
        self._cluster_id: int | None = None
        #: The cache is known to have every change that was made before this time.
        self._as_of = datetime.fromtimestamp(0, UTC)

    def note(
        self,
        project: Project,
        workloads: Sequence[Workload],
        objects: Mapping[str, list[Obj]],
        departed: Mapping[str, list[Obj]],
        unchanged: Container[str] = (),
    ) -> None:
        """Note the workloads' pods, for the next `write`.

        `objects` and `departed` (the recently deleted pods) are keyed by run id. `unchanged` has
        the ids of the project's other runs.
        """
        before = self._written.get(project.pk, {})
        written = {run: spans for run, spans in before.items() if str(run) in unchanged}
        self._written[project.pk] = written
        for workload in workloads:
            run = workload.present_run
            own = objects.get(str(run.pk), [])
            # A pod counts as having outlived a deadline only if the cache was current by then.
            snapshot = RunSnapshot(
                self._as_of,
                own,
                definition=run.definition,
                history=run.history,
                placement_timeout=run.placement_timeout,
            )
            gone = of_kind(departed.get(str(run.pk), []), "Pod")
            spans = spans_in(snapshot, gone, run.sealed_at, run.held_from)
            if spans == before.get(run.pk, None if run.held_from else []):
                written[run.pk] = spans
            else:
                self._unwritten.append(_Observation(workload, run, spans, is_watched=True))

    def write(self) -> set[UUID]:
        """Write what was noted. Return the runs that were skipped, and need another pass."""
        changed, self._unwritten = self._unwritten, []
        if not changed:
            return set()
        with transaction.atomic():
            # Skip runs that a worker has locked, so that other projects are not held up.
            runs = Run.objects.select_for_update(no_key=True, skip_locked=True).order_by()
            runs = runs.filter(pk__in=[each.run.pk for each in changed], ended_at=None)
            acquired = set(runs.values_list("pk", flat=True))
            _write_holds(written := [each for each in changed if each.run.pk in acquired])
        for each in written:
            self._written[each.workload.project_id][each.run.pk] = each.spans
            self._watched |= {span.pod: each.run.pk for span in each.spans if span.end is None}
        return {each.run.pk for each in changed} - acquired

    def confirm(self, as_of: datetime | None, pods: Iterable[Obj]) -> set[str]:
        """Record that the pods of all watched intervals still existed at `as_of`.

        `pods` are the cached ones, with every change made before `as_of`. An interval whose pod is
        not among them stops being watched first. Return the namespaces of such intervals, which
        have to be observed again.
        """
        if self._cluster_id is None or as_of is None or as_of <= self._as_of:
            return set()
        present = {uid_of(pod) for pod in pods if not is_terminal(pod)}
        missing = {pod: self._watched.pop(pod) for pod in self._watched.keys() - present}
        holds = Hold.objects.filter(run__in=missing.values(), pod_uid__in=missing)
        unclosed = holds.filter(ended_at=None, is_watched=True)
        if namespaces := dict(unclosed.values_list("project", "project__namespace")):
            _mark_unwatched(holds, self._cluster_id)
        for project_id in namespaces:
            self._written.pop(project_id, None)
        ClusterStatus.objects.filter(pk=self._cluster_id).update(pods_seen_at=as_of)
        self._as_of = as_of
        return set(namespaces.values())

    def resume(self, cluster_id: int) -> None:
        """Call this once the cache has synced after a gap, then observe every project again."""
        _mark_unwatched(Hold.objects.filter(project__cluster=cluster_id), cluster_id)
        self._cluster_id = cluster_id
        self._written.clear()
        self._watched.clear()


def _mark_unwatched(holds: HoldQuerySet, cluster_id: int) -> None:
    pods_seen_at = ClusterStatus.objects.filter(pk=cluster_id).values("pods_seen_at")
    seen_at = Greatest("seen_at", Subquery(pods_seen_at))
    holds.filter(ended_at=None, is_watched=True).update(is_watched=False, seen_at=seen_at)


@transaction.atomic
def note_live_read(workload: Workload, run: Run, snapshot: RunSnapshot) -> None:
    """Record a worker's read of a run that it is tearing down.

    `snapshot.now` must be the time at which the read began.
    """
    if Run.objects.select_for_update(no_key=True).filter(pk=run.pk, ended_at=None).exists():
        spans = spans_in(snapshot, sealed_at=run.sealed_at, held_from=run.held_from)
        _write_holds([_Observation(workload, run, spans, False, read_at=snapshot.now)])


def close_run(workload: Workload, run: Run) -> tuple[datetime | None, datetime | None]:
    """Close the run's ledger entries, and return when it first and last held resources.

    The caller must hold the lock on the run's row, and the run's pods must be gone.
    """
    holds = _write_holds([_Observation(workload, run, [], is_watched=False)])
    start = min(filter(None, [run.held_from, *(hold.started_at for hold in holds)]), default=None)
    return start, max((hold.ended_at for hold in holds if hold.ended_at), default=start)


def _write_holds(observations: Sequence[_Observation]) -> list[Hold]:
    """Write what differs from the ledger, and return all the intervals of these runs."""
    now = timezone.now()
    by_run: dict[UUID, dict[str, Hold]] = defaultdict(dict)
    last_seen: dict[str, datetime] = {}
    # In one query, so that the cluster's time is from when the interval was still watched.
    rows = Hold.objects.annotate(pods_seen_at=F("project__cluster__status__pods_seen_at"))
    for row in rows.filter(run__in=[each.run.pk for each in observations]):
        by_run[row.run_id][row.pod_uid] = row
        confirmed_at = row.pods_seen_at if row.is_watched else None  # type: ignore[attr-defined]
        last_seen[row.pod_uid] = max(filter(None, [row.started_at, row.seen_at, confirmed_at]))
    stored = {hold.pk: _revisable(hold) for run in by_run.values() for hold in run.values()}
    periods = {hold.pk: _period(hold) for run in by_run.values() for hold in run.values()}

    for observation in observations:
        holds, spans = by_run[observation.run.pk], {span.pod: span for span in observation.spans}
        for pod in spans.keys() - holds.keys():
            holds[pod] = Hold.of_pod(observation.workload, observation.run, pod, spans[pod].start)
        for pod, hold in holds.items():
            if pod in spans:
                _apply_span(hold, spans[pod], observation.read_at)
            elif hold.ended_at is None and not _is_newer(hold, observation.read_at):
                hold.ended_at = last_seen[pod]
                # The watcher's cache may just be behind, so its end is an estimate, which can be
                # revised.
                hold.is_estimated = observation.is_watched or now - hold.seen_at > _CLOSE_ENOUGH

    every = [hold for run in by_run.values() for hold in run.values()]
    if changed := [hold for hold in every if _revisable(hold) != stored.get(hold.pk)]:
        # A restarted watcher marks every open interval as watched again, which changes no hours.
        recounted = [hold for hold in changed if _period(hold) != periods.get(hold.pk)]
        Hold.objects.bulk_create(
            changed, update_conflicts=True, unique_fields=["id"], update_fields=_REVISED
        )
        _review_limits({each.workload.project for each in observations}, recounted)
    return every


def _review_limits(projects: set[Project], changed: Sequence[Hold]) -> None:
    """Have the resync review the budgets and the members' hours that these intervals use."""
    now = timezone.now()
    Budget.objects.filter(project__in={hold.project_id for hold in changed}).update(review_at=now)
    for project in projects:
        if changed and project.member_gpu_hours is not None:
            members = {hold.member_id for hold in changed if hold.project_id == project.pk}
            project.memberships.filter(user__in=members).update(review_at=now)


def _is_newer(hold: Hold, read_at: datetime | None) -> bool:
    """Return True if the pod may have been placed, or was seen, after a worker's read began."""
    return read_at is not None and read_at < max(hold.seen_at, hold.started_at + _ROUNDING)


def _apply_span(hold: Hold, span: HeldSpan, read_at: datetime | None) -> None:
    """Apply a span that a worker read at `read_at`, or else that the watcher has in its cache.

    An observation replaces an estimated end. An exact end can only move earlier.
    """
    if span.follows_fault and hold.ended_at == hold.started_at < span.start:
        hold.started_at, hold.ended_at = span.start, None
    ends = [span.end, None if hold.is_estimated else hold.ended_at]
    end = min(filter(None, ends), default=None)
    hold.ended_at, hold.is_estimated = end and max(end, hold.started_at), False
    if end is None:
        # A worker never writes the mark back, because the watcher may just have removed it.
        hold.is_watched = read_at is None
        hold.seen_at = max(hold.seen_at, read_at or hold.seen_at)


def _revisable(hold: Hold) -> list[object]:
    return [getattr(hold, name) for name in _REVISED]


def _period(hold: Hold) -> tuple[datetime, datetime | None]:
    return hold.started_at, hold.ended_at

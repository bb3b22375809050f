"""Stopping, starting, retrying and releasing a whole array. Each is safe to repeat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Func, JSONField, Value

from gpu.actions import enqueue
from gpu.actions.records import audit, lock_project
from gpu.actions.workloads.admission import serve_queue
from gpu.actions.workloads.arrays.members import add_members, check_members
from gpu.actions.workloads.arrays.progress import reopen, waiting_in
from gpu.actions.workloads.dependencies import hold_array
from gpu.actions.workloads.lifecycle import release_workload, stop_workload
from gpu.actions.workloads.transitions import transition_members
from gpu.models import Actor, Array, Workload
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.refusals import Problems
from gpu.rules.states import FINISHED, Reason, State, Status
from gpu.selectors.permissions import require_manager
from gpu.selectors.scheduling.bookings import without_stale_booking
from gpu.selectors.workloads.specs import set_spec


def release_array(*, actor: Actor, array: Array) -> Array:
    """End every member that has not finished. The results of the others stay."""
    with _locked(actor, array) as fresh:
        message = f"Released by {actor}, with the rest of its array. It holds no GPU."
        ending = Status(State.RELEASED, Reason.REQUESTED, message)
        waiting = fresh.members.filter(state__in=[State.QUEUED, State.STOPPED])
        _end(actor, fresh, waiting, ending, release_workload, "array.release")
    return fresh


def stop_array(*, actor: Actor, array: Array) -> Array:
    """Stop every member that waits or runs, so that `start_array` can queue them again."""
    with _locked(actor, array) as fresh:
        message = f"Stopped by {actor}, with the rest of its array. It can be started again."
        ending = Status(State.STOPPED, Reason.REQUESTED, message)
        _end(actor, fresh, fresh.members.queued(), ending, stop_workload, "array.stop")
    return fresh


def start_array(*, actor: Actor, array: Array) -> Array:
    """Queue the stopped members again. Each runs from its beginning."""
    with _locked(actor, array) as fresh:
        stopped = fresh.members.filter(state=State.STOPPED)
        if count := _prepare_to_queue(actor, fresh, stopped):
            transition_members(stopped, waiting_in(fresh), is_eligible=False, ended_by=None)
            _record(actor, fresh, "array.start", count)
    return fresh


def retry_array(*, actor: Actor, array: Array) -> Array:
    """Queue a new workload in place of each failed member, which keeps its log and its timeline."""
    with _locked(actor, array) as fresh:
        failed = fresh.members.filter(state=State.FAILED)
        if count := _prepare_to_queue(actor, fresh, failed):
            indexes = sorted(index or 0 for index in failed.values_list("array_index", flat=True))
            failed.update(is_retried=True)
            first = Workload(project=fresh.project, owner=fresh.owner, name=fresh.name)
            set_spec(first, fresh.product, fresh.spec, Problems())
            add_members(fresh, first, indexes)
            _record(actor, fresh, "array.retry", count)
    return fresh


@contextmanager
def _locked(actor: Actor, array: Array) -> Iterator[Array]:
    """Check the permission, lock the project in a transaction, and yield the array, read again."""
    require_manager(actor, array)
    with transaction.atomic():
        project = lock_project(array.project_id)
        fresh = Array.objects.select_related("owner", "product").get(pk=array.pk)
        fresh.project = project
        yield fresh


def _prepare_to_queue(actor: Actor, array: Array, members: WorkloadQuerySet) -> int:
    """Check that these members could run again, reopen their array, and return their number."""
    if count := members.count():
        _drop_ended_booking(array)
        sample = members.earliest("array_index")
        sample.project = array.project
        if sample.state == State.FAILED:
            sample.spec |= {"booking": array.definition.booking}
        check_members(actor, sample, count)
        reopen(array)
        hold_array(array, is_new=False)
    return count


def _drop_ended_booking(array: Array) -> None:
    """Let the stopped members, and new ones, use the project's quota once their booking is over."""
    if without_stale_booking(array.definition, array.project, array.owner, array.product).booking:
        return
    no_booking = {"booking": None}
    if array.definition.booking:
        array.spec |= no_booking
        array.save(update_fields=["spec"])
    merged = Func("spec", Value(no_booking, JSONField()), function="jsonb_concat")
    array.members.filter(state=State.STOPPED).in_booking().update(spec=merged)


def _end(
    actor: Actor,
    array: Array,
    waiting: WorkloadQuerySet,
    ending: Status,
    end_one: Callable[..., Workload],
    action: str,
) -> None:
    count = transition_members(waiting, ending, ended_by=actor.user)
    # Lock the rows while reading them, as the watcher writes to them without the project's lock.
    for member in array.members.holding().select_for_update(no_key=True):
        member.project = array.project
        goes_to = member.ending_status.state if member.state == State.RELEASING else member.state
        # A member whose command has ended keeps its result.
        if goes_to not in (*FINISHED, ending.state):
            end_one(actor=actor, workload=member)
            count += 1
    if count:
        array.ended_by = actor.user
        array.save(update_fields=["ended_by"])
        _record(actor, array, action, count)


def _record(actor: Actor, array: Array, action: str, members: int) -> None:
    audit(actor, action, array, array.project, id=array.pk, members=members)
    serve_queue(array.project)
    enqueue.project_changed(array.project_id)

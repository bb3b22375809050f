"""Build a product's `SchedulingSnapshot` from the database."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from fractions import Fraction

from django.db.models import Q
from django.utils import timezone

from gpu.models import Product, Project, Run, Workload
from gpu.models.scheduling.time_limits import lease_terms
from gpu.models.workloads.positions import positions_in
from gpu.rules.catalog.products import Capacity
from gpu.rules.quota import usage
from gpu.rules.quota.entitlement import GRANTS, MEMBER_CAP, ResourceRequest
from gpu.rules.quota.queues import QueueDecision
from gpu.rules.scheduling.queue_order import Turns
from gpu.rules.scheduling.run_lengths import RunLengths, RunProfile
from gpu.rules.scheduling.snapshots import AdmittedWorkload, SchedulingSnapshot, WaitingWorkload
from gpu.rules.states import STUCK, WAITING, Reason, State
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of
from gpu.selectors.scheduling.lending import gpus_by_node
from gpu.selectors.workloads.admission import AdmissionDecision, evaluate_admission, use_for_order

#: How many of a project's queued workloads of one product get an estimate of their start.
FORECAST_SIZE = 100
#: The past runs on which an estimate is based.
_HISTORY_AGE, _HISTORY_SIZE = timedelta(days=30), 1000


@dataclass
class _Queues:
    waiters: list[WaitingWorkload] = field(default_factory=list)
    limits: dict[int, int] = field(default_factory=dict)
    room: dict[int, int] = field(default_factory=dict)
    changes: list[tuple[datetime, int, int]] = field(default_factory=list)
    headroom: dict[tuple[int, str], Fraction] = field(default_factory=dict)
    delayed: dict[Hashable, datetime] = field(default_factory=dict)
    due: set[int] = field(default_factory=set)


def scheduling_snapshot_of(
    product: Product, newcomer: Workload | None = None
) -> SchedulingSnapshot:
    """Return the workloads that hold this product, and those that wait for it.

    `newcomer` is a launch that is only being considered, and comes last. A page waits for that
    answer, so other projects' queues are then left out. So are their running workloads, unless
    someone may have to wait for one of those GPUs.
    """
    now, capacity = timezone.now(), product.capacity
    holders, waiters = [], []
    # If the portal cannot see the hardware, a workload that is only starting may well have room, so
    # it is not counted as needing a GPU freed.
    waits_for_gpu = [
        Reason.WAITING_FOR_GPU,
        Reason.WAITING_FOR_WORKERS,
        *([Reason.SUBMITTING, Reason.STARTING] if capacity else []),
    ]
    holding = product.workloads.holding().select_related("run", "project__status")
    holding = holding.defer("run__log_tail", "run__log_marks", "project__status__seen")
    holding = holding.order_by("run__admitted_at").with_stops()
    relevant = (
        Q(project=newcomer.project) | Q(reason__in=WAITING) | Q(run__node="") if newcomer else Q()
    )
    for workload in holding.filter(relevant):
        has_no_gpu = workload.reason in WAITING or not workload.present_run.node
        if workload.is_active and has_no_gpu and not workload.definition.preemptible:
            stuck = workload.reason not in waits_for_gpu or bool(
                workload.project.status.watch_error
            )
            waiters.append(_waiter(workload, queued=False, stuck=stuck))
        else:
            holders.append(_holder(workload, product, now))

    queues, queued = _Queues(), product.workloads.in_queue().order_by().values("project")
    projects = Project.objects.with_status().filter(pk__in=queued)
    for project in [newcomer.project] if newcomer else projects:
        _add_queue(queues, project, product, newcomer, now)
    if newcomer and capacity and not _all_fit(waiters + queues.waiters, capacity):
        holders += [_holder(workload, product, now) for workload in holding.exclude(relevant)]
    free = dict(zip(capacity.nodes, capacity.frees, strict=True)) if capacity else None
    return SchedulingSnapshot(
        now,
        holders,
        waiters + queues.waiters,
        free,
        *(queues.limits, queues.room, queues.changes, queues.headroom),
        history=_history_of(product, now) if waiters or queues.waiters else RunLengths(),
        delayed=queues.delayed,
        due=queues.due,
    )


def _all_fit(waiters: list[WaitingWorkload], capacity: Capacity) -> bool:
    """Return True if all fit at once, even if each worker were as large as the largest."""
    largest = max((waiter.gpus for waiter in waiters), default=0)
    return not largest or capacity.workers(largest, now=True) >= sum(w.workers for w in waiters)


def _holder(workload: Workload, product: Product, now: datetime) -> AdmittedWorkload:
    definition, capacity = workload.definition, product.capacity
    holder = AdmittedWorkload(
        id=workload.pk,
        project=workload.project_id,
        units=workload.units,
        nodes=gpus_by_node(workload, capacity) if capacity else {},
        ends_at=min(_ends_of(workload, now), default=None),
        idleness=workload.idleness,
        demand=usage.read(workload.demand),
        kind=workload.kind,
        held_from=None if workload.reason in STUCK else workload.present_run.held_from,
    )
    if not definition.preemptible:
        return replace(holder, units=0) if definition.booking else holder
    grace = timedelta(seconds=workload.present_run.definition.grace_period or 0)
    grace_or_never = None if workload.reason in STUCK else grace
    return replace(holder, units=0, demand={}, preemption_grace=grace_or_never)


def _history_of(product: Product, now: datetime) -> RunLengths:
    """Return the lengths of the product's latest runs. A preempted run's length says nothing."""
    ended = Run.objects.filter(terms__slug=product.slug, held_until__gte=now - _HISTORY_AGE)
    ended = ended.exclude(held_from=None).exclude(spec__contains={"preemptible": True})
    columns = ("project", "spec__kind", "spec__max_runtime", "lease", "held_from", "held_until")
    return RunLengths(
        (RunProfile(project, kind, _stay(max_runtime, lease)), until - since)
        for project, kind, max_runtime, lease, since, until in (
            ended.order_by("-held_until").values_list(*columns)[:_HISTORY_SIZE]
        )
    )


def _stay(*limits: int | None) -> timedelta | None:
    return timedelta(seconds=min(filter(None, limits), default=0)) or None


def _ends_of(workload: Workload, now: datetime) -> Iterator[datetime]:
    run, definition = workload.present_run, workload.definition
    if workload.reason in STUCK:
        return
    if workload.state == State.RELEASING:
        yield now
    # An idle stop may still be cancelled, so the scheduling rules work that one out themselves.
    # Any call postpones a service's sleep.
    uncertain = (Reason.IDLE, Reason.SLEEPING)
    yield from (stop.at for stop in workload.pending_stops if stop.reason not in uncertain)
    if run.lease and not run.running_since:
        yield now + timedelta(seconds=run.lease)
    is_scheduled = workload.stop_for(Reason.DEADLINE_EXCEEDED)
    if definition.max_runtime and run.held_from and not is_scheduled:
        yield run.held_from + timedelta(seconds=definition.max_runtime)


def _add_queue(
    queues: _Queues, project: Project, product: Product, newcomer: Workload | None, now: datetime
) -> None:
    quota = quota_snapshot_of(project, catalog_of(project))
    entitlement = quota.entitlement(product.slug)
    queues.limits[project.pk] = entitlement.limit
    queues.room[project.pk] = entitlement.free or min(entitlement.limit - entitlement.used, 0)
    decisions = evaluate_admission(project, newcomer, quota)
    if any(each.outcome.admitted or each.is_moved for each in decisions):
        queues.due.add(project.pk)
    for workload, outcome in _front_of_queue(product, decisions, newcomer):
        if outcome.fit.delay and outcome.fit.delay.until:
            queues.delayed[workload.pk] = outcome.fit.delay.until
        if outcome.fit.delay or outcome.booking or workload.definition.booking:
            continue
        queues.waiters.append(_queued_waiter(workload, outcome))
        for key in workload.demand:
            if (left := quota.headroom(key)) is not None:
                queues.headroom[project.pk, key] = left
    if entitlement.limited_by == GRANTS:
        for grant in project.grants.filter(product=product, revoked_at=None):
            steps = [(grant.starts_at, grant.count), (grant.ends_at, -grant.count)]
            queues.changes += [(at, project.pk, units) for at, units in steps if at and at > now]


def _front_of_queue(
    product: Product, decisions: list[AdmissionDecision], newcomer: Workload | None
) -> list[tuple[Workload, QueueDecision]]:
    """Return the first `FORECAST_SIZE` in the queue, and as many that hold no place in it."""
    if not (own := [d for d in decisions if d.workload.product == product]):
        return []
    project, own_outcomes = own[0].workload.project, {d.workload.pk: d.outcome for d in own}
    # A workload that was not evaluated shares the decision of the last evaluated one in its group.
    outcomes = {d.workload.queue_group: d.outcome for d in own if d.workload is not newcomer}
    groups = [group for group, outcome in outcomes.items() if _can_be_forecast(outcome, product)]
    queued = (
        project.workloads.in_queue()
        .filter(product=product, queue_group__in=groups)
        .select_related("product")
    )
    queued = queued.exclude(pk=newcomer.pk) if newcomer else queued
    placed = positions_in([(project.pk, product.pk)] if groups else [], first=FORECAST_SIZE)
    placeless = queued.filter(holds_place=False).values_list("pk", flat=True)[:FORECAST_SIZE]
    front = queued.filter(pk__in=[*placed, *placeless])
    pairs = [(each, own_outcomes.get(each.pk) or outcomes[each.queue_group]) for each in front]
    if own[-1].workload is newcomer and _can_be_forecast(own[-1].outcome, product):
        pairs.append((own[-1].workload, own[-1].outcome))

    entries = [
        ResourceRequest(product.slug, w.units, {}, owner=w.owner_id, priority=w.queue_priority)
        for w, _ in pairs
    ]
    turns, in_order = Turns(entries, use_for_order(project, entries)), []
    for index in turns:
        in_order.append(pairs[index])
        if pairs[index][1].admitted or pairs[index][1].holds_place:
            turns.charge(index, product.slug)
    # Any number of workloads that were not read may be ahead of a newcomer that comes last.
    is_cut_short = len(placed) == FORECAST_SIZE and in_order and in_order[-1][0] is newcomer
    return in_order[:-1] if is_cut_short else in_order


def _waits_for_other_limit(outcome: QueueDecision, product: Product) -> bool:
    short = outcome.shortfall
    return bool(short and (short.resource != product.slug or short.limited_by == MEMBER_CAP))


def _can_be_forecast(outcome: QueueDecision, product: Product) -> bool:
    """Return False if the workload holds no place, for a cause that the forecast cannot model."""
    if outcome.fit.delay:
        return True
    is_modelled = outcome.admitted or outcome.holds_place or outcome.never_fits
    is_modelled |= outcome.needs_free_gpus
    return is_modelled and (outcome.holds_place or not _waits_for_other_limit(outcome, product))


def _queued_waiter(workload: Workload, outcome: QueueDecision) -> WaitingWorkload:
    stuck = _waits_for_other_limit(outcome, workload.product) or bool(outcome.paused)
    waiter = _waiter(workload, queued=True, stuck=stuck)
    if outcome.spent_budget and not stuck:
        return replace(waiter, stuck=True, stuck_until=outcome.spent_budget.blocks_until)
    return waiter


def _waiter(workload: Workload, *, queued: bool, stuck: bool) -> WaitingWorkload:
    definition = workload.definition
    lease = lease_terms(workload.project, workload.product).lease_for(definition)
    stay = _stay(lease, definition.max_runtime)
    size, demand = (definition.gpus, definition.workers), usage.read(workload.demand)
    return WaitingWorkload(
        workload.pk, workload.project_id, *size, stay, queued, stuck, demand, kind=workload.kind
    )

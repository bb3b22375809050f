"""Which of a project's queued workloads, and which new launch, could start now. Nothing is written.

The cost does not grow with the queue. Workloads that ask for the same things share a `queue_group`,
and only the first few of each group are read. The others wait for the same reason as those do.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from gpu.models import Product, Project, Workload
from gpu.models.workloads.positions import recent_use
from gpu.models.workloads.querysets import WorkloadQuerySet
from gpu.rules.catalog.products import Scheduling
from gpu.rules.quota.entitlement import GRANTS, QuotaSnapshot, ResourceRequest
from gpu.rules.quota.queues import HEAD_SIZE, QueueDecision, evaluate_queue, explain_decision
from gpu.rules.refusals import (
    Paused,
    QuotaExceeded,
    QuotaUnknown,
    Refusal,
)
from gpu.rules.scheduling.queue_order import QueueOrder, RecentUse
from gpu.rules.states import Kind, QuotaMode, Reason, State, Status
from gpu.selectors.permissions import require_unarchived
from gpu.selectors.quota.member_hours import spent_hours_of
from gpu.selectors.quota.snapshots import (
    catalog_of,
    quota_snapshot_of,
    resource_request_of,
    scheduling_of,
)
from gpu.selectors.scheduling.bookings import SpareBookings
from gpu.selectors.scheduling.calendars import newcomer_of, planned_calendars
from gpu.selectors.scheduling.lending import why_it_cannot_borrow
from gpu.selectors.storage.mounts import exclusive_claims, volume_in_use
from gpu.selectors.workloads.options import ProductOptions, fits_nodes

SUBMITTING = Status(State.PENDING, Reason.SUBMITTING, "It is being sent to the cluster.")


@dataclass(frozen=True)
class AdmissionDecision:
    workload: Workload
    outcome: QueueDecision
    scheduling: Scheduling
    #: The error for a launch that does not want to be queued. None if the workload is admitted.
    refusal: Refusal | None
    #: `workload` has been given another of its products, which is not saved yet.
    is_moved: bool = False

    @property
    def always_queues(self) -> bool:
        """True if it waits for something other than quota, and so is queued without asking."""
        is_delayed = self.outcome.fit.delay is not None
        return self.workload.definition.preemptible or is_delayed or self.outcome.needs_free_gpus

    @property
    def status(self) -> Status:
        if self.refusal is None:
            return SUBMITTING
        if delay := self.outcome.fit.delay:
            return Status(State.QUEUED, delay.reason, self.refusal.detail)
        if self.outcome.needs_idle_gpus:
            workload = self.workload
            if (workload.state, workload.reason) == (State.QUEUED, Reason.PREEMPTED):
                return workload.status
            return Status(State.QUEUED, Reason.WAITING_FOR_IDLE_GPU, self.refusal.detail)
        if self.outcome.needs_free_gpus:
            return Status(State.QUEUED, Reason.WAITING_FOR_GPU, self.refusal.detail)
        reason, then = Reason.WAITING_FOR_ENTITLEMENT, "It starts by itself when its turn comes."
        if self.outcome.never_fits:
            then = "It cannot start until that limit is raised, and stays in the queue until then."
        elif self.outcome.claim:
            reason, then = Reason.WAITING_FOR_VOLUME, "It starts by itself once the volume is free."
        elif self.outcome.spent_hours:
            reason, then = Reason.HOURS_USED_UP, "It stays in the queue until then."
        elif self.outcome.spent_budget:
            reason, then = Reason.WAITING_FOR_BUDGET, "It stays in the queue until then."
        elif self.outcome.paused:
            reason, then = Reason.WAITING_FOR_MAINTENANCE, "It keeps its place in the queue."
        return Status(State.QUEUED, reason, f"{self.refusal.detail} {then}")

    @property
    def status_behind_head(self) -> Status:
        """The status for workloads further back in the group. It has no figure to go stale."""
        status = replace(self.status, message=message_behind_head(self.workload))
        # The head alternates between waiting for quota and for GPUs. The rest wait for their turn.
        if self.outcome.needs_free_gpus:
            return replace(status, reason=Reason.WAITING_FOR_ENTITLEMENT)
        return status


def message_behind_head(workload: Workload) -> str:
    owner, product = workload.owner, workload.product.name
    return (
        f"Earlier launches of {product} by {owner} wait for the same thing, and they go first. "
        "The page of the oldest one has the details."
    )


def evaluate_admission(
    project: Project,
    newcomer: Workload | None = None,
    quota: QuotaSnapshot | None = None,
    lent_to: Collection[Hashable] = (),
) -> list[AdmissionDecision]:
    """Return decisions for the head of the queue, oldest first, and last for `newcomer`.

    The head has every workload that can start now, and at least one more of each queue group.
    `lent_to` has the ids of the preemptible workloads for which idle GPUs have been found.

    A workload whose product is open is put on the product that its decision is about.
    """
    if newcomer:
        require_unarchived(project)
    elif project.archived_at:
        return []
    # A workload that is moving to another product gives up its place.
    others = project.workloads.exclude(pk=newcomer.pk) if newcomer else project.workloads.all()
    # Most projects have no queue, and this query costs a fraction of the one that reads it.
    has_queue, size = others.in_queue().exists(), HEAD_SIZE
    while True:
        head = _head_of_queue(others, size) if has_queue else []
        if not (waiting := [*head, *([newcomer] if newcomer else [])]):
            return []
        for workload in head:
            workload.project = project
        quota = quota or quota_snapshot_of(project, catalog_of(project))
        decisions = _evaluate_in_order(project, waiting, quota, lent_to)
        admitted = Counter(
            d.workload.queue_group for d in decisions[: len(head)] if d.outcome.admitted
        )
        if size not in admitted.values():
            return decisions
        # A group's next workload may fit too, and may be older than others that were admitted.
        size *= 4


def _head_of_queue(workloads: WorkloadQuerySet, size: int) -> list[Workload]:
    return list(workloads.first_of_each_queue_group(size).select_related("product"))


def _evaluate_in_order(
    project: Project, waiting: list[Workload], quota: QuotaSnapshot, lent_to: Collection[Hashable]
) -> list[AdmissionDecision]:
    holders, options = exclusive_claims(project, waiting), ProductOptions(project)
    # Idle GPUs that have been found for a workload settle its choice of product.
    candidates = [[] if w.pk in lent_to else options.copies_of(w) for w in waiting]
    calendars = planned_calendars(project, [*waiting, *chain(*candidates)])
    spare_bookings = SpareBookings(quota.bookings, waiting)
    spent_hours = spent_hours_of(project, {workload.owner_id for workload in waiting})

    def scheduling(workload: Workload) -> Scheduling:
        return scheduling_of(workload, project, quota.priority.get(workload.product.slug, ""))

    def request(workload: Workload, **more: Any) -> ResourceRequest:
        calendar = calendars.get(workload.product.slug)
        return replace(
            resource_request_of(workload, scheduling(workload)),
            exclusive=frozenset(holders.keys() & _claims(workload)),
            spent_hours=spent_hours.get(workload.owner_id) if workload.product.has_gpu else None,
            has_idle_gpus=workload.pk in lent_to,
            occupant=newcomer_of(workload, calendar.now) if calendar else None,
            spare_bookings=spare_bookings.of(workload),
            priority=workload.queue_priority,
            **more,
        )

    def option(moved: Workload) -> ResourceRequest:
        return request(moved, room=options.room_for(moved), fits_nodes=fits_nodes(moved))

    wanted = [
        request(w, options=[option(each) for each in copies])
        for w, copies in zip(waiting, candidates, strict=True)
    ]
    attached = [claim for claim, holder in holders.items() if holder]
    use = use_for_order(project, wanted)
    outcomes = evaluate_queue(replace(quota, calendars=calendars), wanted, attached, use)
    decisions = []
    for workload, outcome, copies in zip(waiting, outcomes, candidates, strict=True):
        before = workload.product
        if outcome.option is not None:
            chosen = copies[outcome.option]
            workload.product, workload.demand = chosen.product, chosen.demand
        refusal = _refusal(project, workload, outcome, holders.get(outcome.claim))
        others = " or ".join(c.product.name for c in copies if c.product != workload.product)
        if refusal and others:
            refusal.detail += f" It takes {others} instead, if that can start first."
        own = replace(scheduling(workload), avoid_nodes=list(outcome.fit.avoid_nodes))
        is_moved = workload.product != before
        decisions.append(AdmissionDecision(workload, outcome, own, refusal, is_moved))
    return decisions


def use_for_order(project: Project, waiting: Iterable[ResourceRequest]) -> RecentUse | None:
    """Return the members' recent use, or None if it has no bearing on the order of `waiting`."""
    requests = chain.from_iterable([each, *each.options] for each in waiting)
    members = {(each.product, each.owner) for each in requests if not each.preemptible}
    is_shared = len(members) > len({product for product, _ in members})
    return recent_use(project.pk) if is_shared and project.queue_order == QueueOrder.FAIR else None


def _claims(workload: Workload) -> Iterable[str]:
    return workload.definition.claims.values()


def _refusal(
    project: Project, workload: Workload, outcome: QueueDecision, volumes_holder: Workload | None
) -> Refusal | None:
    if outcome.admitted:
        return None
    if delay := outcome.fit.delay:
        return Refusal(delay.message)
    if outcome.claim:
        return volume_in_use(workload, outcome.claim, volumes_holder)
    product, contact = workload.product, project.cluster.contact
    if outcome.needs_idle_gpus:
        return Refusal(_waiting_to_borrow(project, product))
    if outcome.spent_hours:
        return outcome.spent_hours.refusal()
    if outcome.needs_free_gpus:
        return Refusal(f"It has quota for {product.name}, and starts once enough of it is free.")
    if outcome.spent_budget:
        return outcome.spent_budget.refusal(contact)
    if outcome.paused:
        return Paused(outcome.paused if outcome.paused[-1] in ".!?" else f"{outcome.paused}.")
    if project.mode is QuotaMode.EXTERNAL and not project.status.seen:
        return QuotaUnknown(
            "The portal has not been able to read this project's quota from the cluster yet. "
            f"Try again in a moment; if that does not help, tell {contact}."
        )
    figures: dict[str, object] = {"product": product.slug}
    if short := outcome.shortfall:
        amounts = {"limit": short.limit, "used": short.used, "requested": short.requested}
        in_units = short.resource == product.slug
        figures |= {k: int(d) if in_units else short.show(d) for k, d in amounts.items()}
        figures |= {"resource": short.resource, "limited_by": short.limited_by}
        contact = project.grant_contact if in_units and short.limited_by == GRANTS else contact
    definition = workload.definition
    is_new = workload._state.adding and product.lend_idle and definition.kind != Kind.VM
    is_plain = not (definition.preemptible or definition.booking)
    if is_new and is_plain and not why_it_cannot_borrow(project, product):
        figures["can_be_preemptible"] = True
    return QuotaExceeded(explain_decision(outcome, product.slug, product.name, contact), **figures)


def _waiting_to_borrow(project: Project, product: Product) -> str:
    if why := why_it_cannot_borrow(project, product):
        return f"{why} Stop it and edit it, so that it is not preemptible."
    return (
        f"It is preemptible, and starts by itself once enough of {product.name} stands idle. "
        "Projects that have borrowed less of late go first."
    )

"""Move a workload to another product: stop, edit and start it in one request."""

import copy
from dataclasses import replace

from django.db import transaction

from gpu.actions.records import audit
from gpu.actions.workloads.admission import require_owner_may_launch
from gpu.actions.workloads.lifecycle import (
    locked,
    require_standalone,
    start_workload,
    stop_workload,
)
from gpu.actions.workloads.transitions import as_fields, transition
from gpu.models import Actor, Channel, Product, Switch, Workload
from gpu.rules.catalog.products import Scheduling
from gpu.rules.refusals import InvalidState, Problems, Refusal
from gpu.rules.states import State
from gpu.rules.workloads.product_choice import NO_CHOICE
from gpu.selectors.permissions import require_manager
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of, resource_request_of
from gpu.selectors.scheduling.bookings import without_stale_booking
from gpu.selectors.storage.mounts import check_volumes
from gpu.selectors.workloads.admission import evaluate_admission
from gpu.selectors.workloads.specs import check_name_is_free, set_spec


class NoneFree(Refusal):
    code = "none_free"


def switch_workload(
    *, actor: Actor, workload: Workload, product: Product, gpus: int = 1
) -> Workload:
    """Restart the workload on `product`. Safe to repeat.

    The workload is stopped only if it could start on that product now.
    """
    require_manager(actor, workload)
    with locked(workload) as fresh:
        if _is_already_switched(fresh, product, gpus):
            return fresh
        check_switch(fresh, product, gpus)
        audit(actor, "workload.switch", fresh, fresh.project, id=fresh.pk, product=str(product))
        fresh = stop_workload(actor=actor, workload=fresh)
        if fresh.state == State.STOPPED:
            return _start_on(actor, fresh, product, gpus)
        intent = {"product": product, "gpus": gpus, "generation": fresh.generation}
        Switch.objects.update_or_create(intent | {"asked_by": actor.user}, workload=fresh)
        stopped = f"Stopped by {actor}, to switch to {product.name}."
        transition(
            fresh,
            replace(fresh.status, message=f"It is being stopped, to start on {product.name}."),
            ending=as_fields(replace(fresh.ending_status, message=stopped)),
        )
    return fresh


def check_switch(workload: Workload, product: Product, gpus: int) -> None:
    """Raise a refusal if the workload could not start on `product` after freeing what it holds."""
    if not workload.is_active and workload.state not in (State.STOPPED, State.QUEUED):
        raise InvalidState(f"It is {workload.state}, so it cannot be switched.")
    require_standalone(workload, "switched")
    require_owner_may_launch(workload)
    project, moved = workload.project, _copy_on(workload, product, gpus)
    check_name_is_free(moved, project)
    check_volumes(moved)
    quota = quota_snapshot_of(project, catalog_of(project))
    in_use = list(quota.held_requests)
    if workload.is_holding:
        own = resource_request_of(workload, Scheduling(**workload.present_run.scheduling))
        in_use = [each for each in in_use if each != own] + [own] * (in_use.count(own) - 1)
    decision = evaluate_admission(project, moved, replace(quota, held_requests=in_use))[-1]
    if decision.refusal and not decision.outcome.needs_idle_gpus:
        raise decision.refusal
    frees_its_own = product == workload.product and gpus <= workload.definition.gpus
    capacity = None if product.on_demand or frees_its_own else product.capacity
    if (
        workload.is_holding
        and capacity
        and capacity.workers(gpus, now=True) < moved.spec["workers"]
    ):
        raise NoneFree(f"The cluster has too few of {product.name} free. Try again later.")


def complete_switch(workload: Workload) -> None:
    """Start the workload on its new product, if a switch is pending.

    Call this in the transaction that ends the run, so that no crash can come between the two.
    """
    switch = Switch.objects.filter(workload=workload).select_related("asked_by").first()
    if switch is None:
        return
    Switch.objects.filter(workload=workload).delete()
    if (workload.state, workload.generation) != (State.STOPPED, switch.generation):
        return
    try:
        with transaction.atomic():
            _start_on(Actor(switch.asked_by, Channel.SYSTEM), workload, switch.product, switch.gpus)
    except Refusal as refusal:
        message = f"It was stopped, and could not start on {switch.product.name}. {refusal.detail}"
        transition(workload, replace(workload.status, message=f"{message} It is unchanged."))


def _is_already_switched(workload: Workload, product: Product, gpus: int) -> bool:
    if workload.is_active or workload.state == State.QUEUED:
        return (workload.product, workload.definition.gpus) == (product, gpus)
    same = {"product": product, "gpus": gpus, "generation": workload.generation}
    return Switch.objects.filter(workload=workload, **same).exists()


def _copy_on(workload: Workload, product: Product, gpus: int) -> Workload:
    """Return an unsaved copy on `product`. Its image is pinned, so no registry is asked."""
    moved = copy.copy(workload)
    kept = without_stale_booking(workload.definition, workload.project, workload.owner, product)
    spec = {**workload.spec, **NO_CHOICE, "gpus": gpus, "booking": kept.booking}
    set_spec(moved, product, spec, Problems())
    return moved


def _start_on(actor: Actor, workload: Workload, product: Product, gpus: int) -> Workload:
    """Start the workload on `product`, or queue it if the quota was taken since the check."""
    moved = _copy_on(workload, product, gpus)
    moved.generation += 1
    moved.save(update_fields=["product", "spec", "units", "demand", "generation"])
    return start_workload(actor=actor, workload=moved, queue=True)

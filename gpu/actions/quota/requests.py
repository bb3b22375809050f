"""Requests for GPUs and their decisions. The project's lock ensures that each is decided once."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from gpu.actions import enqueue, records
from gpu.actions.notifications.notices import notify, operators
from gpu.actions.quota.departments import managers_of
from gpu.actions.quota.grants import grant_gpus
from gpu.actions.usage.budgets import set_budget
from gpu.actions.workloads.launch import launch_workload
from gpu.actions.workloads.lifecycle import end_workload
from gpu.models import Actor, Budget, Grant, GrantRequest, Project, User, Workload
from gpu.rules.notifications.notices import Topic
from gpu.rules.refusals import Forbidden, Invalid, InvalidState, Refusal
from gpu.rules.states import Reason, Role, State, Status
from gpu.rules.text.durations import describe_period
from gpu.rules.usage.budgets import format_decimal
from gpu.rules.usage.money import format_money
from gpu.selectors.permissions import (
    may_launch,
    require_launcher,
    require_unarchived,
)
from gpu.selectors.quota.departments import require_department_manager
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of
from gpu.selectors.validation import validate
from gpu.selectors.workloads.admission import evaluate_admission
from gpu.selectors.workloads.candidates import may_run_on
from gpu.selectors.workloads.specs import LaunchRequest

MAX_OPEN = 50
#: For a member who is not an admin, so that nobody can use up the whole project's.
MAX_OPEN_BY_MEMBER = 10

_Decision = GrantRequest.State


class GrantRequestRefused(Refusal):
    """The grant request was refused, not the launch sent with it. `errors` names its fields."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.detail, **refusal.figures)
        self.code, self.errors = refusal.code, refusal.errors


@transaction.atomic
def request_gpus(*, actor: Actor, request: GrantRequest) -> GrantRequest:
    """Save a request and notify those who decide it. If the same one is open, return that."""
    project = records.lock_project(request.project_id)
    require_launcher(actor, project)
    require_unarchived(project)
    assert actor.user is not None
    request.requester = actor.user
    validate(request)
    _check_request(request, project)
    same = (
        "product",
        "requester",
        "count",
        "gpu_hours",
        "amount",
        "starts_at",
        "ends_at",
        "reason",
        "workload",
    )
    terms = {name: getattr(request, name) for name in (("renews",) if request.renews else same)}
    if earlier := project.requests.open().filter(**terms).first():
        if not project.requests.visible_to(actor).filter(pk=earlier.pk).exists():
            raise InvalidState("Another member has asked for this already. Wait for the decision.")
        return earlier
    _require_room(actor, project)
    records.save(actor, request, project)
    deciders, path = operators(), reverse("admin:gpu_grantrequest_change", args=[request.pk])
    if project.department and project.requests.for_managers().filter(pk=request.pk).exists():
        deciders = managers_of(project.department)
        path = reverse("department-request", args=[project.department.slug, request.pk])
    notify(
        Topic.REQUEST_MADE,
        key=str(request.pk),
        to=deciders,
        title=f"{actor} asks for {request.describe()} for {project.name}",
        body=f"They want it {_period(request)}. {request.reason}"
        if request.count
        else request.reason,
        path=path,
        project=project,
        data=_data(request),
    )
    enqueue.project_changed(project.pk)
    return request


@transaction.atomic
def launch_and_request_gpus(
    *, actor: Actor, launch: LaunchRequest, request: GrantRequest
) -> Workload:
    """Queue a launch and ask for its GPUs. If either is refused, neither is saved."""
    request.workload = workload = launch_workload(actor=actor, request=replace(launch, queue=True))
    try:
        _check_enough_for(workload, request)
        request_gpus(actor=actor, request=request)
    except Refusal as refusal:
        raise GrantRequestRefused(refusal) from refusal
    return workload


def _check_enough_for(workload: Workload, request: GrantRequest) -> None:
    """Refuse a count that would leave the workload queued even if every request were approved."""
    project, product = workload.project, request.product
    limit = quota_snapshot_of(project, catalog_of(project)).entitlement(product.slug).limit
    needed = workload.units - limit - project.requests.pending_counts().get(product.pk, 0)
    if 0 < request.count < needed:
        raise Invalid({"count": f"This launch needs {needed} more to start."})


def request_renewal(*, actor: Actor, grant: Grant) -> GrantRequest:
    require_launcher(actor, grant.project)
    again = grant.renewal()
    terms = {name: getattr(again, name) for name in ("project", "product", "count", "ends_at")}
    request = GrantRequest(renews=grant, reason="To renew a grant as it is.", **terms)
    return request_gpus(actor=actor, request=request)


@transaction.atomic
def approve_request(
    *, actor: Actor, request: GrantRequest, note: str = "", terms: Mapping[str, Any] = {}
) -> GrantRequest:
    """Approve a request. `terms` can override its `count`, `gpu_hours`, `amount` and dates."""
    request = _lock_to_decide(actor, request)
    if request.raises_budget and not actor.is_operator:
        raise Forbidden("This request would raise a budget, so only an operator can approve it.")
    if not may_launch(request.requester_id, request.project):
        raise InvalidState(
            f"{request.requester}, who asked, can no longer launch in {request.project.name}. "
            "Deny the request, and add a grant if the project still needs one."
        )
    if request.gpu_hours:
        request.granted_hours = _raise_budget(actor, request, "gpu_hours", terms)
    if request.amount:
        request.granted_amount = _raise_budget(actor, request, "amount", terms)
    granted = [grant_gpus(actor=actor, grant=grant) for grant in proposed_grants(request, terms)]
    return _decide(actor, request, _Decision.APPROVED, note, *granted)


def _raise_budget(
    actor: Actor, request: GrantRequest, field: str, terms: Mapping[str, Any]
) -> Decimal | None:
    """Add to the budget's `gpu_hours` or `amount`, and return how much."""
    asked: Decimal = getattr(request, field)
    given: Decimal = terms.get(field, asked)
    if not 0 < given <= asked:
        most = format_decimal(asked)
        raise Invalid({field: f"Give more than 0, and at most the {most} that were asked."})
    budget = Budget.objects.filter(project=request.project).exclude(**{field: None}).first()
    if budget is None and not request.count:
        raise InvalidState("The project has no budget any more in this unit, so deny the request.")
    if budget is None:
        return None
    setattr(budget, field, getattr(budget, field) + given)
    set_budget(actor=actor, budget=budget)
    return given


def proposed_grants(request: GrantRequest, terms: Mapping[str, Any]) -> list[Grant]:
    """Return the grant that approval would create, or an empty list for a budget-only request."""
    if not request.count:
        return []
    grant = request.as_grant()
    for name in terms.keys() & {"count", "starts_at", "ends_at"}:
        setattr(grant, name, terms[name])
    if grant.count > request.count:
        raise Invalid({"count": f"{request.count} were asked for. For more, add a grant."})
    return [grant]


@transaction.atomic
def deny_request(*, actor: Actor, request: GrantRequest, note: str) -> GrantRequest:
    request = _lock_to_decide(actor, request)
    if not note.strip():
        raise Invalid({"note": "Say why, so that they know what to do next."})
    _decide(actor, request, _Decision.DENIED, note)
    _stop_waiting_workload(request, Reason.REQUEST_DENIED, f"denied. {actor} wrote: {note}")
    return request


def _stop_waiting_workload(request: GrantRequest, reason: Reason, outcome: str) -> None:
    """Stop the request's queued workload if it would otherwise stay queued for ever."""
    own = request.project.workloads.in_queue().filter(owner=request.requester_id)
    workload = own.filter(pk=request.workload_id).first() if request.workload_id else None
    if workload is None or request.project.archived_at or workload.requests.open().exists():
        return
    queued = evaluate_admission(request.project, workload)[-1].outcome
    if queued.never_fits or (queued.spent_budget and not queued.spent_budget.blocks_until):
        message = f"The request that it waited for was {outcome}"
        end_workload(workload, Status(State.STOPPED, reason, message))


@transaction.atomic
def withdraw_request(*, actor: Actor, request: GrantRequest) -> GrantRequest:
    if not actor.manages(request.requester_id, request.project.role_of(actor)):
        raise Forbidden(f"Only {request.requester}, who asked, or a project admin can do this.")
    request = _decide(actor, _lock_open_request(request), _Decision.WITHDRAWN, "")
    outcome = f"withdrawn by {actor}. Edit it to need less, or start it and ask again."
    _stop_waiting_workload(request, Reason.REQUEST_WITHDRAWN, outcome)
    return request


def withdraw_requests_of(actor: Actor, project: Project, user: User) -> None:
    """Withdraw the open requests of a user who can no longer launch in the project.

    The caller must hold the project's lock.
    """
    for request in project.requests.open().filter(requester=user):
        _decide(actor, request, _Decision.WITHDRAWN, f"{user} can no longer launch in the project.")


@transaction.atomic
def renew_grant(*, actor: Actor, grant: Grant) -> Grant:
    """Create the grant's renewal and return it. If it already has one, return that one."""
    project = records.lock_project(grant.project_id)
    require_department_manager(actor, project)
    grant.refresh_from_db()
    renewal = _renewal_of(grant) or grant_gpus(actor=actor, grant=grant.renewal())
    for request in project.requests.open().filter(renews=grant):
        _decide(actor, request, _Decision.APPROVED, "", renewal)
    return renewal


def _renewal_of(grant: Grant) -> Grant | None:
    return grant.renewals.filter(revoked_at=None).first()


def _require_room(actor: Actor, project: Project) -> None:
    requesters = list(project.requests.open().values_list("requester", flat=True))
    assert actor.user is not None
    is_over_share = requesters.count(actor.user.pk) >= MAX_OPEN_BY_MEMBER
    if is_over_share and project.role_of(actor) is not Role.ADMIN:
        raise InvalidState(
            f"You have {MAX_OPEN_BY_MEMBER} open requests in this project, which is the most for "
            "one member. Withdraw one first."
        )
    if len(requesters) >= MAX_OPEN:
        raise InvalidState(f"The project has {MAX_OPEN} open requests. Withdraw one first.")


def _check_request(request: GrantRequest, project: Project) -> None:
    product, workload = request.product, request.workload
    if not product.enabled:
        raise Invalid({"product": f"{product.name} takes no new launches."})
    if workload and not (workload.project_id == project.pk and may_run_on(workload, product)):
        raise Invalid({"workload": "It is in another project, or uses another product."})
    if request.renews and _renewal_of(request.renews):
        raise InvalidState("This grant has been renewed already.")
    budgets = Budget.objects.filter(project=project)
    if request.gpu_hours and not budgets.exclude(gpu_hours=None).exists():
        raise Invalid({"gpu_hours": "The project has no budget of GPU-hours."})
    if request.amount and not budgets.exclude(amount=None).exists():
        raise Invalid({"amount": "The project has no budget in money."})
    quota = quota_snapshot_of(project, catalog_of(project))
    if request.count and not quota.is_bound_by_grants(product.slug):
        raise InvalidState(
            "This project's quota is set outside the portal, where a grant cannot raise it. "
            f"Ask {project.cluster.contact}."
        )


def _lock_to_decide(actor: Actor, request: GrantRequest) -> GrantRequest:
    require_department_manager(actor, records.lock_project(request.project_id))
    return _lock_open_request(request)


def _lock_open_request(request: GrantRequest) -> GrantRequest:
    """Lock the project and return a fresh copy of the request. Refuse if it is already decided."""
    project = records.lock_project(request.project_id)
    fresh = project.requests.get(pk=request.pk)
    if not fresh.is_open:
        raise InvalidState(f"{fresh.decided_by or 'The portal'} has {fresh.state} it already.")
    return fresh


def _decide(
    actor: Actor, request: GrantRequest, decision: _Decision, note: str, grant: Grant | None = None
) -> GrantRequest:
    request.state, request.note, request.grant = decision, note.strip(), grant
    request.decided_by, request.decided_at = actor.user, timezone.now()
    validate(request)
    request.save()
    verb = {_Decision.APPROVED: "approve", _Decision.DENIED: "deny"}.get(decision, "withdraw")
    records.audit(actor, f"grantrequest.{verb}", request, request.project, **_data(request))
    enqueue.project_changed(request.project_id)
    if decision != _Decision.WITHDRAWN:
        hours, money = request.granted_hours, request.granted_amount
        acts = [
            grant and f"granted {grant.count}, {_period(grant)}",
            hours and f"raised the budget by {format_decimal(hours)} GPU-hours",
            money and f"raised the budget by {format_money(money, settings.CURRENCY)}",
        ]
        given = ", and ".join(act for act in acts if act) or "denied it"
        notify(
            Topic.REQUEST_DECIDED,
            key=str(request.pk),
            to=[request.requester],
            title=f"Your request for {request.describe()} was {decision}",
            body=f"{actor} has {given}. {request.note}".strip(),
            path=reverse("quota", args=[request.project.slug]),
            project=request.project,
            data=_data(request),
        )
    return request


def _period(row: Grant | GrantRequest) -> str:
    starts_later = row.starts_at and row.starts_at > timezone.now()
    return describe_period(row.starts_at if starts_later else None, row.ends_at)


def _data(request: GrantRequest) -> dict[str, object]:
    return {
        "request": request.pk,
        "product": request.product.slug,
        "count": request.count,
        "gpu_hours": request.gpu_hours,
        "amount": request.amount,
        "state": request.state,
        "note": request.note,
        "grant": request.grant_id,
    }

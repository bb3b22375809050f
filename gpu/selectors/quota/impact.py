"""Previews a change to grants, using the same admission rules that would apply it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime

from django.utils import timezone

from gpu.models import Actor, Grant, Product, Project, Workload
from gpu.rules.refusals import InvalidState
from gpu.selectors.quota.allocations import DepartmentBalance, check_allocation
from gpu.selectors.quota.departments import check_managers_grant, require_grantor
from gpu.selectors.quota.snapshots import (
    active_workloads_of,
    catalog_of,
    quota_snapshot_of,
    uncovered_workloads,
    with_grants,
)
from gpu.selectors.validation import refuse_changes, validate
from gpu.selectors.workloads.admission import evaluate_admission


@dataclass(frozen=True)
class Impact:
    """The effect of a change on one product at one moment, given the current workloads."""

    project: Project
    product: Product
    #: When the effect begins. None means immediately.
    at: datetime | None
    #: The units that the cluster has (None if unknown), and those granted to all projects. A
    #: manager is shown only those granted to the department's projects.
    physical: int | None
    granted_before: int
    granted_after: int
    limit_before: int
    limit_after: int
    used: int
    would_start: list[Workload]
    #: Workloads that would be stopped after the project's grace period.
    would_stop: list[Workload]
    #: Workloads that the grants do not cover without the change, and would cover with it.
    would_spare: list[Workload]
    #: Renewals that were due to start at this moment, and that the change revokes too.
    lost_renewals: list[Grant]
    #: The periods in which the change takes the project's department past its allocation of the
    #: product. They are all listed under the effect that begins immediately.
    overdrafts: Sequence[DepartmentBalance] = ()

    @property
    def is_overbooked(self) -> bool:
        return self.physical is not None and self.granted_after > self.physical


def revoked_copies(grants: Iterable[Grant]) -> list[Grant]:
    """Return unsaved, revoked copies of the grants and their upcoming renewals, for a preview."""
    copies = {each.pk: copy(each) for grant in grants for each in (grant, *grant.coming_renewals())}
    for grant in copies.values():
        grant.revoked_at = timezone.now()
    return list(copies.values())


def preview_grants(*, actor: Actor, grants: Sequence[Grant]) -> list[Impact]:
    """Return the impact of saving all these grants together.

    They may be new, changed, or copies from `revoked_copies`.
    """
    for grant in grants:
        require_grantor(actor, grant.project)
        if not grant.revoked_at:
            check_grant(actor, grant)
            validate(grant)
    projects = Project.objects.with_status().filter(pk__in=[grant.project_id for grant in grants])
    return [
        impact if impact.at else replace(impact, overdrafts=_overdrafts(actor, impact, grants))
        for project in projects
        for impact in _on_project(actor, project, grants)
    ]


def digest_of(impacts: Sequence[Impact], overdrafts: Sequence[DepartmentBalance] = ()) -> str:
    """Return a hash of what a person agrees to, so that they are asked again if it changes."""
    facts = [(i.at, i.limit_after, [w.pk for w in i.would_start + i.would_stop]) for i in impacts]
    periods = [
        (each.product.pk, each.balance.ends_at, each.balance.allocated, each.balance.granted)
        for each in (*overdrafts, *(each for impact in impacts for each in impact.overdrafts))
    ]
    return hashlib.sha256(repr((facts, periods)).encode()).hexdigest()


def _overdrafts(actor: Actor, impact: Impact, changed: Sequence[Grant]) -> list[DepartmentBalance]:
    if (department := impact.project.department) is None:
        return []
    key = (department.pk, impact.product.pk)
    own = [grant for grant in changed if (grant.project.department_id, grant.product_id) == key]
    return check_allocation(actor, department, own)


def _on_project(actor: Actor, project: Project, changed: Sequence[Grant]) -> Iterator[Impact]:
    own = [grant for grant in changed if grant.project_id == project.pk]
    before = list(project.grants.order_by("pk"))
    stored = {grant.pk: grant for grant in before}
    after = [*(stored | {g.pk: g for g in own if g.pk}).values(), *(g for g in own if not g.pk)]
    versions = own + [stored[grant.pk] for grant in own if grant.pk]
    now, catalog, active = timezone.now(), catalog_of(project), active_workloads_of(project)
    boundaries = {at for g in versions for at in (g.starts_at, g.ends_at) if at and at > now}

    counted = Grant.objects.all()
    if not actor.is_operator:
        counted = counted.filter(project__department=project.department_id)

    for at in [now, *sorted(boundaries)]:
        unchanged = quota_snapshot_of(project, catalog, before, at)
        snapshots = [unchanged, with_grants(unchanged, catalog, after, at)]
        starts = [
            [d.workload for d in evaluate_admission(project, quota=quota) if not d.refusal]
            for quota in snapshots
        ]
        stops = [uncovered_workloads(active, quota) for quota in snapshots]
        for product in (p for p in catalog if p.pk in {grant.product_id for grant in own}):
            was, will = (quota.entitlement(product.slug) for quota in snapshots)
            if at != now and was.limit == will.limit:
                continue
            granted = counted.filter(product=product).active_at(at).units()
            yield Impact(
                project=project,
                product=product,
                at=None if at == now else at,
                physical=product.capacity.total if product.capacity else None,
                granted_before=granted,
                granted_after=granted + _granted_change(changed, product, at),
                limit_before=was.limit,
                limit_after=will.limit,
                used=was.used,
                would_start=_only_in(starts[1], starts[0], product),
                would_stop=_only_in(stops[1], stops[0], product),
                would_spare=_only_in(stops[0], stops[1], product),
                lost_renewals=[
                    grant
                    for grant in own
                    if grant.renews_id and grant.revoked_at
                    if (grant.product_id, grant.starts_at) == (product.pk, at)
                ],
            )


def _granted_change(changed: Sequence[Grant], product: Product, at: datetime) -> int:
    """Return the net change in the units of `product` that are granted at this time."""
    own = [grant for grant in changed if grant.product_id == product.pk]
    replaced = Grant.objects.filter(pk__in=[grant.pk for grant in own if grant.pk]).active_at(at)
    return sum(grant.count for grant in own if grant.phase_at(at) == "active") - replaced.units()


def _only_in(these: list[Workload], those: list[Workload], product: Product) -> list[Workload]:
    return [w for w in these if w.product_id == product.pk and w not in those]


def check_grant(actor: Actor, grant: Grant) -> None:
    if Grant.objects.filter(pk=grant.pk, revoked_at__isnull=False).exists():
        raise InvalidState("This grant has been revoked. Make a new one.")
    refuse_changes(grant, ["project", "product"], "Revoke this grant and make a new one.")
    if not actor.is_operator:
        check_managers_grant(grant)

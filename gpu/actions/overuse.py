"""Workloads that a project's grants no longer cover: warned at once, and stopped after a grace."""

from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from gpu.actions import wakeups
from gpu.actions.lifecycle import end_workload
from gpu.actions.stop_warnings import warn_of_stop
from gpu.models import Project, Run, Workload
from gpu.models.accounts import account_of, catalog_of, holding_of
from gpu.models.prepared import prepared
from gpu.rules.entitlement import Account, over_limit
from gpu.rules.offers import Scheduling
from gpu.rules.states import Reason, State, Status
from gpu.rules.stops import PlannedStop


def active_in(project: Project) -> list[Workload]:
    """Oldest first."""
    return _active(project.pk)


@prepared
def _active(project: int) -> QuerySet[Workload]:
    active = Workload.objects.filter(project=project).active().order_by("run__admitted_at")
    return active.select_related("owner", "project", "product", "run")


def uncovered(active: list[Workload], account: Account) -> list[Workload]:
    held = [holding_of(w, Scheduling(**w.present_run.scheduling)) for w in active]
    return [w for w, is_over in zip(active, over_limit(account, held), strict=True) if is_over]


def review_use(project: Project) -> None:
    """Needs the project's lock. The grace runs from the warning, so a late look shortens none."""
    if not (active := active_in(project)):
        return
    now, over = timezone.now(), uncovered(active, account_of(project, catalog_of(project)))
    for workload in active:
        run = workload.present_run
        if workload not in over:
            _plan(workload, None)
            continue
        at = run.evict_at or now + project.grace
        if _plan(workload, at):
            why = f"The project's grants of {workload.product.name} no longer cover it"
            remedy = "It goes on if the project gets a grant, or frees enough, before then."
            warn_of_stop(workload, PlannedStop(at, Reason.GRANT_ENDED), why, remedy)
        if at <= now:
            message = (
                f"It was stopped because the project's grants of {workload.product.name} no longer "
                "cover it. Its settings and volumes are kept. Ask for a grant, then start it again."
            )
            end_workload(workload, Status(State.STOPPED, Reason.GRANT_ENDED, message))


def _plan(workload: Workload, at: datetime | None) -> bool:
    """Whether that is news."""
    if is_news := workload.present_run.evict_at != at:
        Run.objects.filter(pk=workload.present_run.pk).update(evict_at=at)
        wakeups.project_changed(workload.project_id)
    return is_news

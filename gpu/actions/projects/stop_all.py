from gpu.actions import records
from gpu.actions.workloads.bulk import BulkAction, act_on_each
from gpu.models import Actor, Project
from gpu.selectors.permissions import require_project_admin
from gpu.selectors.projects.activity import stoppable_in


def stop_members_workloads(*, actor: Actor, project: Project) -> int:
    """Stop everything but the admins' own workloads, and return how many that was. Safe to repeat.

    This is not one transaction. Stopping a queued workload can take `lock_calendars`, and other
    projects' launches would then wait until the whole class had been stopped.
    """
    require_project_admin(actor, project)
    live = stoppable_in(project)
    if count := live.count():
        records.audit(actor, "project.stop_all", project, project, workloads=count)
        arrays = project.arrays.filter(pk__in=live.values("array"))
        act_on_each(actor, BulkAction.STOP, [*arrays, *live.standalone()])
    return count

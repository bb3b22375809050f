"""Reading one workload with all that its page or the API shows."""

from collections.abc import Collection
from uuid import UUID

from gpu.models import Actor, Project, Workload

_PROJECT = "project__"


def workload_in_full(actor: Actor, pk: UUID | str, only: Collection[str] = ()) -> Workload | None:
    """Load what `in_full` does, or `only` those columns. Return None if the actor cannot see it.

    It takes two queries, which PostgreSQL plans several times faster than one join of all tables.
    """
    workloads = Workload.objects.visible_to(actor).select_related("product", "owner", "run")
    projects = Project.objects.select_related("status", "cluster__status")
    if only:
        of_project = [name for name in only if name.startswith(_PROJECT)]
        workloads = workloads.only("project", *(name for name in only if name not in of_project))
        projects = projects.only(*(name.removeprefix(_PROJECT) for name in of_project))
    else:
        workloads = workloads.defer("run__log_tail", "run__log_marks")
    try:
        workload = workloads.with_stops().get(pk=pk)
    except Workload.DoesNotExist:
        return None
    workload.project = projects.get(pk=workload.project_id)
    return workload

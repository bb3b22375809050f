"""Serving a project's queue in the background, for arrays and dependencies that can move on."""

from django.db import transaction

from gpu.actions.records import lock_project
from gpu.actions.workloads.admission import serve_queue
from gpu.models import Array, Dependency


def projects_to_serve() -> set[int]:
    # The full query is slow to build, and most of the time there is nothing that it could find.
    if not (Array.objects.unfinished().exists() or Dependency.objects.exists()):
        return set()
    arrays = Array.objects.due().order_by().values_list("project", flat=True)
    return set(arrays.union(Dependency.objects.due().values_list("project", flat=True)))


@transaction.atomic
def serve(project_id: int) -> None:
    serve_queue(lock_project(project_id))

"""The steps of the benchmark that need the portal's models. `inside` calls them."""

from dataclasses import asdict

from django.db import connection, transaction

from gpu.models import Project, Workload
from tests.bench.growth import filling
from tests.support.data.belongings import add_belongings
from tests.support.data.past import add_past
from tests.support.data.queues import lengthen_queue
from tests.support.web.pages import every_page, sign_in


def _fleet():
    return list(Project.objects.filter(slug__startswith="fleet-").with_status())


def grow_history(past):
    add_belongings(_fleet())
    missing = past - Workload.objects.filter(name__startswith="past-").count()
    with transaction.atomic(), connection.cursor() as cursor:
        # Checking each foreign key would take most of the time.
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute("SET LOCAL work_mem = '256MB'")
        cursor.execute("SET LOCAL gin_pending_list_limit = '256MB'")
        add_past(_fleet(), missing)
    with connection.cursor() as cursor:
        # Vacuum and analyse now, so that PostgreSQL does not do so while pages are timed.
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")


def list_pages():
    pages = every_page(_fleet()[0])
    # A process's first request fills caches, with as many queries at any size.
    return [asdict(page) | {"queries": page.count_queries()} for page in pages]


def sign_in_readers(count):
    """Members of each project in turn: the project, and the cookie of a session."""
    projects = _fleet()
    chosen = (projects[number % len(projects)] for number in range(count))
    return [(p.slug, sign_in(p.memberships.latest("pk").user)) for p in chosen]


def grow_queue(workload: str, length: int) -> None:
    """Make its project's queue this long, with copies of a queued workload."""
    model = Workload.objects.get(pk=workload)
    lengthen_queue(model, length - model.project.workloads.queued().count())
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE gpu_workload")


def fill_bare_cluster(function: str, *arguments: object) -> None:
    getattr(filling, function)(*arguments)

"""The watcher in external mode, where it needs a watch for each type in each namespace."""

from collections.abc import Sequence

from tests.bench.growth.site import Site
from tests.bench.report import Figure

SIZES = (20, 200)
_WATCHED = """
    SELECT count(*) = %s FROM gpu_namespacestatus JOIN gpu_project ON id = project_id
    WHERE slug LIKE 'bare-%%' AND seen <> '{}' AND watch_error = ''
"""


def measure() -> list[Figure]:
    with Site.started() as site:
        return figures(site, SIZES)


def figures(site: Site, sizes: Sequence[int]) -> list[Figure]:
    found, costs = [], []
    for size in sizes:
        site.fill("grow_namespaces", size)
        site.await_true(_WATCHED, size)
        costs.append(cost := site.cost_at_rest())
        if not site.value(_WATCHED, size):
            raise RuntimeError("The watcher lost a namespace while nothing changed.")
        found += [
            Figure(f"{size} namespaces: the watcher's threads", cost.threads, "threads"),
            Figure(f"{size} namespaces: its open files", cost.open_files, "files"),
            Figure(f"{size} namespaces: its memory", cost.megabytes, "MB"),
            Figure(f"{size} namespaces: its CPU at rest", cost.percent, "% of a core"),
        ]
    added = costs[-1].threads - costs[0].threads
    return [
        *found,
        Figure(f"Added by {sizes[-1] - sizes[0]} namespaces", added, "threads", target=0),
    ]

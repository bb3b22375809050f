"""A year of a large installation. Run it with `-s` to see the times."""

import time
from datetime import timedelta
from statistics import median

import pytest
from django.db import connection
from django.utils import timezone

from gpu.controllers.periodic.budgets import projects_to_review, review
from gpu.controllers.periodic.usage_sums import sum_usage
from gpu.models import Budget, NamespaceStatus, Price, Project
from tests.support.data.ledger import held

PROJECTS, INTERVALS = 500, 200_000

#: Each lasts two hours, and they are spread over the year that ended yesterday.
_FILL = """
INSERT INTO gpu_hold (
    run_id, pod_uid, project_id, product_id, member_id, units, started_at, seen_at, ended_at,
    is_gpu, is_estimated, is_sample, is_watched
)
SELECT %(run)s, n, (%(projects)s::bigint[])[n %% %(count)s + 1], %(product)s,
    (%(members)s::bigint[])[n %% 7 + 1], 1, at, at, at + interval '2 hours',
    true, false, false, false
FROM generate_series(1, %(intervals)s) AS n,
    LATERAL (SELECT now() - interval '1 day' - n * interval '157 seconds') AS start (at);
"""


def timed(name, act, times=5):
    seconds = []
    for _ in range(times):
        start, result = time.perf_counter(), act()
        seconds.append(time.perf_counter() - start)
    print(f"{name}: {median(seconds) * 1000:.0f} ms")
    return result


@pytest.mark.slow
def test_a_year_of_500_projects_adds_up(cast):
    now = timezone.now()
    projects = Project.objects.bulk_create(
        Project(slug=f"p{n}", name="P", namespace=f"p{n}", cluster=cast.cluster)
        for n in range(PROJECTS)
    )
    NamespaceStatus.objects.bulk_create(NamespaceStatus(project=p) for p in projects)
    Budget.objects.bulk_create(Budget(project=p, gpu_hours=900, review_at=now) for p in projects)
    Price.objects.bulk_create(
        Price(product=cast.product, amount=3, starts_at=now - timedelta(days=days))
        for days in range(10, 400, 20)
    )
    parameters = {
        "run": held(cast, now, hours=0).run_id,
        "product": cast.product.pk,
        "projects": [p.pk for p in projects],
        "count": PROJECTS,
        "intervals": INTERVALS,
        "members": [user.pk for user in cast.users.values()],
    }
    with connection.cursor() as cursor:
        cursor.execute(_FILL, parameters)
        cursor.execute("ANALYZE gpu_hold, gpu_project, gpu_budget")
        sum_usage()
        cursor.execute("ANALYZE gpu_usagesum, gpu_summedperiod")
    browser = cast.browser("operator")

    def get(url):
        response = timed(url, lambda: browser.get(url))
        assert response.status_code == 200
        return response

    for query in ("", "&group_by=month", "&group_by=project,month"):
        page, lines = {"next": f"/api/v1/usage/?page_size=200{query}"}, []
        while page["next"]:
            page = get(page["next"]).json()
            lines += page["results"]
        assert sum(line["unit_hours"] for line in lines) == pytest.approx(2 * INTERVALS)
        assert sum(float(line["cost"]) for line in lines) == pytest.approx(6 * INTERVALS)
    assert get("/api/v1/usage/?project=p7").json()["results"][0]["unit_hours"] == 800
    for url in ("/admin/gpu/hold/", "/projects/p7/usage/", "/api/v1/budgets/?page_size=200"):
        get(url)

    timed("Reviewing 100 budgets", lambda: list(map(review, projects_to_review(now))))
    assert timed("Finding that none is due", lambda: [*projects_to_review(timezone.now())]) == []

"""No page or list makes more queries because there are more rows."""

import pytest
from django.db.models.functions import Now

from gpu.actions.notifications.notices import notify
from gpu.actions.projects.projects import save_project
from gpu.actions.quota.grants import grant_gpus
from gpu.models import Grant, Hold, Membership, Project, Reading, Run, Workload
from gpu.rules.notifications.notices import Topic
from tests.support.data.belongings import add_belongings
from tests.support.data.past import add_past, sum_ledger
from tests.support.plugins.cast import SYSTEM
from tests.support.web.pages import every_page


def grow(cast, numbers, past):
    for number in numbers:
        project = Project(slug=f"more-{number}", name="More", cluster=cast.cluster)
        save_project(actor=SYSTEM, project=project)
        Membership.objects.create(project=project, user=cast.users["lead"])
        for each in (cast.project, project):
            grant_gpus(actor=SYSTEM, grant=Grant(project=each, product=cast.product, count=1))
            cast.launch(f"live-{number}0", "lead", project=each.slug)
    Workload.objects.holding().update(state="running", reason="ready")
    Run.objects.filter(held_from=None).update(held_from=Now(), measured_at=Now())
    projects = list(Project.objects.exclude(slug="rival").with_status())
    add_belongings(projects)
    add_past(projects, past)
    # The past may all lie before this month, and an empty report takes a query less.
    Hold.objects.filter(pk=cast.project.holds.latest("started_at").pk).update(ended_at=Now())
    # That can outdate this month's sums, and a report without sums takes a query less too.
    sum_ledger()
    Workload.objects.filter(
        pk=cast.project.workloads.standalone().filter(state="released").first().pk
    ).update(state="stopped")
    # One that uses little, so that right-sizing has something to say at both sizes.
    Reading.objects.update(busy_seconds=1)
    return {page.name: page.count_queries() for page in every_page(projects[0])}


@pytest.mark.slow
def test_every_page_makes_as_many_queries_with_more_of_everything(cast, settings):
    settings.METRICS_TOKEN = "a token"
    cast.storage()
    source = {"cluster": "main", "address": "http://prometheus.invalid"}
    cast.api("operator").post("/api/v1/metrics-sources/", source)
    # An empty list takes a query less.
    notify(Topic.BUDGET, key="any", to=cast.users.values(), title="News", body="", path="/")
    few, many = grow(cast, [0], past=40), grow(cast, [1, 2, 3], past=120)
    assert len(few) > 150
    assert {name: (few[name], count) for name, count in many.items() if count > few[name]} == {}

"""Maintenance windows in the database."""

from datetime import datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpu.controllers.periodic.calendars import review_calendars
from gpu.models import Grant, MaintenanceWindow, Run, Workload
from gpu.rules.catalog.products import Scheduling
from gpu.selectors.workloads.specs import manifest_of
from tests.support.data.bookings import book, period, plan, post_booking, post_window, wait
from tests.support.data.builders import product_spec_of
from tests.support.data.stops import HOUR, act, fate, shown
from tests.support.web.admin import submit

WHOLE = product_spec_of("whole", node_labels={"gpu": "t4"})
JOB = {"kind": "job", "command": "true"}


@pytest.fixture(autouse=True)
def _two_nodes(cast):
    cast.count(total=2, free=2, nodes=2)
    Grant.objects.update(count=4)


def test_tenants_are_told_jobs_wait_and_the_rest_is_stopped_and_offered_again(cast, clock, run):
    service = run("service")
    window = plan(cast)
    assert cast.told("teammate") == ["Maintenance of Main is planned"]
    assert cast.told("outsider") == []
    assert "A new driver." in cast.browser().get("/projects/lab/").text
    assert datetime.fromisoformat(shown(cast, service)["stops_at"]) == window.starts_at
    long = cast.launch("long", max_runtime=2 * HOUR, max_wait=60, **JOB)
    assert (long.state, long.reason) == ("queued", "waiting_for_maintenance")
    assert cast.launch("short", max_runtime=600, **JOB).state == "pending"
    wait(cast, clock, seconds=1)
    assert cast.told("tenant", "stopping") == ["service will be stopped in 1 hour"]

    wait(cast, clock, hours=1)
    assert fate(service) == ("stopped", "maintenance")
    assert cast.launch("during").reason == "waiting_for_maintenance"
    wait(cast, clock, hours=1)
    assert [cast.states()[name] for name in ("long", "during")] == ["pending"] * 2
    assert cast.told("tenant", "maintenance")[1:4] == [
        "Maintenance of Main has begun",
        "Maintenance of Main is over",
        "service can be started again",
    ]


def test_maintenance_that_starts_at_once_still_warns_first(cast, clock, run):
    service = run()
    plan(cast, start=0)
    wait(cast, clock, seconds=0)
    assert (len(cast.told("tenant", "stopping")), fate(service)) == (1, ("stopped", "maintenance"))


def test_moving_or_cancelling_it_moves_or_lifts_the_stops(cast, clock, run):
    service, url = run("service"), f"/api/v1/maintenance-windows/{plan(cast).pk}/"
    cast.launch("job", **JOB)
    moved = cast.api("operator").patch(url, period(3, 4)).json()
    assert shown(cast, service)["stops_at"] == moved["starts_at"]
    assert [cast.api("operator").post(f"{url}cancel/").json()["state"] for _ in "12"] == [
        "cancelled"
    ] * 2
    wait(cast, clock, seconds=1)
    assert (shown(cast, service)["stops_at"], cast.states()["job"]) == (None, "pending")
    assert [title.split(" ", 3)[3] for title in cast.told("teammate")] == [
        *("is planned", "has changed", "is cancelled")
    ]


def test_a_window_for_a_product_leaves_the_others_alone(cast):
    cast.add_product(WHOLE)
    plan(cast, product=WHOLE.slug)
    assert cast.launch("other", **JOB).state == "pending"
    assert cast.launch("same", product=WHOLE.slug, **JOB).state == "queued"


def test_a_window_for_a_node_stops_what_is_there_and_keeps_jobs_off_it(cast, run):
    cast.add_product(WHOLE)
    cast.count(total=2, free=2, nodes=2, product=WHOLE.slug)
    there, elsewhere = (run(name, product=WHOLE.slug) for name in ("there", "elsewhere"))
    Run.objects.filter(workload=elsewhere).update(node="node-1")
    plan(cast, nodes=["node-0"])
    assert [shown(cast, each)["stop_reason"] for each in (there, elsewhere)] == [
        "maintenance",
        None,
    ]
    job = cast.launch("job", product=WHOLE.slug, **JOB)
    (manifest,) = manifest_of(job, Scheduling(**job.run.scheduling))
    assert "'operator': 'NotIn', 'values': ['node-0']" in str(manifest)
    cast.launch("no-room", product=WHOLE.slug, **JOB)
    assert Workload.objects.get(name="no-room").reason == "waiting_for_maintenance"


def test_a_review_locks_only_the_project_whose_stop_it_plans(cast, run):
    cast.add_product(WHOLE)
    cast.count(total=2, free=2, nodes=2, product=WHOLE.slug)
    plan(cast, nodes=["node-0"])
    placed = run(product=WHOLE.slug)
    with CaptureQueriesContext(connection) as queries:
        review_calendars(cast.cluster.pk)
    locks = [each["sql"] for each in queries if "FOR NO KEY UPDATE" in each["sql"]]
    assert [f'"gpu_project"."id" = {cast.project.pk} ' in sql for sql in locks] == [True]
    assert shown(cast, placed)["stop_reason"] == "maintenance"


def test_a_job_that_waits_in_the_cluster_is_admitted_again_to_keep_off_the_node(cast, clock):
    cast.add_product(WHOLE)
    cast.count(total=2, free=2, nodes=2, product=WHOLE.slug)
    before = cast.launch("before", product=WHOLE.slug, **JOB)
    plan(cast, nodes=["node-0"])
    after = cast.launch("after", product=WHOLE.slug, **JOB)
    Workload.objects.update(reason="waiting_for_gpu")
    wait(cast, clock, seconds=2)
    assert (fate(before), fate(after)) == (("queued", "waiting_for_maintenance"), None)


def test_a_lease_cannot_be_extended_into_maintenance(cast, clock, run):
    workload = run(lease=600)
    plan(cast)
    refused = act(cast, workload, "extend", expires_at=clock.after(hours=3))
    assert "maintenance begins" in refused.json()["errors"]["expires_at"][0]
    assert act(cast, workload, "extend", expires_at=clock.after(minutes=30)).status_code == 202


def test_maintenance_and_bookings_never_overlap(cast):
    booking = book(cast)
    refusal = post_window(cast).json()
    assert (refusal["code"], refusal["bookings"]) == ("capacity_unavailable", [booking.pk])
    window = plan(cast, end=3, starts_at=refusal["next_available"])
    later = post_booking(cast, 1, 2.5, 4).json()["next_available"]
    assert datetime.fromisoformat(later) == window.ends_at


def test_bad_terms_are_refused_by_field(cast):
    for field, terms in [
        ("nodes", {"nodes": ["absent"]}),
        ("nodes", {"nodes": ["node-0"], "product": cast.product.slug}),
        ("message", {"message": ""}),
        ("ends_at", {"end": 0.5}),
    ]:
        assert list(post_window(cast, **terms).json()["errors"]) == [field]


def test_the_admin_plans_maintenance_and_books(cast):
    browser = cast.browser("operator")
    times = {name: at.isoformat(" ") for name, at in period(1, 2).items()}
    units = {"project": cast.project.pk, "product": cast.product.pk, "count": 1}
    assert submit(browser, "/admin/gpu/booking/add/", **units, **times).status_code == 302
    refused = submit(browser, "/admin/gpu/maintenancewindow/add/", message="Fans.", **times)
    assert "would take GPUs from booking" in refused.text
    chosen = {"action": "cancel", "_selected_action": cast.project.bookings.get().pk}
    browser.post("/admin/gpu/booking/", chosen)
    submit(browser, "/admin/gpu/maintenancewindow/add/", message="Fans.", **times)
    assert MaintenanceWindow.objects.get().state == "planned"


def test_the_commands_plan_change_and_cancel(cast, command):
    times = [f"--{name.replace('_', '-')}={at.isoformat()}" for name, at in period(1, 2).items()]
    plan_it = ("maintenance", "plan", "main", "--node=node-1", "--message=Fans.", *times)
    number = command(*plan_it, who="operator").out.strip()
    command("maintenance", "set", number, "--message=New fans.", who="operator")
    assert "New fans." in command("maintenance").out
    command("maintenance", "cancel", number, who="operator")
    assert MaintenanceWindow.objects.get().state == "cancelled"

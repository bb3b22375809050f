"""The order of a project's queue. Admission, positions, the forecast and the pages agree on it."""

import random
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gpu.actions.records import lock_project
from gpu.actions.workloads.admission import serve_queue
from gpu.controllers.periodic.products import review_product
from gpu.models import AuditEvent, Grant, Project, Run, Workload
from gpu.models.workloads.positions import recent_use
from gpu.rules.quota.entitlement import ResourceRequest
from gpu.rules.quota.queues import HEAD_SIZE
from gpu.rules.scheduling.queue_order import MIN_SECONDS, Turns
from gpu.selectors.scheduling.snapshots import scheduling_snapshot_of
from gpu.selectors.workloads.admission import evaluate_admission
from tests.support.data.builders import SLICE
from tests.support.data.ledger import held
from tests.support.data.queues import lengthen_queue

JOB = {"kind": "job", "command": "true", "queue": True}


def entry(owner, units=1, product="gpu", priority=0, also=None):
    options = [entry(owner, units, each) for each in (product, also)] if also else []
    return ResourceRequest(product, units, {}, owner=owner, priority=priority, options=options)


@pytest.mark.parametrize(
    ("entries", "use", "order"),
    [
        ([entry(1), entry(1), entry(2)], None, [0, 1, 2]),
        ([entry(1), entry(1), entry(2), entry(2)], {}, [0, 2, 1, 3]),
        ([entry(1), entry(2), entry(2)], {("gpu", 1): 3600}, [1, 2, 0]),
        ([entry(1, 2), entry(2), entry(2), entry(2), entry(1)], {}, [0, 1, 2, 3, 4]),
        ([entry(1, priority=1), entry(2)], {("gpu", 1): 3600}, [0, 1]),
        ([entry(1), entry(2)], {("other", 1): 3600}, [0, 1]),
        ([entry(1), entry(1, product="b"), entry(2)], {("gpu", 1): 1}, [1, 2, 0]),
    ],
    ids=["fifo", "in turns", "least use", "by units", "moved", "by product", "between products"],
)
def test_whose_turn_it_is(entries, use, order):
    turns, taken = Turns(entries, use), []
    for index in turns:
        turns.charge(index, entries[index].product)
        taken.append(index)
    assert taken == order


@pytest.mark.parametrize(
    ("second", "use", "order"),
    [
        (entry(2, product="b"), {}, [0, 1]),
        (entry(2, product="b"), {("b", 1): 1}, [1, 0]),
        (entry(2, product="b", also="gpu"), {("b", 1): 2, ("gpu", 2): 1}, [1, 0]),
    ],
    ids=["older", "used it more", "each is next on its own"],
)
def test_one_with_a_choice_keeps_to_the_order_of_its_other_product(second, use, order):
    assert list(Turns([entry(1, also="b"), second], use)) == order


@pytest.fixture
def full(cast):
    cast.launch("one", "lead", kind="job", command="true")
    cast.launch("two", "lead", kind="job", command="true")
    return cast


def used(cast, who, hours, days_ago=1, **spec):
    start = timezone.now() - timedelta(days=days_ago)
    run = held(cast, start, hours, who=who).run
    times = {"held_from": start, "held_until": start + timedelta(hours=hours)}
    Run.objects.filter(pk=run.pk).update(terms={"slug": SLICE.slug}, spec=run.spec | spec, **times)


def listed(cast, who="tenant"):
    return cast.api(who).get("/api/v1/projects/lab/queue/", {"page_size": 200}).json()["results"]


def order(cast):
    return [each["name"] for each in listed(cast)]


def grow(cast):
    """Grant one more unit, and return the name of the workload that gets it."""
    before = set(Workload.objects.queued())
    Grant.objects.update(count=Workload.objects.holding().count() + 1)
    serve_queue(lock_project(cast.project.pk))
    (admitted,) = before - set(Workload.objects.queued())
    return admitted.name


def test_a_short_job_does_not_wait_behind_a_teammates_sweep(full):
    lengthen_queue(full.launch("sweep", **JOB), 5 * HEAD_SIZE)
    assert full.launch("short", "teammate", **JOB).queue_position == 2
    assert [grow(full), grow(full)] == ["sweep", "short"]


def test_with_fifo_it_does(full):
    changed = full.api("operator").patch("/api/v1/projects/lab/", {"queue_order": "fifo"})
    assert changed.json()["queue_order"] == "fifo"
    used(full, "tenant", 9)
    for name, who in (("a", "tenant"), ("b", "tenant"), ("c", "teammate")):
        full.launch(name, who, **JOB)
    assert order(full) == [grow(full) for _ in "abc"] == ["a", "b", "c"]


@pytest.mark.parametrize("value", ["", "lifo", None])
def test_an_unknown_order_is_refused(cast, value):
    body = {"queue_order": value}
    refused = cast.api("operator").patch("/api/v1/projects/lab/", body, format="json")
    assert list(refused.json()["errors"]) == ["queue_order"]


def test_use_is_the_last_week_within_entitlement_and_each_run_has_a_minimum(full):
    used(full, "tenant", 2, gpus=2, workers=3)
    used(full, "tenant", 0.01)
    used(full, "tenant", 5, preemptible=True)
    used(full, "teammate", 25, days_ago=8)
    used(full, "viewer", 5, days_ago=9)
    use = {
        who: recent_use(full.project.pk).get((SLICE.slug, u.pk)) for who, u in full.users.items()
    }
    assert (use["tenant"], use["lead"]) == (12 * 3600 + MIN_SECONDS, 2 * MIN_SECONDS)
    assert (round(use["teammate"] / 3600), use["viewer"]) == (1, None)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_positions_the_forecast_and_admission_agree(full, seed):
    dice, members = random.Random(seed), ["tenant", "teammate", "lead"]
    for who in members:
        used(full, who, dice.choice([0.2, 0.5, 0.9]))
        lengthen_queue(full.launch(who, who, **JOB), dice.choice([2, HEAD_SIZE + 1]))
    moved = dice.choice(Workload.objects.queued())
    full.api("lead").post(f"/api/v1/workloads/{moved.pk}/move-to-front/")
    review_product(full.product.pk)

    shown = full.api().get("/api/v1/workloads/", {"state": "queued"}).json()["results"]
    shown.sort(key=lambda each: each["queue_position"])
    assert [each["ahead"] for each in shown] == list(range(len(shown)))
    names = [each["name"] for each in shown]
    assert names[0] == moved.name
    assert order(full) == names == [grow(full) for _ in names]


def test_many_gpus_at_once_go_to_the_front_of_that_order(full):
    used(full, "teammate", 2)
    for who in ("tenant", "teammate"):
        lengthen_queue(full.launch(who, who, **JOB), 2 * HEAD_SIZE)
    expected = order(full)
    Grant.objects.update(count=2 + 18)
    serve_queue(lock_project(full.project.pk))
    assert order(full) == expected[18:]


def test_a_launch_that_comes_first_and_fits_need_not_queue(cast):
    cast.launch("one", **JOB)
    large = cast.stopped("large", kind="job", command="true")
    Workload.objects.filter(pk=large.pk).update(state="queued", units=2, holds_place=True)
    assert cast.post("mine").status_code == 409
    assert cast.launch("theirs", "teammate").state == "pending"


def test_a_queue_that_time_has_reordered_is_served_again(cast):
    cast.launch("one", "lead")
    large = cast.stopped("large", kind="job", command="true")
    Workload.objects.filter(pk=large.pk).update(state="queued", units=2, holds_place=True)
    assert cast.launch("small", "lead", **JOB).state == "queued"
    assert not scheduling_snapshot_of(cast.product).due
    used(cast, "tenant", 5)
    assert scheduling_snapshot_of(cast.product).due == {cast.project.pk}


def test_a_fair_launch_reads_no_more_with_a_longer_queue(full):
    firsts = [full.launch(who, who, **JOB) for who in ("tenant", "teammate")]
    counts, api = [], full.api()
    api.get("/api/v1/projects/")
    for length in (HEAD_SIZE, 200):
        for first in firsts:
            lengthen_queue(first, length)
        with CaptureQueriesContext(connection) as queries:
            assert api.post("/api/v1/workloads/", full.body(f"n{length}", **JOB)).status_code == 201
        counts.append((len(queries), len(evaluate_admission(full.project))))
    assert counts == [(counts[0][0], 2 * HEAD_SIZE)] * 2


@pytest.mark.parametrize("queue_order", ["fair", "fifo"])
def test_an_admin_moves_a_launch_to_the_front_until_it_starts(full, queue_order):
    Project.objects.update(queue_order=queue_order)
    *_, b, c = (full.launch(name, **JOB) for name in "abc")
    for workload in (b, c, c):
        moved = full.api("lead").post(f"/api/v1/workloads/{workload.pk}/move-to-front/")
        assert (moved.status_code, moved.json()["queue_position"]) == (202, 1)
    assert order(full) == ["c", "b", "a"]
    assert AuditEvent.objects.filter(action="workload.move_to_front").count() == 2
    assert c.events.last().message == "lead moved it to the front of the queue."
    for verb, body in (("stop", {}), ("start", {"queue": True})):
        full.api().post(f"/api/v1/workloads/{c.pk}/{verb}/", body)
    assert [grow(full) for _ in "abc"] == ["b", "a", "c"]


def test_only_what_is_in_the_queue_can_be_moved(full):
    running = Workload.objects.get(name="one")
    for workload in (running, full.launch("later", after=[str(running.pk)], **JOB)):
        refused = full.api("lead").post(f"/api/v1/workloads/{workload.pk}/move-to-front/")
        assert (refused.status_code, refused.json()["code"]) == (409, "invalid_state")


def test_the_page_and_the_command_say_why(full, command):
    assert "Nothing is queued" in full.browser().get("/projects/lab/queue/").text
    used(full, "tenant", 3)
    heavy = full.launch("heavy", **JOB)
    full.launch("light", "teammate", **JOB)
    assert [(e["position"], e["recent_hours"]) for e in listed(full)] == [(1, 0), (2, 3)]
    page = full.browser().get("/projects/lab/queue/").text
    assert page.index("teammate has used 0.0 hours") < page.index("tenant has used 3.0 hours")
    assert "Move to front" not in page
    assert "tenant has used 3.0 hours" in command("queue").out

    command("queue", "front", "heavy", who="lead")
    first = listed(full)[0]
    assert (first["name"], first["why"]) == (heavy.name, "It was moved to the front.")
    light = Workload.objects.get(name="light")
    full.browser("lead").post(f"/workloads/{light.pk}/move-to-front/")
    assert order(full) == ["light", "heavy"]


def test_a_private_project_shows_a_member_only_their_own_places(full):
    Project.objects.update(private=True)
    full.launch("theirs", "teammate", **JOB), full.launch("mine", **JOB)
    assert [(each["name"], each["position"]) for each in listed(full)] == [("mine", 2)]
    assert "teammate" not in full.browser().get("/projects/lab/queue/").text
    assert len(listed(full, "lead")) == 2

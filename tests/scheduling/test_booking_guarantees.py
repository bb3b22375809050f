"""Who gets a booking's GPUs, and what puts them at risk. There are four, and two are granted."""

from dataclasses import replace

import pytest

from gpu.models import Booking, ClusterStatus, Grant, Product, Project, Run, Workload
from tests.support.data.bookings import book, decide, period, post_booking, wait
from tests.support.data.builders import product_spec_of
from tests.support.data.stops import HOUR, act

WHOLE = product_spec_of("whole", node_labels={"gpu": "t4"}, per_node=2)
JOB = {"kind": "job", "command": "true"}


@pytest.fixture(autouse=True)
def _four_gpus(cast):
    cast.count(total=4, free=4)


def bookings_in_use():
    return dict(Workload.objects.holding().values_list("name", "spec__booking"))


def test_an_operators_repeated_request_books_once(cast):
    terms = period(1, 2)
    assert book(cast, **terms) == book(cast, **terms)


def test_queued_launches_use_a_booking_after_those_that_name_it(cast, clock):
    Grant.objects.all().delete()
    booking = book(cast, 2).pk
    cast.launch("first", queue=True)
    cast.launch("second", queue=True)
    cast.launch("named", booking=booking)
    wait(cast, clock, hours=1)
    assert bookings_in_use() == {"first": booking, "named": booking}


def test_nothing_is_put_in_a_booking_whose_end_would_harm_it(cast, clock):
    Grant.objects.all().delete()
    cast.launch("queued", queue=True)
    booking = book(cast, 4, 0, 0.15).pk
    cast.launch("long", max_runtime=HOUR, queue=True, **JOB)
    cast.launch("short", max_runtime=300, queue=True, **JOB)
    wait(cast, clock, seconds=2)
    assert bookings_in_use() == {"short": booking}


def test_one_member_cannot_ask_for_all_of_a_projects_bookings(cast, monkeypatch):
    monkeypatch.setattr("gpu.actions.scheduling.bookings.MAX_REQUESTED_BY_MEMBER", 1)
    first = book(cast, 1, who="tenant")
    assert "the most for one member" in post_booking(cast, 2, who="tenant").json()["detail"]
    assert [post_booking(cast, n, who="lead").status_code for n in (1, 2)] == [201, 201]
    decide(cast, first, "confirm")
    assert post_booking(cast, 2, who="tenant").status_code == 201


def test_a_members_own_booking_is_not_used_by_a_classmates_launch(cast):
    Grant.objects.all().delete()
    Project.objects.update(private=True)
    personal = book(cast, 2, 0, who="teammate")
    decide(cast, personal, "confirm")
    cast.launch("classmate", queue=True)
    cast.launch("own", who="teammate")
    assert bookings_in_use() == {"own": personal.pk}
    common = book(cast, 1, 0)
    assert bookings_in_use() == {"own": personal.pk, "classmate": common.pk}


def test_work_that_outlasts_its_grant_takes_nothing_from_a_booking(cast, clock, run):
    run("old")
    Grant.objects.update(ends_at=clock.after(hours=1))
    cast.launch("booked", booking=book(cast, 1).pk)
    wait(cast, clock, hours=1)
    assert cast.states() == {"old": "running", "booked": "pending"}


@pytest.mark.parametrize(("verb", "state"), [("start", "stopped"), ("retry", "failed")])
def test_an_array_runs_on_the_projects_quota_once_its_booking_is_over(cast, verb, state):
    booking = book(cast)
    body = cast.body("sweep", command="true", count=2, booking=booking.pk)
    array = cast.api().post("/api/v1/arrays/", body).json()["id"]
    decide(cast, booking, "cancel")
    Workload.objects.update(state=state)
    assert cast.api().post(f"/api/v1/arrays/{array}/{verb}/").status_code == 202
    assert list(bookings_in_use().values()) == [None, None]


def test_a_stuck_workloads_gpu_cannot_be_booked(cast, run):
    act(cast, run(), "stop")
    assert post_booking(cast, 4, 3, 4, who="tenant").status_code == 201
    Workload.objects.update(reason="cleanup_blocked")
    assert post_booking(cast, 4).json()["available"] == 3


def test_a_launch_says_when_no_machine_has_room_for_it(cast, clock, run):
    cast.product = cast.add_product(WHOLE)
    cast.count(total=2, free=2, nodes=2, product=WHOLE.slug)
    run("here", product=WHOLE.slug)
    Run.objects.filter(workload=run("there", product=WHOLE.slug)).update(node="node-1")
    launch = cast.launch("wide", product=WHOLE.slug, gpus=2, booking=book(cast, 2).pk)
    assert "at most 1 on one" in launch.message
    wait(cast, clock, hours=1)
    assert cast.states()["wide"] == "queued"
    Run.objects.update(node="node-1")
    wait(cast, clock, seconds=2)
    assert cast.states()["wide"] == "pending"


def test_a_product_on_the_same_cards_cannot_quietly_take_booked_gpus(cast, clock, run):
    cast.product = cast.add_product(WHOLE)
    cast.count(total=4, free=4, product=WHOLE.slug)
    book(cast)
    twin = cast.add_product(replace(WHOLE, slug="twin", name="Twin"))
    figures = ClusterStatus.objects.get().capacity[WHOLE.slug]
    ClusterStatus.objects.update(capacity={WHOLE.slug: figures, twin.slug: figures})
    run(product=twin.slug)
    Product.objects.filter(pk=twin.pk).update(enabled=False)
    wait(cast, clock, seconds=2)
    assert Booking.objects.get().missing == 1
    assert "shares its cards" in post_booking(cast, 2).json()["detail"]
    refused = cast.api("operator").patch("/api/v1/products/twin/", {"enabled": True})
    assert list(refused.json()["errors"]) == ["enabled"]


def test_launches_that_the_calendar_treats_differently_are_in_different_queue_groups(cast):
    Grant.objects.all().delete()
    for name, terms in {"plain": {}, "lease": {"lease": 600}, "slow": {"grace_period": 90}}.items():
        cast.launch(name, queue=True, **terms)
    assert len(set(Workload.objects.values_list("queue_group", flat=True))) == 3

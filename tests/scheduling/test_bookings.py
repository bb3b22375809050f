"""Bookings in the database. The cluster has four GPUs, and the project is granted two."""

from datetime import datetime

import icalendar
import pytest

from gpu.controllers.periodic.lending import review_loans
from gpu.controllers.periodic.products import review_product
from gpu.models import (
    AuditEvent,
    Booking,
    Cluster,
    ClusterStatus,
    Grant,
    Membership,
    Product,
    Project,
    Workload,
)
from gpu.selectors.quota.snapshots import catalog_of, quota_snapshot_of
from tests.support.data.bookings import book, decide, period, post_booking, wait
from tests.support.data.departments import add_departments
from tests.support.data.stops import HOUR, act, fate, shown
from tests.usage.utilisation.scenes import A100

PAGE = "/projects/lab/bookings/"


@pytest.fixture(autouse=True)
def _four_gpus(cast):
    cast.count(total=4, free=4)


def rivals(cast, count=4, start=1, end=2):
    return book(cast, count, start, end, project="rival")


def stop_of(cast, workload):
    seen = shown(cast, workload)
    return seen["stop_reason"], seen["stops_at"] and datetime.fromisoformat(seen["stops_at"])


def test_a_member_asks_and_an_operator_confirms(cast):
    terms = period(1, 2)
    booking = book(cast, 3, who="tenant", **terms)
    assert (booking.state, book(cast, 3, who="tenant", **terms)) == ("requested", booking)
    assert "waiting to be confirmed" in cast.told("operator", "booking")[0]
    assert [decide(cast, booking, "confirm").json()["state"] for _ in "12"] == ["confirmed"] * 2
    assert len(cast.told("tenant", "booking")) == 1
    assert [decide(cast, booking, "cancel").json()["state"] for _ in "12"] == ["cancelled"] * 2
    assert decide(cast, booking, "confirm").json()["code"] == "invalid_state"
    events = AuditEvent.objects.filter(action__startswith="booking").order_by("pk")
    assert [each.action.partition(".")[2] for each in events] == ["create", "confirm", "cancel"]


def test_bookings_never_exceed_the_hardware_and_a_refusal_gives_a_time_that_works(cast):
    asked, first = book(cast, 2, who="tenant"), rivals(cast, 3)
    refusal = decide(cast, asked, "confirm").json()
    assert (refusal["code"], refusal["available"]) == ("capacity_unavailable", 1)
    assert datetime.fromisoformat(refusal["next_available"]) == first.ends_at
    assert book(cast, 2, end=3, starts_at=refusal["next_available"]).state == "confirmed"
    assert post_booking(cast, 5).json()["next_available"] is None


def test_no_booking_is_confirmed_over_work_that_was_not_told(cast, run):
    run("endless")
    run("leased", lease=3 * HOUR)
    assert post_booking(cast, 4, 5, 6).json()["next_available"] is None
    refusal = post_booking(cast, 3).json()
    assert book(cast, 3, end=4, starts_at=refusal["next_available"]).state == "confirmed"
    assert cast.told("tenant", "stopping") == []


def test_a_manager_confirms_up_to_the_allocation(cast):
    add_departments(cast)
    cast.count(total=8, free=8)
    first, second = book(cast, 3, who="tenant"), book(cast, 2, who="tenant")
    assert len(cast.told("manager", "booking")) == 2
    assert cast.told("operator", "booking") == []
    assert (
        cast.browser("manager")
        .post(f"/bookings/{first.pk}/confirm/", follow=True)
        .context["department"]
    )
    assert decide(cast, second, "confirm", "manager").json()["code"] == "allocation_exceeded"
    assert decide(cast, second, "confirm").status_code == 200


def test_a_launch_waits_for_its_booking_needs_no_grant_and_ends_with_it(cast, clock):
    Grant.objects.all().delete()
    booking = book(cast, 2)
    first, second, third = (cast.launch(n, booking=booking.pk, max_wait=60) for n in "abc")
    assert (first.state, first.reason) == ("queued", "waiting_for_booking")
    review_product(cast.product.pk)
    assert datetime.fromisoformat(shown(cast, first)["expected_start"]) == booking.starts_at

    wait(cast, clock, hours=1)
    assert cast.states() == {"a": "pending", "b": "pending", "c": "queued"}
    assert stop_of(cast, second) == ("booking_ended", booking.ends_at)
    assert cast.post("d", booking=booking.pk).json()["limited_by"] == "booking"
    project = Project.objects.get(slug="lab")
    hard = quota_snapshot_of(project, catalog_of(project)).wanted_quota
    assert hard[cast.product.quota_key] == "2"

    Workload.objects.update(wait_until=None)
    wait(cast, clock, hours=1)
    assert (fate(first), Booking.objects.get().state) == (("stopped", "booking_ended"), "ended")
    assert shown(cast, third)["reason"] == "booking_ended"
    assert act(cast, third, "start", queue=True).json()["booking"] is None


def test_a_switch_drops_a_booking_that_can_no_longer_be_used(cast):
    cast.add_product(A100, 2)
    cast.count(total=4, free=4, product="a100")
    workload = cast.launch(product="a100", booking=book(cast, 2, product="a100").pk)
    Booking.objects.update(state="cancelled")
    switched = act(cast, workload, "switch", product="a100", gpus=2)
    assert (switched.status_code, switched.json()["booking"]) == (202, None)


def test_a_launch_in_a_booking_passes_a_long_queue_of_the_same_size(cast, clock):
    booking = book(cast, 1)
    for number in range(13):
        cast.launch(f"plain-{number}", queue=True)
    cast.launch("booked", booking=booking.pk)
    wait(cast, clock, hours=1)
    assert [cast.states()[name] for name in ("booked", "plain-2")] == ["pending", "queued"]


def test_an_array_waits_for_its_booking_and_fills_it(cast, clock):
    body = cast.body("sweep", command="true", count=5, booking=book(cast, 3).pk)
    assert cast.api().post("/api/v1/arrays/", body).status_code == 201
    wait(cast, clock, hours=1)
    assert sorted(cast.states().values()) == ["pending"] * 3 + ["queued"] * 2
    wait(cast, clock, hours=1)
    assert set(cast.states().values()) == {"releasing", "stopped"}


def test_a_launch_that_would_be_refused_uses_the_projects_active_booking(cast):
    booking = book(cast, 1, start=0)
    used = [cast.launch(name).definition.booking for name in "abc"]
    assert (used, cast.post("d").json()["code"]) == ([None, None, booking.pk], "quota_exceeded")
    (line,) = cast.api().get("/api/v1/projects/lab/entitlements/").json()["results"]
    assert [line[name] for name in ("limit", "booked", "used", "free")] == [3, 1, 3, 0]


def test_in_a_private_project_only_a_teachers_booking_is_for_everyone(cast):
    Project.objects.update(private=True)
    personal, common = book(cast, who="teammate"), book(cast, who="lead")
    listed = cast.api().get("/api/v1/bookings/").json()["results"]
    assert [each["id"] for each in listed] == [common.pk]
    assert list(cast.post(booking=personal.pk).json()["errors"]) == ["booking"]
    assert cast.launch(booking=common.pk).reason == "waiting_for_booking"


def test_other_work_ends_in_time_or_is_told_or_waits(cast, clock, run):
    Grant.objects.update(count=4)
    booking, job = rivals(cast, 3), {"kind": "job", "command": "true"}
    beside, told = run("beside"), run("told")
    assert "would be stopped at" in str(
        cast.api().post("/api/v1/workloads/preview/", cast.body("new")).json()["warnings"]
    )
    long = cast.launch("long", max_runtime=2 * HOUR, **job)
    assert cast.launch("short", max_runtime=600, **job).state == "pending"
    assert (long.state, long.reason) == ("queued", "reserved_for_booking")
    assert stop_of(cast, told) == ("reserved_for_booking", booking.starts_at)
    wait(cast, clock, seconds=1)
    assert cast.told("tenant", "stopping") == ["told will be stopped in 1 hour"]

    wait(cast, clock, hours=1)
    assert (fate(told), fate(beside)) == (("stopped", "reserved_for_booking"), None)
    assert fate(Workload.objects.get(name="short")) == ("queued", "reserved_for_booking")
    wait(cast, clock, hours=1)
    assert cast.states()["long"] == "pending"


def test_a_job_that_waits_until_it_cannot_finish_goes_back_to_the_queue(cast, clock):
    rivals(cast)
    job = cast.launch(kind="job", command="true", max_runtime=1800)
    Workload.objects.update(reason="waiting_for_gpu")
    wait(cast, clock, minutes=31)
    wait(cast, clock, seconds=2)
    assert fate(job) == ("queued", "reserved_for_booking")


def test_a_lease_cannot_be_extended_into_booked_gpus(cast, clock, run):
    workload, booking = run(lease=600), rivals(cast)
    refused = act(cast, workload, "extend", expires_at=clock.after(hours=3))
    assert "booked from then on" in refused.json()["errors"]["expires_at"][0]
    assert act(cast, workload, "extend", expires_at=clock.after(minutes=30)).status_code == 202
    decide(cast, booking, "cancel")
    rivals(cast, 3)
    assert act(cast, workload, "extend", expires_at=clock.after(hours=3)).status_code == 202
    assert [stop["reason"] for stop in shown(cast, workload)["pending_stops"]] == ["lease_ended"]


def test_a_cancellation_lifts_others_stops_and_ends_its_own_work(cast, clock, run):
    booking = book(cast, 4)
    told, waiting = run("told"), cast.launch("waiting", booking=booking.pk)
    decide(cast, booking, "cancel", "lead")
    assert (stop_of(cast, told), shown(cast, waiting)["state"]) == ((None, None), "stopped")
    active = book(cast, 1, 0, 9)
    inside = run("inside", booking=active.pk)
    decide(cast, active, "cancel")
    assert stop_of(cast, inside)[1] <= clock.now() + cast.project.grace


def test_the_holder_and_the_operator_hear_of_lost_hardware(cast, clock):
    decide(cast, book(cast, 4, who="tenant"), "confirm")
    cast.count(total=3, free=3)
    wait(cast, clock, seconds=2)
    wait(cast, clock, seconds=2)
    for who in ("tenant", "operator"):
        assert sum("may lack 1" in title for title in cast.told(who)) == 1
    assert "booking_at_risk" in cast.api("operator").get("/api/v1/overview/").text
    cast.count(total=4, free=4)
    wait(cast, clock, seconds=2)
    assert "all its GPUs again" in cast.told("tenant")[-1]


def test_borrowers_leave_before_a_booking_and_return_if_it_is_unused(cast, clock, run):
    Product.objects.update(lend_idle=True)
    book(cast, 4)
    loan = cast.launch("loan", preemptible=True)
    review_loans(cast.product.pk)
    loan.runs.update(node="node-0")
    wait(cast, clock, minutes=59)
    review_loans(cast.product.pk)
    assert fate(loan) == ("queued", "preempted")
    cast.launch("next", preemptible=True)
    for minutes, state in ((29, "queued"), (3, "pending")):
        wait(cast, clock, minutes=minutes)
        review_loans(cast.product.pk)
        assert cast.states()["next"] == state
    assert "lent out" in cast.told("lead", "booking")[-1]


def test_archiving_a_project_frees_its_booking_and_the_reviews_end(cast, clock):
    book(cast)
    cast.api("operator").post("/api/v1/projects/lab/archive/")
    wait(cast, clock, seconds=2)
    wait(cast, clock, seconds=2)
    assert Booking.objects.get().state == "cancelled"
    assert not ClusterStatus.objects.get().has_calendar


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (Project, {"local_queue": "main"}),
        (Project, {"quota_mode": "external"}),
        (Cluster, {"quota_mode": "external"}),
        (ClusterStatus, {"error": "It does not answer."}),
    ],
)
def test_booking_says_where_it_is_unavailable(cast, model, change):
    model.objects.update(**change)
    assert "unavailable" in post_booking(cast).json()["detail"]
    assert cast.browser().get(PAGE).status_code == 200


def test_bad_terms_are_refused_by_field(cast):
    for field, terms in [
        ("count", {"count": 0}),
        ("starts_at", {"start": -1}),
        ("starts_at", {"starts_at": "0001-01-01T00:00:00Z"}),
        ("ends_at", {"end": 1}),
        ("ends_at", {"ends_at": "9999-01-01T00:00:00Z"}),
    ]:
        assert list(post_booking(cast, **terms).json()["errors"]) == [field]
    for number in (rivals(cast).pk, 10**30):
        assert list(cast.post(booking=number).json()["errors"]) == ["booking"]


def test_the_page_shows_what_is_free_and_takes_a_request(cast):
    rivals(cast, 3, 24, 48)
    browser = cast.browser()
    days = browser.get(PAGE).context["days"]
    assert {cell.free for _, cells in days for cell in cells} - {None} == {1, 4}
    times = {name: f"{at:%Y-%m-%dT%H:%M}" for name, at in period(25, 26).items()}
    assert "next start that would work" in browser.post(PAGE, {"count": 2, **times}).text
    assert browser.post(PAGE, {"count": 1, **times}).status_code == 302

    booking = cast.project.bookings.get()
    launch = f"/projects/lab/catalog/{cast.product.slug}/?kind=service"
    assert f'value="{booking.pk}" selected' in browser.get(f"{launch}&booking={booking.pk}").text
    browser.post(launch, {"name": "class", "image": cast.body()["image"], "booking": booking.pk})
    assert Workload.objects.get().reason == "waiting_for_booking"


def test_the_feed_keeps_text_as_text_and_works_only_for_a_member(cast):
    booking = book(cast, note="Lab 1;\r\nEND:VEVENT, " + "ünï" * 30)
    url, app = cast.browser().get(PAGE).context["feed"], cast.browser("anonymous")
    feed = app.get(url).content
    assert max(map(len, feed.split(b"\r\n"))) <= 75
    (event,) = icalendar.Calendar.from_ical(feed).walk("VEVENT")
    assert (event.start, event["status"]) == (booking.starts_at, "CONFIRMED")
    assert event["description"].endswith("Lab 1; END:VEVENT, " + "ünï" * 30)
    assert app.get(url[:-1]).status_code == app.get(url.replace("lab", "rival")).status_code == 404
    Membership.objects.filter(user=cast.users["tenant"]).delete()
    assert app.get(url).status_code == 404


def test_the_commands_book_launch_and_cancel(cast, command):
    times = [f"--{name.replace('_', '-')}={at.isoformat()}" for name, at in period(1, 2).items()]
    product = f"--product={cast.product.slug}"
    number = command("bookings", "create", product, "--count=3", *times).out.strip()
    command("bookings", "confirm", number, who="operator")
    free = command("bookings", "free", product, "--json").json()
    assert [each["free"] for each in free] == [4, 1, 4]
    assert "confirmed" in command("bookings").out
    command("run", "--booking", number, "--image", cast.body()["image"], "--", "true")
    assert Workload.objects.get().reason == "waiting_for_booking"
    assert "BEGIN:VEVENT" in command("bookings", "ical").out
    command("bookings", "cancel", number, "--yes")
    assert Booking.objects.get().state == "cancelled"

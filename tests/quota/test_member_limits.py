"""Each member's own GPU-hours and storage, and a membership's end."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from gpu.actions.projects.end_dates import warn_of_end
from gpu.controllers.periodic import memberships, stops
from gpu.models import ScheduledStop
from gpu.rules.quota.member_hours import HoursPeriod, MemberHours
from tests.support.data.ledger import held
from tests.support.data.stops import fate, shown

LAB = "/api/v1/projects/lab/"
HOUR = timedelta(hours=1)
NOON = datetime(2027, 3, 28, 12, tzinfo=UTC)


def configure(cast, **settings):
    response = cast.api("lead").patch(LAB, settings)
    assert response.status_code == 200, response.json()


def change_member(cast, who, **fields):
    return cast.api("lead").patch(f"{LAB}members/{who}/", fields)


def review():
    for due in memberships.memberships_to_review(timezone.now()):
        memberships.review(due)


@pytest.fixture
def spent(cast):
    """`tenant` has used their two hours, and has a workload that holds a GPU."""
    running = cast.launch("running")
    held(cast, timezone.now() - 3 * HOUR, hours=2)
    configure(cast, member_gpu_hours=2, member_hours_period="total")
    return running


def test_a_week_runs_from_monday_in_the_accounting_zone():
    week = HoursPeriod.WEEK.around(NOON, ZoneInfo("Europe/Paris"))
    # Clocks went forward on that Sunday.
    assert (week.start.isoformat(), week.end - week.start) == (
        "2027-03-21T23:00:00+00:00",
        167 * HOUR,
    )


@pytest.mark.parametrize(
    ("used", "holding", "hours_to_go"), [(0, 2, 4), (8, 1, 2), (3, 0, 12), (10, 1, 12)]
)
def test_hours_are_reviewed_when_they_run_low_run_out_or_start_again(used, holding, hours_to_go):
    hours = MemberHours(
        NOON, HoursPeriod.WEEK, NOON + 12 * HOUR, Decimal(10), Decimal(used), holding
    )
    assert hours.next_change == NOON + hours_to_go * HOUR


def test_used_hours_block_only_that_member_until_they_get_more(cast, spent):
    refused = cast.post("next").json()
    assert (refused["code"], refused["limit"], refused["used"]) == ("member_hours_exceeded", 2, 2)
    queued = cast.launch("next", queue=True)
    assert (queued.state, queued.reason, queued.holds_place) == ("queued", "hours_used_up", False)
    assert "Your GPU-hours are used up" in cast.browser().get("/projects/lab/").text
    assert cast.launch("other", "teammate").state == "pending"

    review()
    assert spent.run.stops.get().reason == "hours_used_up"
    assert change_member(cast, "tenant", gpu_hours=10).json()["gpu_hours"] == 10
    review()
    queued.refresh_from_db()
    assert queued.reason == "waiting_for_entitlement"
    assert not spent.run.stops.exists()


def test_a_workload_is_stopped_after_a_warning_once_the_hours_are_used(cast, spent):
    review()
    assert cast.told("tenant") == [
        "running will be stopped in 15 minutes",
        "You have used your 2 GPU-hours in all in Lab",
    ]
    ScheduledStop.objects.update(at=timezone.now(), due_at=timezone.now())
    stops.process_due_stop(*stops.stops_due(timezone.now()))
    spent.refresh_from_db()
    assert (spent.ending_status.state, spent.reason) == ("stopped", "hours_used_up")
    assert not cast.told("teammate")


def test_an_admin_has_no_limit_of_hours(cast):
    configure(cast, member_gpu_hours=0)
    assert cast.post().json()["code"] == "member_hours_exceeded"
    assert cast.launch(who="lead").state == "pending"


def test_a_members_storage_counts_their_home_and_leaves_the_rest_to_others(cast):
    cast.storage()
    assert (
        "member_storage" in cast.api("lead").patch(LAB, {"member_storage": "1Gi"}).json()["errors"]
    )
    configure(cast, member_storage="5Gi", home_size="2Gi")
    cast.launch(kind="notebook")
    assert cast.project.volumes.get().quantity == "2Gi"
    cast.volume(size="3Gi")
    refused = cast.api().patch(f"{LAB}volumes/data/", {"size": "4Gi"}).json()
    assert (refused["code"], refused["limit"], refused["used"]) == (
        "storage_exceeded",
        "5Gi",
        "5Gi",
    )
    assert cast.volume("theirs", "5Gi", "teammate").quantity == "5Gi"
    assert cast.volume("dataset", "50Gi", "lead").quantity == "50Gi"


def test_a_membership_ends_on_its_date_after_one_warning(cast):
    now = timezone.now()
    assert "ends_at" in change_member(cast, "tenant", ends_at=now - HOUR).json()["errors"]
    change_member(cast, "teammate", ends_at=now + 30 * 24 * HOUR)
    for _ in range(2):
        change_member(cast, "tenant", ends_at=now + HOUR)
        review()
    assert cast.told("tenant") == ["Your membership of Lab is ending"]
    assert not cast.told("teammate")
    own = cast.project.memberships.filter(user=cast.users["tenant"])
    assert own.get().review_at == now + HOUR

    cast.project.group_roles.create(group="students")
    own.update(ends_at=now, review_at=now)
    review()
    assert cast.api().get(LAB).status_code == 404
    assert cast.project.exclusions.get().user == cast.users["tenant"]


def test_a_member_is_reminded_and_their_workloads_stop_at_the_end(cast, clock):
    running, others = cast.launch(), cast.launch("others", "teammate")
    asleep = cast.launch("asleep", queue=True)
    cast.project.workloads.filter(pk=asleep.pk).update(state="stopped", reason="sleeping")
    own, now = cast.project.memberships.filter(user=cast.users["tenant"]), timezone.now()
    own.update(ends_at=now + 2 * HOUR, review_at=now)
    review()
    assert own.get().review_at == now + HOUR
    warn_of_end(own.get(), now + 2 * HOUR, now + HOUR)
    assert cast.told("tenant") == ["Your membership of Lab is ending"] * 2

    clock.skip(hours=1, minutes=56)
    assert cast.told("tenant", "stopping") == [f"{running.name} will be stopped in 4 minutes"]
    clock.skip(minutes=4)
    for workload in (running, others, asleep):
        workload.refresh_from_db()
    assert (running.ending["state"], running.reason) == ("stopped", "owner_removed")
    assert (asleep.state, asleep.reason, others.state) == ("stopped", "owner_removed", "pending")


def test_a_launch_in_the_last_week_shows_its_stop_until_the_end_is_lifted(cast):
    end = timezone.now() + 48 * HOUR
    change_member(cast, "tenant", ends_at=end)
    review()
    workload = cast.launch()
    review()
    assert not memberships.memberships_to_review(timezone.now())
    found = shown(cast, workload)
    assert (datetime.fromisoformat(found["stops_at"]), found["stop_reason"]) == (
        end,
        "owner_removed",
    )
    assert "membership ends then" in cast.browser().get(workload.get_absolute_url()).text
    change_member(cast, "tenant", ends_at=None)
    review()
    assert shown(cast, workload)["stops_at"] is None


@pytest.mark.parametrize("was_planned", [False, True])
def test_an_end_that_passed_while_the_portal_was_down_still_warns_first(cast, clock, was_planned):
    workload = cast.launch()
    change_member(cast, "tenant", ends_at=clock.after(hours=1.5))
    if was_planned:
        review()
    clock.skip(hours=2)
    assert cast.api().get(LAB).status_code == 404
    assert len(cast.told("tenant", "stopping")) == 1
    clock.skip(seconds=2)
    assert fate(workload) == ("stopped", "owner_removed")


def test_the_last_admins_workload_outlasts_their_end_date(cast, clock):
    workload = cast.launch(who="lead")
    change_member(cast, "lead", ends_at=clock.after(hours=1))
    for minutes in (0, 57, 4, 1):
        clock.skip(minutes=minutes)
    assert (fate(workload), shown(cast, workload, "lead")["stops_at"]) == (None, None)


def test_the_last_admin_outlasts_their_end_date(cast):
    change_member(cast, "teammate", role="admin")
    admins, now = cast.project.memberships.filter(role="admin"), timezone.now()
    admins.update(ends_at=now, review_at=now)
    review()
    kept = admins.get()
    assert kept.ends_at is None
    assert cast.told(kept.user.username) == ["Your membership of Lab goes on"]

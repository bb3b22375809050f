from dataclasses import replace
from datetime import UTC, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.refusals import Invalid
from gpu.rules.usage.budgets import BudgetStatus
from gpu.rules.usage.ledger import spans_in
from gpu.rules.usage.periods import month_of, parse_days, parse_month
from tests.support.data.builders import definition
from tests.support.data.ledger import at
from tests.support.data.run_snapshots import NOW, obj
from tests.usage.pods import exited, pod, running

HOUR = timedelta(hours=1)


def seconds(spans):
    return [tuple(t and (NOW - t).total_seconds() for t in (s.start, s.end)) for s in spans]


PODS = {
    "waits for a node": (pod(placed=None, phase="Pending"), []),
    "pulls its image": (pod(phase="Pending"), [(100, None)]),
    "restarts": (pod(state=exited(90, 80, 1)), [(100, None)]),
    "is in its grace period": (pod(deleted=10, state=running(90)), [(100, None)]),
    "outstays it on a lost node": (pod(deleted=70, state=running(90)), [(100, 40)]),
    "finished, and was reported late": (
        pod(policy="Never", phase="Succeeded", state=exited(90, 60), changed=1, deleted=0),
        [(100, 60)],
    ),
    "was stopped": (pod(phase="Failed", state=exited(90, 15), deleted=20), [(100, 15)]),
    "was stopped between two crashes": (
        pod(phase="Failed", state=exited(90, 80, 1), deleted=20),
        [(100, 20)],
    ),
    "was stopped before it ever started": (
        pod(policy="Never", phase="Failed", state={"terminated": {}}, deleted=20),
        [(100, 20)],
    ),
    "was evicted, and deleted much later": (
        pod(phase="Failed", reason="Evicted", state=exited(90, 70), changed=69, deleted=1),
        [(100, 69)],
    ),
    "was turned away by its node": (pod(phase="Failed", reason="OutOfcpu"), [(100, 100)]),
    "ran on a node whose clock is behind": (
        pod(policy="Never", phase="Succeeded", state=exited(130, 120)),
        [(100, 100)],
    ),
}


@pytest.mark.parametrize(("seen", "spans"), PODS.values(), ids=PODS)
def test_a_pods_span_runs_from_its_scheduling_to_its_end(seen, spans):
    assert seconds(spans_in(RunSnapshot(NOW, [seen]))) == spans


def test_a_pod_that_was_deleted_by_force_ends_then_and_one_that_left_no_time_is_not_guessed():
    departed = [pod("forced", deleted=5, state=running(90)), pod("mute", state=running(90))]
    assert seconds(spans_in(RunSnapshot(NOW, []), departed)) == [(100, 5)]


def idling(since, code=0, **parts):
    parts = {"state": running(since - 1), "lastState": exited(98, since, code)} | parts
    return pod(restartCount=1, **parts)


def removed(since, code=0):
    return idling(since, code, phase="Failed", state=exited(since - 1, 9, 143), deleted=10)


SLICE_JOBS = {
    "has not been let start": (pod(phase="Pending"), None, {}, []),
    "was let start at once": (pod(phase="Pending"), 99, {}, [(100, None)]),
    "was let start late": (pod(state=running(30)), 40, {}, [(40, None)]),
    "started before that was recorded": (pod(state=running(98)), None, {}, [(100, None)]),
    "has just finished": (idling(3), 99, {}, [(100, None)]),
    "finished during an outage": (idling(60), 99, {}, [(100, 60)]),
    "failed during an outage": (idling(60, 1), 99, {}, [(100, 60)]),
    "is on its second attempt": (idling(60, 1), 99, {"retries": 1}, [(100, None)]),
    "was removed at once": (removed(12), 99, {}, [(100, 9)]),
    "is being removed after a wait that nobody saw": (idling(60, deleted=10), 99, {}, [(100, 60)]),
    "was removed after a wait that nobody saw": (removed(60, 1), 99, {}, [(100, 60)]),
    "ended before the portal noted its start": (
        pod(
            placed=120,
            phase="Succeeded",
            deleted=10,
            restartCount=1,
            state=exited(90, 9),
            lastState=exited(98, 98),
        ),
        97,
        {},
        [(98, 98)],
    ),
    "was stopped on its second attempt": (removed(60, 1), 99, {"retries": 1}, [(100, 9)]),
    "overran during an outage": (pod(state=running(98)), 99, {"max_runtime": 8}, [(100, 90)]),
}


@pytest.mark.parametrize(
    ("seen", "sealed", "raw_spec", "spans"), SLICE_JOBS.values(), ids=SLICE_JOBS
)
def test_a_job_on_a_slice_is_not_charged_for_waiting_on_the_portal(seen, sealed, raw_spec, spans):
    job = definition(**{"kind": "job", "max_runtime": 3600} | raw_spec)
    snapshot = RunSnapshot(NOW, [obj("Deployment", "job"), seen], definition=job)
    assert seconds(spans_in(snapshot, [], sealed and NOW - timedelta(seconds=sealed))) == spans


@pytest.mark.parametrize(
    ("zone", "month", "hours"),
    [
        ("UTC", "2028-02", 29 * 24),
        ("Europe/Berlin", "2026-03", 31 * 24 - 1),
        ("Europe/Berlin", "2026-10", 31 * 24 + 1),
        ("Australia/Lord_Howe", "2026-04", 30 * 24 + 0.5),
        # Its first midnight does not exist.
        ("America/Asuncion", "2023-10", 31 * 24 - 1),
    ],
)
def test_a_month_is_as_long_as_it_really_was(zone, month, hours):
    days = parse_month(month, ZoneInfo(zone))
    assert (days.end - days.start) / HOUR == hours
    assert month_of(days.start, days.zone) == days != month_of(days.end, days.zone)


def test_the_last_day_is_included():
    days = parse_days("2026-05-01", "2026-05-01", month_of(NOW, ZoneInfo("Asia/Tokyo")))
    assert (days.start, days.end) == (at("2026-04-30T15:00"), at("2026-05-01T15:00"))


@pytest.mark.parametrize("last", ["03/04/2027", "2027-02-30", "9999-12-31", "2020-01-01", "\0"])
def test_a_day_that_is_invalid_or_out_of_order_is_refused(last):
    with pytest.raises(Invalid) as refusal:
        parse_days("2026-01-01", last, month_of(NOW, UTC))
    assert list(refusal.value.errors) == ["to"]


BUDGET_STATUS = BudgetStatus(
    NOW, Decimal(100), Decimal(), NOW - HOUR, NOW + 100 * HOUR, is_monthly=False
)


@pytest.mark.parametrize(
    ("changes", "mark", "hours_to_next"),
    [
        ({"used": Decimal(79)}, None, 100),
        ({"used": Decimal(70), "per_hour": 4}, None, 2.5),
        ({"used": Decimal(80), "per_hour": 4}, 80, 5),
        ({"used": Decimal(100), "per_hour": 4}, 100, 100),
        ({"limit": Decimal()}, 100, 100),
        ({"limit": Decimal(10**9), "per_hour": 1}, None, 24),
        ({"limit": Decimal(), "starts_at": NOW + HOUR}, None, 1),
        ({"used": Decimal(200), "ends_at": NOW}, None, None),
    ],
)
def test_a_budget_gives_its_warning_level_and_its_next_review(changes, mark, hours_to_next):
    status = replace(BUDGET_STATUS, **changes)
    assert status.warning_percent == mark
    assert status.next_change == (hours_to_next and NOW + hours_to_next * HOUR)

from datetime import timedelta

import pytest

from gpu.models import Grant, GrantRequest, Project

REQUESTS = "/api/v1/grant-requests/"


def decide(cast, request, verb, who="operator", **body):
    return cast.api(who).post(f"{REQUESTS}{request.pk}/{verb}/", body)


@pytest.fixture
def waiting(cast):
    """A launch that no grant covers, and the request for it."""
    Grant.objects.all().delete()
    return cast.ask(3, workload=cast.launch(queue=True).pk)


def test_approving_less_makes_that_grant_starts_the_launch_and_tells_both_sides(cast, waiting):
    assert cast.told("operator") == ["tenant asks for 3 of V100 slice for Lab"]
    decided = decide(cast, waiting, "approve", count=1, note="One for now.").json()
    assert (decided["state"], decided["granted"], Grant.objects.get().count) == ("approved", 1, 1)
    assert cast.states() == {"demo": "pending"}
    assert cast.told("tenant") == ["Your request for 3 of V100 slice was approved"]


def test_a_denial_needs_a_note_and_stops_the_launch_that_waited_for_it(cast, waiting):
    assert decide(cast, waiting, "deny", note=" ").status_code == 400
    decide(cast, waiting, "deny", note="Use the T4s.")
    waiting.workload.refresh_from_db()
    assert (waiting.workload.state, waiting.workload.reason) == ("stopped", "request_denied")
    assert "Use the T4s." in waiting.workload.message


def test_a_denial_keeps_a_launch_queued_if_it_can_start_without_the_grant(cast):
    last = [cast.launch(name, queue=True) for name in "abc"][-1]
    decide(cast, cast.ask(workload=last.pk), "deny", note="Wait.")
    assert cast.states()["c"] == "queued"


@pytest.mark.parametrize("first", ["approve", "deny", "withdraw"])
@pytest.mark.parametrize("second", ["approve", "deny"])
def test_a_request_is_decided_once(cast, waiting, first, second):
    decide(cast, waiting, first, **({} if first == "withdraw" else {"note": "x"}))
    late = decide(cast, waiting, second, "root", note="y").json()
    assert (late["code"], late["detail"][:12]) == ("invalid_state", "operator has")
    assert Grant.objects.count() == (first == "approve")


@pytest.mark.parametrize(
    "body",
    [
        {"count": -1},
        {"count": 0},
        {"reason": ""},
        {"reason": "x" * 1001},
        {"ends_at": "2001-01-01T00:00:00Z"},
        {"ends_at": "2099-01-01T00:00:00"},
        {"product": "nope"},
        {"workload": "00000000-0000-0000-0000-000000000000"},
    ],
    ids=lambda body: str(body)[:40],
)
def test_a_bad_request_is_refused_on_its_field(cast, body):
    good = {"project": "lab", "product": cast.product.slug, "count": 1, "reason": "Why"}
    assert list(cast.api().post(REQUESTS, good | body).json()["errors"]) == list(body)
    assert not GrantRequest.objects.exists()


@pytest.mark.parametrize("body", [{"count": 4}, {"count": 0}, {"ends_at": "2001-01-01T00:00:00Z"}])
def test_bad_terms_leave_the_request_open(cast, waiting, body):
    assert list(decide(cast, waiting, "approve", **body).json()["errors"]) == list(body)
    assert (GrantRequest.objects.get().state, Grant.objects.count()) == ("open", 0)


def test_asking_twice_makes_one_request(cast):
    assert cast.ask() == cast.ask()


def test_a_request_is_refused_where_a_grant_cannot_raise_the_external_quota(cast):
    Grant.objects.all().delete()
    Project.objects.update(quota_mode="external")
    body = {"project": "lab", "product": cast.product.slug, "count": 1, "reason": "Why"}
    assert "Ask the GPU desk" in cast.api().post(REQUESTS, body).json()["detail"]


@pytest.mark.parametrize("by_request", [True, False])
def test_a_renewal_follows_on_with_no_gap_and_is_made_once(cast, clock, by_request):
    end = clock.after(days=2)
    Grant.objects.update(starts_at=end - timedelta(days=30), ends_at=end)
    cast.launch()
    cast.api().post(f"{REQUESTS}renewal/", {"grant": cast.grant.pk})
    if by_request:
        decide(cast, GrantRequest.objects.get(), "approve")
    for _ in range(2):
        cast.api("operator").post(f"/api/v1/grants/{cast.grant.pk}/renew/")

    renewal = Grant.objects.exclude(pk=cast.grant.pk).get()
    assert (renewal.count, renewal.starts_at, renewal.ends_at) == (2, end, end + timedelta(days=30))
    assert GrantRequest.objects.get().grant == renewal
    clock.skip(days=3)
    assert (cast.told("lead"), cast.post("next").status_code) == ([], 201)


def test_a_grant_ends_while_the_request_to_renew_it_is_open(cast, clock):
    Grant.objects.update(ends_at=clock.after(hours=1))
    cast.api().post(f"{REQUESTS}renewal/", {"grant": cast.grant.pk})
    clock.skip(minutes=61)
    assert cast.post().json()["code"] == "quota_exceeded"


def test_a_renewal_that_is_approved_late_has_its_full_length(cast, clock):
    Grant.objects.update(starts_at=clock.after(days=-8), ends_at=clock.after(days=-1))
    cast.api().post(f"{REQUESTS}renewal/", {"grant": cast.grant.pk})
    clock.skip(days=5)
    decide(cast, GrantRequest.objects.get(), "approve")
    renewal = cast.grant.renewals.get()
    assert round((renewal.ends_at - clock.now()) / timedelta(days=1)) == 7


def test_a_denial_stops_neither_a_teammates_launch_nor_one_that_waits_for_its_cap(cast):
    cast.project.member_caps.create(product=cast.product, count=1)
    cast.launch("first")
    decide(cast, cast.ask(workload=cast.launch("capped", queue=True).pk), "deny", note="No.")
    Grant.objects.all().delete()
    decide(
        cast, cast.ask(workload=cast.launch("theirs", "lead", queue=True).pk), "deny", note="No."
    )
    assert cast.states() == {"first": "pending", "capped": "queued", "theirs": "queued"}


def test_one_member_cannot_use_up_the_projects_open_requests(cast, monkeypatch):
    monkeypatch.setattr("gpu.actions.quota.requests.MAX_OPEN_BY_MEMBER", 1)
    first = cast.ask(1)
    body = {"project": "lab", "product": cast.product.slug, "count": 2, "reason": "More."}
    refused = cast.api().post("/api/v1/grant-requests/", body)
    assert (refused.status_code, "most for one member" in refused.json()["detail"]) == (409, True)
    assert cast.ask(1) == first
    for count, who in [(1, "teammate"), (1, "lead"), (2, "lead")]:
        cast.ask(count, who)
    assert cast.project.requests.open().count() == 4

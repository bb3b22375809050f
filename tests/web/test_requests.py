from datetime import UTC, datetime

import pytest

from gpu.models import GrantRequest, Workload
from tests.support.builders import IMAGE

LAUNCH = "/projects/lab/catalog/v100-shared-8g/"
FORM = {"name": "third", "image": IMAGE}
ASK = FORM | {"ask": "", "ask-count": 1, "ask-reason": "A deadline", "ask-queue": "on"}


@pytest.fixture(autouse=True)
def full(cast):
    cast.launch("first"), cast.launch("second")


def test_a_refused_launch_asks_from_where_it_is_and_waits_for_approval(cast):
    browser = cast.browser()
    assert browser.post(LAUNCH, FORM).context["ask"]["count"].value() == 1
    page = browser.post(LAUNCH, ASK, follow=True)
    assert "It starts on approval" in page.text
    assert GrantRequest.objects.get().workload == Workload.objects.get(name="third", state="queued")


def test_a_bad_request_keeps_what_was_typed_and_queues_nothing(cast):
    page = cast.browser().post(LAUNCH, ASK | {"ask-ends_at": "2001-01-01"})
    assert ("in the past" in page.text, 'value="third"' in page.text) == (True, True)
    assert (Workload.objects.count(), GrantRequest.objects.count()) == (2, 0)


def test_an_end_date_is_inclusive_in_the_zone_where_it_was_typed(cast):
    browser = cast.browser()
    browser.cookies["timezone"] = "Asia/Tokyo"
    browser.post("/projects/lab/quota/ask/v100-shared-8g/", ASK | {"ask-ends_at": "2090-03-04"})
    assert GrantRequest.objects.get().ends_at == datetime(2090, 3, 4, 15, tzinfo=UTC)
    browser.cookies["timezone"] = "America/Los_Angeles"
    assert "4 Mar 2090, 07:00 PST" in browser.get("/projects/lab/quota/").text


def test_the_suggestion_covers_those_who_are_ahead_in_the_queue(cast):
    cast.launch("ahead", "teammate", queue=True)
    assert cast.browser().post(LAUNCH, FORM).context["ask"]["count"].value() == 2

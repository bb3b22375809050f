"""Many open pages cost the database nothing each, and are never all woken at once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django.contrib.sessions.models import Session

from gpu.models import User
from gpu.web.catalog.summaries import ClusterSummary
from gpu.web.common import feeds, refreshes, subscriptions
from gpu.web.common.subscribers import Subscriber, without_access
from gpu.web.common.subscriptions import BUSY, GENERAL_RATE, Broadcaster, WakeQueue


def run(coroutine):
    """Playwright may have left a loop running in this thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, asyncio.wait_for(coroutine, 30)).result()


def woken(subscribers):
    return [subscriber.user_id for subscriber in subscribers if subscriber.woken.is_set()]


def test_everyones_access_is_checked_together(cast, django_assert_num_queries):
    def subscriber(who, project=cast.project.pk):
        return Subscriber(cast.browser(who).session.session_key, cast.users[who].pk, project)

    allowed = [subscriber("tenant"), subscriber("operator"), subscriber("outsider", None)]
    outsider, disabled, signed_out = (
        subscriber("outsider"),
        subscriber("viewer", None),
        subscriber("tenant"),
    )
    User.objects.filter(username="viewer").update(is_active=False)
    Session.objects.filter(pk=signed_out.session_key).delete()
    refused = [outsider, disabled, signed_out]
    with django_assert_num_queries(3):
        assert without_access(allowed + refused) == refused


def test_pages_are_woken_in_order_and_more_signals_starve_none():
    async def scenario():
        subscribers, queue = [Subscriber("", n, None) for n in range(10)], WakeQueue(rate=100)
        start = asyncio.get_running_loop().time()
        queue.add(subscribers)
        queue.discard(subscribers[5])
        assert woken(subscribers) in ([0, 1], [0, 1, 2])
        while not subscribers[-1].woken.is_set():
            queue.add(subscribers[:3])
            await asyncio.sleep(0)
        assert woken(subscribers) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
        assert asyncio.get_running_loop().time() - start > 0.05

    run(scenario())


def test_a_notification_for_everyone_waits_for_a_busy_process_but_a_project_does_not(monkeypatch):
    async def scenario():
        broadcaster, subscribers = Broadcaster(), [Subscriber("", n, n) for n in range(50)]
        with ExitStack() as pages:
            for n, subscriber in enumerate(subscribers):
                pages.enter_context(broadcaster.listen(subscriber, [f"user:{n}", f"project:{n}"]))
            for n in range(50):
                broadcaster.dispatch(f"user:{n}")
            broadcaster.dispatch("project:48")
            broadcaster.dispatch("project:49")
            assert woken(subscribers) == [0, 48, 49]

    monkeypatch.setattr(subscriptions, "refreshes_in_progress", lambda: BUSY)
    run(scenario())


def test_a_refresh_is_counted_until_it_ends_even_in_an_error(rf):
    def view(request):
        raise LookupError(refreshes.refreshes_in_progress())

    for headers, count in (({"HX-Request": "true"}, 1), ({}, 0)):
        with pytest.raises(LookupError, match=str(count)):
            refreshes.track_refreshes(view)(rf.get("/", headers=headers))
    assert refreshes.refreshes_in_progress() == 0


@pytest.mark.parametrize("topic", ["project:7", "user:7"])
def test_a_projects_or_users_signal_does_not_wait_behind_the_clusters(topic):
    async def scenario():
        broadcaster, subscribers = Broadcaster(), [Subscriber("", n, n) for n in range(50)]
        with ExitStack() as pages:
            for subscriber in subscribers:
                pages.enter_context(broadcaster.listen(subscriber, ["cluster:1"]))
            pages.enter_context(broadcaster.listen(own := Subscriber("", 99, 7), [topic]))
            broadcaster.dispatch("cluster:1")
            broadcaster.dispatch(topic)
            assert own.woken.is_set()
            assert 0 < len(woken(subscribers)) < GENERAL_RATE

    run(scenario())


def test_one_summary_serves_all_pages_and_they_refetch_only_for_the_rest(monkeypatch):
    states = [("4 free", "in touch"), ("3 free", "in touch"), ("unknown", "out of touch")]

    def summarise(cluster_id, zones):
        text, rest = states.pop(0)
        return ClusterSummary({zone: f"{text} {zone}" for zone in zones}, rest)

    monkeypatch.setattr(feeds, "summarise", summarise)
    monkeypatch.setattr(feeds, "_DELAY", 0)
    pages = [Subscriber("", n, n, ("UTC", "Asia/Tokyo")[n % 2]) for n in range(30)]

    async def until_shown(text):
        while any(page.summary != f"{text} {page.zone}" for page in pages):
            await asyncio.sleep(0.001)

    async def scenario():
        broadcaster = Broadcaster()
        with ExitStack() as streams:
            for page in pages:
                streams.enter_context(broadcaster.follow_cluster(page, 1))
            await until_shown("4 free")
            broadcaster.dispatch("capacity:1")
            await until_shown("3 free")
            assert (len(states), any(page.is_outdated for page in pages)) == (1, False)
            broadcaster.dispatch("capacity:1")
            await until_shown("unknown")
            assert any(page.is_outdated for page in pages)

    run(scenario())

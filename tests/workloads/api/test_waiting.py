"""`GET workloads/{id}/?wait=`: what the view decides, and how the server holds its answer."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, connections
from django.utils import timezone

from gpu.api.common.rate_limits import PerMinute
from gpu.models import ApiToken, ClusterStatus, Membership, Workload
from gpu.web.common.subscriptions import Broadcaster
from portal import waiting


def read(cast, workload, who="tenant", **query):
    return cast.api(who).get(f"/api/v1/workloads/{workload.pk}/", query)


def test_every_answer_about_an_unchanged_workload_has_one_version(cast):
    launched = cast.post(env={"Z": "1", "AA": "2"}, lease=3600).json()
    workload = Workload.objects.get()
    ClusterStatus.objects.update(observed_at=timezone.now() - timedelta(days=1))
    (listed,) = cast.api().get("/api/v1/workloads/").json()["results"]
    others = [listed, read(cast, workload).json(), read(cast, workload, "viewer").json()]
    assert {each["version"] for each in others} == {launched["version"]}
    Workload.objects.update(message="Something else.")
    assert read(cast, workload).json()["version"] != launched["version"]


@pytest.mark.parametrize("seconds", ["-1", "60.1", "nan", "inf", "1e999", "soon", "", "1\0"])
def test_a_bad_wait_is_refused_with_the_limit(cast, seconds):
    response = read(cast, cast.launch(), wait=seconds)
    assert response.status_code == 400
    assert response.json()["errors"] == {"wait": ["Give a number of seconds, from 0 to 60."]}


def test_a_version_needs_a_wait_and_other_routes_take_neither(cast):
    workload = cast.launch()
    assert read(cast, workload, version="a").json()["errors"] == {"version": ["Give `wait` too."]}
    assert cast.api().get("/api/v1/workloads/", {"wait": 1}).status_code == 400
    assert read(cast, workload, "outsider", wait=60).status_code == 404


def test_an_owner_reads_a_workload_in_three_queries(cast, django_assert_num_queries):
    url, api = f"/api/v1/workloads/{cast.launch().pk}/", cast.api()
    api.get(url)
    with django_assert_num_queries(3):
        assert api.get(url).json()["flagged"] is False


class Server:
    """The portal's ASGI application, with no Redis. Views run in the test's own transaction."""

    def __init__(self, cast, workload):
        self.broadcaster, self.workload = waiting.broadcaster, workload
        self._authorization = cast.api()._credentials["HTTP_AUTHORIZATION"].encode()
        self._django, self.looks = ASGIHandler(), asyncio.Queue()
        self.incoming = asyncio.Queue()

    async def _app(self, scope, receive, send):
        await self._django(scope, receive, send)
        self.looks.put_nowait(None)

    def get(self, query):
        async def request():
            scope = {"type": "http", "method": "GET", "query_string": query.encode()}
            scope["path"] = f"/api/v1/workloads/{self.workload.pk}/"
            scope["headers"] = [(b"host", b"localhost"), (b"authorization", self._authorization)]
            scope["client"], sent = ("127.0.0.1", 1), asyncio.Queue()
            await waiting.LongPolling(self._app)(scope, self.incoming.get, sent.put)
            if sent.empty():
                return None
            return sent.get_nowait()["status"], json.loads(sent.get_nowait()["body"])

        return asyncio.create_task(request())

    async def held(self, query="wait=60"):
        """Send a request, and return it once the view has had its first look."""
        answer = self.get(query)
        await self.looks.get()
        assert not answer.done()
        return answer

    async def change(self):
        await Workload.objects.aupdate(message="Changed.")

    def signal(self):
        workload = self.workload
        self.broadcaster.dispatch(f"project:{workload.project_id} workload:{workload.pk}")


@pytest.fixture
def play(cast, monkeypatch):
    async def silent(*_, **__):
        await asyncio.Event().wait()

    monkeypatch.setattr("gpu.integrations.pubsub.subscribe", silent)
    monkeypatch.setattr(waiting, "broadcaster", Broadcaster())
    monkeypatch.setattr(waiting, "RECHECK", 600)
    workload = cast.launch()
    server, shared = Server(cast, workload), connections["default"]

    def run(story):
        async def limited():
            async with asyncio.timeout(30):
                await story(server)

        # Django then runs the views in this thread too, which takes over the test's connection.
        connections["default"] = shared
        async_to_sync(limited)()
        assert not server.broadcaster._waiting

    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    shared.inc_thread_sharing()
    # Playwright, if it has run, keeps an event loop going in the main thread.
    with ThreadPoolExecutor(1) as thread:
        yield lambda story: thread.submit(run, story).result()
    shared.dec_thread_sharing()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def test_a_wait_outlasts_idle_signals_ends_at_a_change_and_counts_once(play, monkeypatch):
    counted = []
    monkeypatch.setattr(PerMinute, "allow_request", lambda *_: not counted.append(1))

    async def story(server):
        answer = await server.held()
        server.signal()
        await server.looks.get()
        assert not answer.done()
        await server.change()
        server.signal()
        status, body = await answer
        assert (status, body["message"], counted) == (200, "Changed.", [1])

    play(story)


def test_a_change_since_the_named_version_is_given_at_once(play):
    async def story(server):
        _, seen = await server.get("wait=0")
        await server.change()
        _, body = await server.get(f"wait=60&version={seen['version']}")
        assert body["message"] == "Changed."

    play(story)


def test_the_present_state_is_given_when_the_time_is_up(play):
    async def story(server):
        began = time.monotonic()
        status, body = await server.get("wait=0.2")
        assert (status, body["state"]) == (200, "pending")
        assert time.monotonic() - began >= 0.2

    play(story)


@pytest.mark.parametrize("signalled", [True, False])
def test_a_change_is_found_by_the_projects_signal_or_with_none(play, monkeypatch, signalled):
    monkeypatch.setattr(waiting, "RECHECK", 600 if signalled else 0.01)

    async def story(server):
        answer = await server.held()
        await server.change()
        if signalled:
            server.broadcaster.dispatch(f"project:{server.workload.project_id}")
        assert (await answer)[1]["message"] == "Changed."

    play(story)


@pytest.mark.parametrize(("lost", "status"), [(Membership, 404), (ApiToken, 401)])
def test_access_is_checked_again_before_the_answer(play, lost, status):
    async def story(server):
        answer = await server.held()
        await lost.objects.all().adelete()
        await server.change()
        server.signal()
        assert (await answer)[0] == status

    play(story)


def test_a_shutdown_answers_and_a_disconnect_ends_the_wait(play):
    async def story(server):
        left = await server.held()
        server.incoming.put_nowait({"type": "http.disconnect"})
        assert await left is None
        answer = await server.held()
        server.broadcaster.close()
        assert (await answer)[0] == 200

    play(story)

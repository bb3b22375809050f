"""Following a log on the simulated nodes. The real node has the huge ones."""

import asyncio
import json
from contextlib import aclosing

import pytest

from gpu.cluster.logs import LogReader
from gpu.cluster.runs import LiveRun
from gpu.models import Workload
from gpu.queries.log_following import LogFollower
from portal.client.log_following import events_in
from tests.support.lab import client_for, ok

pytestmark = pytest.mark.slow


def route(workload):
    return f"workloads/{workload['id']}/logs/"


def events(response):
    lines = (f"{line}\n".encode() for line in response.iter_lines())
    return (event for event in events_in(lines) if "event" in event)


def test_a_log_is_followed_through_every_attempt_to_the_end(lab):
    job = lab.launch(kind="job", retries=1, command="echo a; echo a; sleep 2; echo b; exit 1")
    assert lab.log(job, follow=True) == 2 * "a\na\nb\n"


def test_a_restart_between_listing_and_reading_is_not_taken_for_a_rotation(lab, orm, monkeypatch):
    job = lab.run(kind="job", retries=1, command="echo a; sleep 3; echo b; sleep 3; exit 1")
    workload = Workload.objects.in_full().get(pk=job["id"])
    live, follower, remarks = LiveRun(workload), LogFollower(None, workload), []

    async def note(text):
        remarks.append(text)

    async def read_twice():
        follower._events = asyncio.Queue()
        async with aclosing(LogReader()) as reader, asyncio.timeout(60):
            (first,) = await reader.sources(live, 0)
            await follower._send_rest(reader, live, first)
            while len(await reader.sources(live, 0)) < 2:
                await reader.await_change(live, 1)
            await follower._send_rest(reader, live, first)

    monkeypatch.setattr(follower, "_remark", note)
    asyncio.run(read_twice())
    assert remarks == []


def test_a_stream_that_is_cut_is_taken_up_from_what_was_kept(lab):
    job = lab.launch(kind="job", command="echo a; echo a; sleep 3; echo a; echo a")
    with lab.api.stream("GET", f"{route(job)}stream/") as response:
        first = next(events(response))
    assert json.loads(first["data"]) == "a\na\n"
    lab.until(job, "succeeded")
    rest = lab.api.get(f"{route(job)}stream/", headers={"Last-Event-ID": first["id"]})
    assert [(e["event"], json.loads(e["data"])) for e in events(rest)] == [
        ("text", "a\na\n"),
        ("end", None),
    ]


def test_following_starts_with_the_tail_and_doubles_nothing(lab):
    job = lab.run(kind="job", command="echo a; echo b; echo c; sleep 3; echo d")
    assert lab.log(job, whole=True) == "a\nb\nc\n"
    assert lab.log(job, follow=True, tail=1) == "c\nd\n"


def test_a_stream_ends_when_access_does(lab, demo):
    service = lab.run(command="echo up; sleep 600")
    ok(lab.operator.post(f"projects/{lab.slug}/members/", json={"user": "teammate"}), 201)
    with (
        client_for(demo, "teammate") as teammate,
        teammate.stream("GET", f"{route(service)}stream/") as response,
    ):
        seen = events(response)
        assert next(seen)["event"] == "text"
        lab.operator.delete(f"projects/{lab.slug}/members/teammate/")
        assert [event["event"] for event in seen] == ["notice"]


def test_an_outage_of_the_cluster_is_remarked_on_and_loses_nothing(shaky_lab, proxy):
    job = shaky_lab.run(kind="job", command="echo a; sleep 3; echo b")
    proxy.answer("GET", "/log$", 500)
    remark, *lines = shaky_lab.log(job, follow=True).splitlines()
    assert remark.startswith("[gpu-portal: The log cannot be read right now.")
    assert lines == ["a", "b"]

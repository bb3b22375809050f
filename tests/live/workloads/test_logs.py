"""Following a log on the simulated nodes. The real node has the huge ones."""

import asyncio
import json
from contextlib import aclosing

import pytest

from gpu.controllers.logs.keeping import LogKeeper
from gpu.kube.logs import LogReader
from gpu.kube.runs import LiveRun
from gpu.models import LogSegment, WorkerLog, Workload
from gpu.selectors.workloads.log_following import LogFollower
from gpu_portal.logs import events_in
from tests.support.lab import client_for, ok
from tests.support.waiting import eventually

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


def test_a_quiet_log_is_polled_with_one_request_until_it_grows(lab, orm):
    service = lab.run(command="echo a; sleep 6; echo b; sleep 600")
    live = LiveRun(Workload.objects.in_full().get(pk=service["id"]))
    versions = {live.run.pk: 1}
    keeper = LogKeeper(live, 0, lambda: versions)

    def poll():
        """Return the number of requests, and the size of the saved log."""
        requests = []

        class CountingReader(LogReader):
            def get(self, *arguments):
                requests.append(arguments)
                return super().get(*arguments)

        async def once():
            async with aclosing(CountingReader()) as reader:
                await keeper.collect_once(reader)

        asyncio.run(once())
        return len(requests), WorkerLog.objects.get(run=live.run).size

    eventually(lambda: poll() == (1, len("a\nb\n")))
    versions |= dict.fromkeys(range(2000), 1)
    assert [poll()[0], poll()[0]] == [1, 0]
    versions[live.run.pk] += 1
    assert poll()[0] > 1


def test_a_cut_stream_resumes_from_the_saved_log(lab):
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


def test_following_starts_with_the_tail_and_repeats_no_line(lab):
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
    proxy.answer("GET", "/log$", 500, times=None)
    with shaky_lab.api.stream("GET", f"{route(job)}?follow=true") as response:
        received = response.iter_lines()
        remark = next(received)
        proxy.clear()
        lines = list(received)
    assert remark.startswith("[gpu-portal: The log cannot be read right now.")
    assert lines == ["a", "b"]


def test_a_kept_log_is_followed_from_its_first_line_or_from_its_tail(lab):
    job = lab.launch(kind="job", command="\n".join(f"echo {n}" for n in range(700)))
    lab.until(job, "succeeded")
    assert lab.log(job, follow=True, whole=True).split() == [str(n) for n in range(700)]
    assert lab.log(job, follow=True, tail=600).split() == [str(n) for n in range(100, 700)]


def test_a_store_that_is_down_holds_up_no_release_and_is_caught_up_with(lab, sandbox, orm):
    store, aside = sandbox.directory / "workload-logs", sandbox.directory / "logs-aside"
    store.mkdir(exist_ok=True)
    store.rename(aside)
    store.write_text("Not a folder.")
    try:
        job = lab.until(lab.launch(kind="job", command="echo the result"), "succeeded")
        eventually(LogSegment.objects.exclude(error="").exists)
        assert (lab.line()["used"], lab.log(job, whole=True)) == (0, "the result\n")
    finally:
        store.unlink()
        aside.rename(store)
    stored = LogSegment.objects.filter(log__run__workload=job["id"], data=None)
    assert (store / eventually(stored.first).name).is_file()
    assert lab.log(job, whole=True) == "the result\n"


def test_a_machine_that_never_sends_its_log_holds_up_no_release(shaky_lab, proxy):
    service = shaky_lab.run(command="echo up; sleep 600")
    proxy.hang("GET", "/log$", times=None)
    shaky_lab.until(shaky_lab.act(service, "stop"), "stopped")
    assert "could not read the end of this log" in shaky_lab.log(service, whole=True)

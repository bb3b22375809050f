"""`run --wait`."""

import signal

import httpx
import pytest

from gpu_portal.cli.statuses import exit_status
from tests.client.program import finish, run
from tests.support.waiting import eventually

ENDLESS = run("--wait", "--", "echo begun; sleep 600")


def test_a_jobs_log_and_exit_code_are_passed_on(cli):
    done = cli(*run("--wait", "--", "echo a; echo a; sleep 0.5; echo a; exit 3"), status=3)
    assert done.stdout == "a\na\na\n"
    assert "pending (submitting)" in done.stderr
    assert "failed (exited_with_error)" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("code", "reason", "status"),
    [
        (0, "completed", 0),
        (137, "out_of_memory", 137),
        (256, "exited_with_error", 255),
        (None, "rejected_by_cluster", 122),
        (None, "interrupted", 123),
        (None, "a_reason_from_a_newer_portal", 123),
        (None, "deadline_exceeded", 124),
    ],
)
def test_each_ending_has_its_status(code, reason, status):
    assert exit_status({"exit_code": code, "reason": reason}) == status


@pytest.mark.slow
def test_a_signal_during_the_launch_releases_what_it_made(cli, lab, relay):
    def signal_before_replying(reply):
        if reply.status_code == 201:
            waiter.send_signal(signal.SIGTERM)
        return reply

    relay.tamper = signal_before_replying
    waiter = cli.start(*ENDLESS)
    finish(waiter, 143)
    (job,) = lab.workloads()
    lab.until(job, "released")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_releases_a_running_job_even_if_delivered_twice(cli, lab, number):
    waiter = cli.start(*ENDLESS)
    assert waiter.stdout.readline() == "begun\n"
    waiter.send_signal(number)
    waiter.send_signal(number)
    finish(waiter, 128 + number)
    lab.until(lab.workloads()[0], "released")


@pytest.mark.slow
def test_json_leaves_stdout_to_the_finished_job(cli, lab):
    lab.grant(1, "mi300x")
    job = cli.json(*run("--wait", "--", "echo", "done", product="mi300x"))
    assert (job["state"], job["exit_code"]) == ("succeeded", 0)


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_has_a_status_of_its_own(cli):
    done = cli(*run("--wait", "--max-runtime", "2s", "--", "sleep", "600"), status=124)
    assert "time limit" in done.stderr


@pytest.mark.slow
def test_a_job_that_someone_stops_has_a_status_of_its_own(cli, lab):
    waiter = cli.start(*ENDLESS)
    assert waiter.stdout.readline() == "begun\n"
    lab.act(lab.workloads()[0], "stop")
    assert "Stopped by" in finish(waiter, 123).stderr


@pytest.mark.slow
@pytest.mark.parametrize("outage", [None, httpx.Response(502)], ids=["silent", "bad gateway"])
def test_waiting_continues_through_a_brief_outage(cli, relay, outage):
    waiter = cli.start(*run("--wait", "--", "echo a; sleep 2; echo b; exit 7"))
    assert waiter.stdout.readline() == "a\n"
    relay.tamper, seen = lambda reply: outage, len(relay.requests)
    eventually(lambda: len(relay.requests) > seen + 3)
    relay.tamper = lambda reply: reply
    done = finish(waiter, 7)
    assert done.stdout == "b\n"
    assert "Trying again" in done.stderr


@pytest.mark.slow
def test_a_long_outage_leaves_the_job_running_and_says_so(cli, lab, relay):
    waiter = cli.start(*run("--wait", "--patience", "1s", "--", "echo begun; sleep 600"))
    assert waiter.stdout.readline() == "begun\n"
    relay.tamper = lambda reply: None
    job = lab.until(lab.workloads()[0], "running")
    assert f"gpu-portal release {job['id']}" in finish(waiter, 125).stderr

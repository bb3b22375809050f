"""`wait`, and the commands that take several names."""

import signal

import pytest

from tests.client.program import finish


@pytest.mark.slow
def test_wait_exits_as_the_first_job_that_failed(cli, lab):
    lab.launch("good", kind="job", command="true")
    lab.launch("bad", kind="job", command="exit 3")
    jobs = cli.json("wait", "good", "bad", status=3)
    assert [(job["name"], job["exit_code"]) for job in jobs] == [("good", 0), ("bad", 3)]
    assert cli.json("wait", "good")["state"] == "succeeded"


@pytest.mark.slow
def test_a_wait_that_is_cut_short_leaves_the_workload_running(cli, lab):
    web = lab.launch("web")
    assert cli.json("wait", "web", "--until", "running")["state"] == "running"
    assert "web is still running" in cli("wait", "web", "--timeout", "0s", status=124).stderr
    waiter = cli.start("wait", "web")
    assert "running" in waiter.stderr.readline()
    waiter.send_signal(signal.SIGINT)
    finish(waiter, 130)
    assert lab.get(web)["state"] == "running"

    cli("stop", "web")
    cli("wait", "web")
    cli("wait", "web", "--until", "running", status=123)


@pytest.mark.slow
def test_several_names_are_all_looked_up_first_and_then_each_has_its_turn(cli, lab):
    over = lab.until(lab.launch("over", kind="job", command="true"), "succeeded")
    one, two = lab.launch("one"), lab.launch("two")
    assert "“tow”" in cli("release", "one", "tow", status=125).stderr
    assert lab.get(one)["state"] in ("pending", "running")

    assert cli("stop", "one", "two", "one").stdout.split() == [one["id"], two["id"]]
    lab.until(one, "stopped")
    partly = cli("start", "over", "one", status=125)
    assert partly.stdout.split() == [one["id"]]
    assert f"gpu-portal: {over['name']}: " in partly.stderr
    assert [each["name"] for each in cli.json("release", "one", "two")] == ["one", "two"]
    lab.until(one, "released"), lab.until(two, "released")

"""The ledger against the times on real pods, with parts of the portal out of action."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gpu.models import ClusterStatus
from gpu.rules.kube.objects import condition, dig, moment
from gpu.rules.usage.ledger import MAX_CHARGED_WAIT
from tests.support.data.builders import SSH_KEY
from tests.support.lab import client_for, ok
from tests.support.processes import frozen
from tests.support.waiting import eventually


def ledger(lab):
    holds = ok(lab.api.get("ledger/", params={"project": lab.slug}))["results"][::-1]
    return [(moment(h["started_at"]), moment(h["ended_at"]), h["estimated"]) for h in holds]


def placed(pod):
    return moment(condition(pod, "PodScheduled")["lastTransitionTime"])


def held_by_run(lab, workload):
    (run,) = ok(lab.api.get(f"workloads/{workload['id']}/runs/"))["results"]
    return moment(run["held_from"]), moment(run["held_until"])


@pytest.mark.slow
def test_each_pod_of_a_service_is_one_interval(lab):
    workload = lab.run()
    first = lab.pod()
    lab.kube.delete(lab.path("pods", first["metadata"]["name"]))
    eventually(lambda: len(ledger(lab)) == 2 and ledger(lab)[0][1])
    lab.until(workload, "running")
    second, asked = lab.pod(), timezone.now().replace(microsecond=0)
    lab.until(lab.act(workload, "release"), "released")

    (start, gone, doubt), (restart, end, _) = ledger(lab)
    assert (start, restart, doubt) == (placed(first), placed(second), False)
    assert gone <= end
    assert asked <= end <= timezone.now()
    assert held_by_run(lab, workload) == (start, end)


@pytest.mark.slow
def test_a_virtual_machine_is_counted_by_its_launcher_pod(new_lab):
    lab = new_lab("v100-vm", grant=1)
    machine = lab.run(kind="vm", ssh_keys=[SSH_KEY])
    start, asked = placed(lab.pod()), timezone.now().replace(microsecond=0)
    lab.until(lab.act(machine, "stop"), "stopped")
    ((began, end, estimated),) = ledger(lab)
    assert (began, estimated) == (start, False)
    assert asked <= end <= timezone.now()


@pytest.mark.slow
def test_waiting_is_no_usage(new_lab):
    lab = new_lab("lonely")
    workload = lab.launch()
    eventually(lambda: lab.objects("pods"))
    lab.until(lab.act(workload, "release"), "released")
    assert (ledger(lab), held_by_run(lab, workload)) == ([], (None, None))


@pytest.mark.slow
@pytest.mark.parametrize(("product", "state"), [("mi300x", "state"), ("roomy", "lastState")])
def test_a_job_that_is_noticed_late_ends_when_it_ended(new_lab, sandbox, product, state):
    lab = new_lab(product)
    job = lab.run(kind="job", command="sleep 3")
    with frozen(sandbox.children["watcher"].pid), frozen(sandbox.children["worker"].pid):
        path = ("status", "containerStatuses", 0, state, "terminated", "finishedAt")
        end, start = moment(eventually(lambda: dig(lab.pod(), *path))), placed(lab.pod())
        eventually(lambda: timezone.now() > end + MAX_CHARGED_WAIT)
    lab.until(job, "succeeded")
    assert (ledger(lab), held_by_run(lab, job)) == ([(start, end, False)], (start, end))


@pytest.mark.slow
def test_after_an_outage_a_vanished_pod_is_estimated_and_one_that_stayed_is_not_cut(lab, sandbox):
    vanishing = lab.run("vanishing")
    lab.run("staying")
    eventually(lambda: len(ledger(lab)) == 2)
    with sandbox.children["watcher"].stopped():
        down = timezone.now()
        lab.kube.delete(lab.path("deployments", "vanishing"))
        eventually(lambda: len(lab.objects("pods")) == 1)
        eventually(lambda: timezone.now() > down + timedelta(seconds=3))
    lab.until(vanishing, "released", "removed_outside")

    (start, end, estimated), staying = ledger(lab)
    assert estimated
    assert start <= end <= down
    assert staying == (placed(lab.pod()), None, False)


@pytest.mark.slow
def test_a_pod_that_goes_behind_a_silent_watch_is_charged_until_before_the_silence(
    shaky_lab, proxy, orm
):
    lab = shaky_lab
    lab.run()
    ((start, _, _),) = eventually(lambda: ledger(lab))
    confirmed = ClusterStatus.objects.filter(cluster__projects__slug=lab.slug)
    eventually(confirmed.filter(pods_seen_at__gt=start).exists)
    # The API server goes on answering everything else, so the watcher's heartbeat goes on too.
    silence = proxy.hang("GET", r"^/api/v1/pods\?.*watch=true")
    assert silence.arrived.wait(30)
    silent_from = timezone.now()
    lab.kube.delete(lab.path("pods", lab.pod()["metadata"]["name"]))

    _, end, estimated = eventually(lambda: next((i for i in ledger(lab) if i[1]), None), 60)
    assert estimated
    assert start < end <= silent_from


@pytest.mark.slow
def test_a_budget_runs_out_holds_the_queue_and_lets_it_go(lab):
    budget = {"project": lab.slug, "gpu_hours": 0.001, "starts_at": timezone.now().isoformat()}
    ok(lab.operator.post("budgets/", json=budget), 201)
    ok(
        lab.operator.post(
            f"projects/{lab.slug}/members/", json={"user": "teammate", "role": "admin"}
        ),
        201,
    )
    running = lab.run()
    with client_for(lab.demo, "teammate") as admin:
        eventually(lambda: f"{lab.slug} has used up" in admin.get("notifications/").text)

    assert ok(lab.post("late"), 409)["code"] == "budget_exceeded"
    waiting = lab.launch("late", queue=True)
    assert (waiting["state"], lab.get(running)["state"]) == ("queued", "running")
    ok(lab.operator.post("budgets/", json=budget | {"gpu_hours": 10}), 201)
    lab.until(waiting, "running")


@pytest.mark.slow
def test_a_pod_that_vanished_while_the_cluster_could_not_be_read_is_estimated(shaky_lab, proxy):
    workload = shaky_lab.run()
    eventually(lambda: ledger(shaky_lab))
    proxy.answer("GET", r"/pods\?", 503, times=None)
    proxy.cut()
    eventually(lambda: shaky_lab.get(workload)["stale"])
    blind = timezone.now()
    shaky_lab.kube.delete(shaky_lab.path("deployments", "demo"))
    eventually(lambda: not shaky_lab.objects("pods"))
    eventually(lambda: timezone.now() > blind + timedelta(seconds=3))
    proxy.clear()
    shaky_lab.until(workload, "released", "removed_outside")

    ((_, end, estimated),) = ledger(shaky_lab)
    assert estimated
    assert end <= blind

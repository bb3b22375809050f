"""Leases, idle reclaim and forecasts, with this process standing in for the watcher's reports."""

from datetime import datetime, timedelta

import pytest

from gpu.actions.workloads.transitions import transition
from gpu.controllers.periodic.products import review_product
from gpu.controllers.workload.leases import has_lease_begun
from gpu.models import ClusterStatus, Grant, Product, Project, Run, Workload
from gpu.rules.states import Reason, State, Status
from tests.support.data.builders import product_spec_of
from tests.support.data.run_snapshots import ago, pod, run_snapshot
from tests.support.data.stops import HOUR, act, fate, limit, report_running, shown


def test_a_lease_counts_from_running_is_warned_of_and_ends_in_a_stop(cast, clock):
    limit(cast, default_lease=8 * HOUR)
    workload = cast.launch()
    clock.skip(hours=20)
    assert shown(cast, workload)["expires_at"] is None
    report_running(workload, start := clock.now())
    assert datetime.fromisoformat(shown(cast, workload)["expires_at"]) == start + timedelta(hours=8)
    for minutes in (7 * 60, 1, 54, 4):
        clock.skip(minutes=minutes)
    assert cast.told("tenant", "stopping") == [
        f"demo will be stopped in {left}" for left in ("1 hour", "5 minutes")
    ]
    assert fate(workload) is None
    clock.skip(minutes=1)
    assert fate(workload) == ("stopped", "lease_ended")


@pytest.mark.parametrize(("lease", "minutes"), [(8 * HOUR, 5), (4 * 60, 2)])
def test_a_lease_that_ended_while_the_portal_was_down_is_warned_of_first(
    cast, clock, run, lease, minutes
):
    workload = run(lease=lease)
    clock.skip(hours=9)
    assert cast.told("tenant", "stopping") == [f"demo will be stopped in {minutes} minutes"]
    clock.skip(minutes=minutes, seconds=-10)
    assert fate(workload) is None
    clock.skip(seconds=10)
    assert fate(workload) == ("stopped", "lease_ended")


def test_a_lease_is_extended_up_to_the_longest_and_past_it_by_an_operator(cast, clock, run):
    limit(cast, default_lease=HOUR, max_lease=4 * HOUR)
    assert "longest lease here is 4 hours" in cast.post(lease=5 * HOUR).json()["errors"]["lease"][0]
    workload = run()

    def extend(who="tenant", **span):
        return act(cast, workload, "extend", who, expires_at=clock.after(**span)).status_code

    assert [extend(hours=5), extend(minutes=5), extend(hours=3)] == [400, 400, 202]
    same = shown(cast, workload)["expires_at"]
    assert act(cast, workload, "extend", expires_at=same).status_code == 202
    assert act(cast, workload, "extend", expires_at="2099-01-01T00:00:00").status_code == 400
    cast.browser().post(f"/workloads/{workload.pk}/extend/", {"by": "30m"})
    clock.skip(hours=3, minutes=20)
    assert (fate(workload), extend("operator", hours=9)) == (None, 202)


def test_there_is_nothing_to_extend_without_a_lease(cast, clock, run):
    refused = act(cast, run(), "extend", expires_at=clock.after(hours=1))
    assert refused.json()["code"] == "invalid_state"


def test_a_default_above_the_longest_is_refused(cast):
    body = {"default_lease": 2, "max_lease": 1, "idle_after": 0}
    errors = cast.api("operator").patch("/api/v1/projects/lab/", body).json()["errors"]
    assert errors.keys() == {"default_lease", "idle_after"}


@pytest.fixture
def idlers(cast, clock, run):
    """The project's two slices, idle for two and for three hours."""
    limit(cast, idle_policy="on_demand")
    cast.count(total=2, free=0)
    pair = run("a"), run("b")
    clock.skip(hours=3)
    for hours, workload in enumerate(pair, 2):
        Run.objects.filter(workload=workload).update(quiet_since=clock.after(hours=-hours))
    return pair


def test_idle_work_is_stopped_only_for_a_waiter_and_after_a_warning(cast, look, idlers):
    look(hours=1)
    assert cast.told("tenant") == []
    cast.launch("waiter", "teammate", queue=True)
    look()
    look(minutes=9)
    assert (cast.told("tenant"), fate(idlers[1])) == (["b will be stopped in 10 minutes"], None)
    assert "someone is waiting" in cast.browser().get(f"/workloads/{idlers[1].pk}/").text
    look(minutes=1)
    look(minutes=30)
    assert [fate(workload) for workload in idlers] == [None, ("stopped", "idle")]


@pytest.mark.parametrize("news", ["waiter leaves", "GPU wakes", "traffic", "policy", "stale"])
def test_an_idle_stop_is_cancelled_once_its_cause_is_gone(cast, clock, look, idlers, news):
    waiter = cast.launch("waiter", "teammate", queue=True)
    look()
    assert shown(cast, idlers[1])["stop_reason"] == "idle"
    {
        "waiter leaves": lambda: act(cast, waiter, "release", "teammate"),
        "GPU wakes": lambda: Run.objects.update(quiet_since=None),
        "traffic": lambda: Run.objects.update(active_at=clock.now()),
        "policy": lambda: cast.api("operator").patch(
            "/api/v1/projects/lab/", {"idle_policy": "off"}
        ),
        "stale": lambda: ClusterStatus.objects.update(error="The cluster did not answer."),
    }[news]()
    look(minutes=30)
    assert [fate(workload) for workload in idlers] == [None, None]


def test_no_reading_after_the_deadline_means_no_stop(cast, clock, look, idlers):
    cast.launch("waiter", "teammate", queue=True)
    look()
    for _ in range(3):
        clock.skip(minutes=11)
        review_product(cast.product.pk)
    assert (fate(idlers[1]), shown(cast, idlers[1])["stops_at"]) == (None, None)


def test_time_before_it_ran_is_not_idle_time(cast, clock, look, run):
    workload = run()
    Run.objects.update(quiet_since=clock.after(hours=-5))
    look(minutes=30)
    assert shown(cast, workload)["idle_since"] is None


def test_by_default_idleness_is_only_reported(cast, look, idlers):
    limit(cast, idle_policy="")
    cast.launch("waiter", "teammate", queue=True)
    look(), look(hours=1)
    assert (cast.told("tenant"), fate(idlers[1])) == ([], None)
    assert shown(cast, idlers[1])["idle_since"]
    assert "idle since" in cast.browser().get("/projects/lab/").text


def test_snoozes_are_limited_until_it_has_worked_again(cast, clock, look, idlers):
    limit(cast, idle_policy="always")
    workload, answers = idlers[0], []
    for _ in range(3):
        look(hours=1)
        answers += [act(cast, workload, "snooze").status_code for _ in range(2)]
    assert answers == [202, 202, 202, 202, 409, 409]
    Run.objects.update(active_at=clock.now())
    look(), look(hours=1)
    assert act(cast, workload, "snooze").status_code == 202


@pytest.mark.parametrize(("busy", "stopped"), [(True, False), (None, False), (False, True)])
def test_a_notebook_is_kept_unless_its_kernels_are_known_to_be_idle(
    cast, clock, look, run, monkeypatch, busy, stopped
):
    # The query for kernel activity is tested against a real JupyterLab, on the real node.
    monkeypatch.setattr("gpu.controllers.periodic.reclaim.kernels_busy", lambda workload: busy)
    limit(cast, idle_policy="always")
    notebook = run(kind="notebook")
    Run.objects.update(quiet_since=clock.now())
    for _ in range(5):
        look(hours=1)
    assert bool(fate(notebook)) == stopped


def test_a_waiting_workload_shows_its_position_start_and_alternatives(cast, look, run):
    other = cast.add_product(product_spec_of("whole", node_labels={"a": "b"}))
    cast.count(total=2, free=0)
    ClusterStatus.objects.update(
        capacity=ClusterStatus.objects.get().capacity | {other.slug: [[1], [1], ["node-9"]]}
    )
    ends = [
        shown(cast, run(name, lease=n * HOUR))["expires_at"] for name, n in (("a", 5), ("b", 2))
    ]
    preview = cast.api().post("/api/v1/workloads/preview/", cast.body("c")).json()
    assert (preview["ahead"], preview["expected_start"]) == (0, ends[1])
    assert (
        "Estimated start: <time" in cast.browser().get("/projects/lab/catalog/v100-shared-8g/").text
    )

    waiters = [cast.launch(name, queue=True) for name in "cde"]
    look()
    found = [cast.api().get(f"/api/v1/workloads/{w.pk}/forecast/").json() for w in waiters]
    assert [(f["ahead"], f["expected_start"]) for f in found] == [
        (0, ends[1]),
        (1, ends[0]),
        (2, None),
    ]
    assert (found[0]["alternatives"], shown(cast, waiters[0])["expected_start"]) == (
        ["it"],
        ends[1],
    )
    assert "Estimated start: unknown" in cast.browser().get(f"/workloads/{waiters[2].pk}/").text


def test_of_another_tenants_workloads_a_waiter_sees_only_the_time(cast, look, run):
    rival = cast.cluster.projects.get(slug="rival")
    Grant.objects.create(project=rival, product=Product.objects.get(), count=1)
    theirs = run("secret-model", "outsider", project="rival", lease=HOUR)
    cast.count(total=1, free=0)
    mine = cast.launch()
    transition(mine, Status(State.PENDING, Reason.WAITING_FOR_GPU, "The GPUs are busy."))
    look()
    assert Workload.objects.get(pk=mine.pk).expected_start == theirs.expires_at
    page = cast.browser().get(f"/workloads/{mine.pk}/").text
    assert not any(word in page.lower() for word in ("secret-model", "rival", "outsider"))


def test_nobody_is_stopped_for_a_waiter_that_would_still_lack_cpu(cast, clock, look, run):
    limit(cast, idle_policy="on_demand")
    Project.objects.update(cpu_cap="4")
    cast.count(total=8, free=6)
    Run.objects.filter(workload=run("idle", cpu="1")).update(quiet_since=clock.now())
    run("busy", cpu="3")
    clock.skip(hours=2)
    large = cast.launch("large", queue=True, cpu="2")
    look()
    assert cast.told("tenant") == []
    act(cast, large, "release")
    cast.launch("small", queue=True, cpu="1")
    look()
    assert cast.told("tenant") == ["idle will be stopped in 10 minutes"]


@pytest.mark.parametrize(("seconds", "begun"), [(60, False), (700, True)])
def test_a_port_that_never_answers_does_not_put_off_the_lease_for_ever(seconds, begun):
    mute = run_snapshot(pod("node", state={"running": {"startedAt": ago(seconds)}}))
    assert has_lease_begun(Status(State.PENDING, Reason.STARTING, ""), mute) == begun


def test_a_form_that_is_sent_twice_extends_once(cast, run):
    workload = run(lease=HOUR)
    end = workload.expires_at
    form = {"by": "1h", "end": end.isoformat()}
    for _ in range(2):
        cast.browser().post(f"/workloads/{workload.pk}/extend/", form)
    assert Workload.objects.get().expires_at == end + timedelta(hours=1)


def test_a_snooze_is_shown_and_the_waiters_estimate_allows_for_it(cast, clock, look, run):
    limit(cast, idle_policy="on_demand")
    cast.count(total=2, free=0)
    idler, _ = run("idler"), run("busy")
    Run.objects.filter(workload=idler).update(quiet_since=clock.now())
    look(hours=2)
    waiter = cast.launch("waiter", "teammate", queue=True)
    look()
    act(cast, idler, "snooze")
    look()
    assert "It is snoozed until" in cast.browser().get(idler.get_absolute_url()).text
    start = datetime.fromisoformat(shown(cast, waiter)["expected_start"])
    assert abs(start - clock.after(hours=1, minutes=10)) < timedelta(minutes=1)

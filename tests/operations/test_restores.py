"""Restores, without a cluster. tests/deploy/test_restore.py restores a running portal."""

import pytest
from django.db import connection

from gpu.controllers.periodic.restores import check_for_restore
from gpu.kube.client import Kube
from gpu.kube.restores.markers import OnHold, is_write
from gpu.models import AuditEvent, Restore
from gpu.models.catalog.restores import restore_status
from gpu.rules.catalog.restores import Gap, gap_of
from gpu.rules.kube.api_types import path_of
from gpu.rules.states import State

REPORT, ACCEPT = "/api/v1/restore/", "/api/v1/restore/accept/"


@pytest.fixture
def restored(cast):
    """Simulate a restore from a dump by rewriting the installation row. No cluster answers."""
    waiting = cast.launch("waiting")
    restore()
    return waiting


def restore():
    assert not restore_status().held
    with connection.cursor() as cursor:
        cursor.execute("UPDATE gpu_installation SET id = id")
    assert restore_status().held


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("door", ["api", "admin", "command"])
def test_a_restore_ends_sessions_and_tokens_unless_the_tokens_are_kept(cast, command, door, keep):
    script, browser = cast.api("operator"), cast.browser()
    restore()
    assert "restored from a backup" in script.get(REPORT).json()["detail"]
    assert browser.get("/projects/lab/").url.startswith("/accounts/login/")

    newer = cast.api("operator")
    answer = {"digest": newer.get(REPORT).json()["digest"]} | (
        {"keep_tokens": True} if keep else {}
    )
    if door == "api":
        newer.post(ACCEPT, answer)
    elif door == "admin":
        cast.browser("root").post(f"/admin/gpu/restore/{Restore.objects.get().pk}/change/", answer)
    else:
        command("restore-report", "--accept", answer["digest"], *["--keep-tokens"] * keep, who=None)

    assert not restore_status().held
    assert script.get("/api/v1/projects/").status_code == (200 if keep else 401)
    assert newer.get("/api/v1/projects/").status_code == 200


@pytest.mark.parametrize(
    ("state", "created", "found", "overdue", "gap"),
    [
        (State.QUEUED, False, False, False, Gap.MAY_HAVE_RUN),
        (State.PENDING, False, None, False, Gap.MAY_HAVE_RUN),
        (State.PENDING, False, True, False, Gap.STARTED_SINCE),
        (State.RUNNING, True, True, False, None),
        (State.RUNNING, True, None, False, None),
        (State.RUNNING, True, False, True, Gap.GONE),
        (State.RUNNING, True, True, True, Gap.TO_BE_REMOVED),
        (State.RELEASING, True, True, False, Gap.TO_BE_REMOVED),
        (State.RELEASING, True, False, False, None),
    ],
)
def test_each_workload_is_classified_after_a_restore(state, created, found, overdue, gap):
    assert gap_of(state, created=created, found=found, overdue=overdue) == gap


def test_reads_dry_runs_and_access_reviews_are_not_writes():
    pods, review = path_of("Pod", "lab"), path_of("SelfSubjectAccessReview")
    calls = [("GET", pods, None), ("POST", pods, {"dryRun": "All"}), ("POST", review, None)]
    assert not any(is_write(*call) for call in calls)


def test_every_kind_of_cluster_write_is_refused_during_a_hold(cast, restored):
    kube = Kube(cast.cluster)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "uid": "1"}}
    for write in (kube.create, kube.replace, kube.delete, lambda obj: kube.patch(obj, {})):
        with pytest.raises(OnHold):
            write(pod)


def test_everyone_is_told_of_the_hold(cast, restored):
    check_for_restore()
    page = f"/admin/gpu/restore/{Restore.objects.get().pk}/change/"

    assert "Launches are on hold" in cast.browser().get("/projects/lab/catalog/").text
    assert "on hold" in cast.api().get(f"/api/v1/workloads/{restored.pk}/").json()["message"]
    assert page in cast.browser("operator").get("/admin/").text
    assert "may have run since" in cast.browser("operator").get(page).text


def test_accepting_stops_what_is_in_doubt_and_keeps_what_was_launched_since(cast, restored):
    cast.launch("since")
    operator = cast.api("operator")
    report = operator.get(REPORT).json()
    found = [(each["code"], each["name"]) for each in report["differences"]]
    assert found == [("unreadable", "Main"), ("may_have_run", "waiting")]

    assert operator.post(ACCEPT, {"digest": report["digest"]}).json()["accepted_at"]

    assert cast.states() == {"waiting": "stopped", "since": "pending"}
    assert AuditEvent.objects.get(action="restore.accept").actor == "operator"
    assert "on hold" not in cast.browser().get("/projects/lab/").text
    assert operator.post(ACCEPT, {"digest": report["digest"]}).json()["code"] == "invalid_state"
    assert cast.api().post(f"/api/v1/workloads/{restored.pk}/start/").status_code == 202


def test_only_the_report_that_was_read_can_be_accepted(cast, restored):
    operator = cast.api("operator")
    digest = operator.get(REPORT).json()["digest"]
    cast.api().post(f"/api/v1/workloads/{restored.pk}/release/")

    assert operator.post(ACCEPT, {"digest": digest}).json()["code"] == "report_changed"
    assert restore_status().held


def test_the_admin_page_accepts_a_restore(cast, restored):
    browser, page = (
        cast.browser("operator"),
        f"/admin/gpu/restore/{Restore.objects.get().pk}/change/",
    )
    assert "Read it again" in browser.post(page, {"digest": "old"}, follow=True).text

    browser.post(page, {"digest": browser.get(page).context["report"].digest})

    assert (restore_status().held, "operator" in browser.get(page).text) == (False, True)


def test_the_command_reports_and_accepts(restored, operate):
    said = operate("restore-report", status=1).out
    assert "main/lab: waiting  A service of tenant." in said
    assert "Read it again" in operate("restore-report", "--accept", "old", status=2).err
    operate("restore-report", "--accept", "", status=2)

    accepted = operate("restore-report", "--accept", said.split()[-1])

    assert accepted.out == "The portal is not on hold.\n"

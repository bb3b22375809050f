"""A teacher's links, images and page of students."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.utils import timezone

from gpu.actions.workloads.lifecycle import stop_workload
from gpu.models import Cluster, Project, ReadyImage, Switch, User, Workload
from gpu.models.storage.secrets import secrets_for
from gpu.rules.catalog.images import parse_image
from gpu.selectors.projects.activity import stoppable_in
from portal.sandbox.contents import course
from tests.support.data.arrays import launch_array
from tests.support.data.bookings import book
from tests.support.data.builders import IMAGE
from tests.support.data.ledger import held

LAB, LINK = "/api/v1/projects/lab/", "/projects/lab/links/week-1/"
DIGEST = "sha256:" + "a" * 64


@pytest.fixture
def cast(cast):
    Project.objects.filter(slug="lab").update(private=True)
    cast.storage(shared_storage_class="shared")
    return cast


def make_link(cast, name="week-1", **fields):
    notebook = cast.launch(name, "lead", kind="notebook", queue=True, **fields)
    return cast.api("lead").post(f"{LAB}links/", {"workload": notebook.pk})


def test_a_link_gives_each_student_one_notebook_however_often_they_follow_it(cast, settings):
    settings.APPS_DOMAIN = "apps.localhost"
    assert make_link(cast, env={"WEEK": "1"}).json()["url"].endswith(LINK)
    browser = cast.browser()
    assert "Start my notebook" in browser.get(LINK).text
    for _ in range(2):
        assert browser.post(LINK).url == f"{LINK}?open"
    own = Workload.objects.get(owner=cast.users["tenant"])
    assert (own.name, own.definition.env) == ("week-1", {"WEEK": "1"})
    assert own.definition.claims == {"home": f"home-tenant-{own.owner_id}"}

    refresh = {"HX-Request": "true"}
    assert "HX-Redirect" not in browser.get(f"{LINK}?open", headers=refresh)
    Workload.objects.filter(pk=own.pk).update(state="running", reason="ready")
    assert "Open my notebook" in browser.get(LINK, headers=refresh).text
    opened = browser.get(f"{LINK}?open", headers=refresh)
    assert opened["HX-Redirect"] == f"/workloads/{own.pk}/open/"

    classmate, launch = cast.api("teammate"), f"{LAB}links/week-1/launch/"
    theirs = classmate.post(launch).json()
    classmate.post(f"/api/v1/workloads/{theirs['id']}/stop/")
    again = classmate.post(launch).json()
    assert (again["id"], again["state"]) == (theirs["id"], "queued")


def test_a_link_that_students_could_not_launch_is_refused(cast):
    cast.volume("mnist", who="lead")
    cast.api("lead").post(f"{LAB}secrets/", {"name": "key", "value": "x"})
    cases = {
        "Publish that": {"volumes": [{"name": "mnist"}]},
        "personal secret": {"secret_env": {"KEY": "key"}},
        "uploaded folder": {"upload": str(cast.upload(who="lead").pk)},
    }
    for number, (said, fields) in enumerate(cases.items()):
        assert said in make_link(cast, f"week-{number}", **fields).json()["errors"]["workload"][0]
    theirs = {"workload": cast.launch(kind="notebook", queue=True).pk}
    assert "of your own" in cast.api("lead").post(f"{LAB}links/", theirs).json()["detail"]


@pytest.mark.parametrize(
    ("offered", "wanted", "is_allowed"),
    [
        ("python:3", f"docker.io/library/python:3@{DIGEST}", True),
        ("python", f"python:latest@{DIGEST}", True),
        ("python:3", "python:2", False),
        ("python:3", "ghcr.io/library/python:3", False),
        (f"python:3@{DIGEST}", "python:3", False),
    ],
)
def test_which_references_a_ready_image_allows(offered, wanted, is_allowed):
    assert parse_image(offered).allows(parse_image(wanted)) is is_allowed


def test_a_project_can_allow_only_its_own_images(cast):
    ReadyImage.objects.create(name="Stock", image="stock", kind="notebook")
    cast.api("lead").patch(LAB, {"only_own_images": True})
    assert "allows only its own" in cast.post().json()["errors"]["image"][0]
    image = {"project": "lab", "name": "Stock", "image": IMAGE, "kind": "notebook"}
    assert cast.api().post("/api/v1/ready-images/", image).status_code == 403
    made = cast.api("lead").post("/api/v1/ready-images/", image).json()
    assert cast.launch().state == "pending"
    page = cast.browser().get(f"/projects/lab/catalog/{cast.product.slug}/?kind=notebook")
    assert [i.pk for i in page.context["form"].fields["ready_image"].queryset] == [made["id"]]
    outsider = cast.api("outsider")
    assert [i["image"] for i in outsider.get("/api/v1/ready-images/").json()["results"]] == [
        "stock"
    ]
    assert outsider.delete(f"/api/v1/ready-images/{made['id']}/").status_code == 404


def test_the_teacher_sees_every_student_and_stops_all_but_their_own(cast):
    cast.api("lead").patch(LAB, {"member_gpu_hours": 10, "member_hours_period": "total"})
    held(cast, timezone.now() - timedelta(hours=9), hours=8)
    cast.launch("demo", "lead")
    cast.launch("hw1", kind="notebook")
    cast.launch("hw1", "teammate", queue=True)
    launch_array(cast, who="teammate", count=2, queue=True)
    rows = {row["user"]: row for row in cast.api("lead").get(f"{LAB}students/").json()["results"]}
    assert (rows["tenant"]["gpu_hours"], rows["tenant"]["gpu_hours_limit"]) == (8, 10)
    assert [w["state"] for w in rows["tenant"]["workloads"]] == ["pending"]
    assert (bool(rows["tenant"]["last_active_at"]), rows["viewer"]["last_active_at"]) == (
        True,
        None,
    )
    browser = cast.browser("lead")
    cast.storage("15Gi")
    page = browser.get("/projects/lab/students/").text
    assert ("Running low" in page, "no room for the homes of 1 student," in page) == (True, True)

    assert "Stopping 4 workloads" in browser.post("/projects/lab/students/stop/", follow=True).text
    states = cast.project.workloads.unfinished().values_list("owner__username", "state")
    assert set(states) == {("lead", "pending"), ("tenant", "releasing"), ("teammate", "stopped")}


def test_stopping_a_class_holds_no_lock_from_one_workload_to_the_next(cast, monkeypatch):
    for name in "abc":
        cast.launch(name, queue=True)
    outside, depths = len(connection.atomic_blocks), []

    def stop(**arguments):
        depths.append(len(connection.atomic_blocks))
        return stop_workload(**arguments)

    monkeypatch.setattr("gpu.actions.workloads.bulk.stop_workload", stop)
    cast.browser("lead").post("/projects/lab/students/stop/")
    assert depths == [outside] * 3
    assert cast.states() == {"a": "releasing", "b": "releasing", "c": "stopped"}


def test_the_settings_page_keeps_what_was_typed_and_saves_it(cast):
    browser, sent = cast.browser("lead"), {"private": "on", "member_hours_period": "week"}
    refused = browser.post("/projects/lab/privacy/", sent | {"home_size": "big"})
    assert list(refused.context["form"].errors) == ["home_size"]
    browser.post("/projects/lab/privacy/", sent | {"member_gpu_hours": "7.5"})
    assert "of 7.5</strong> used this week" in cast.browser().get("/projects/lab/").text


def test_a_class_is_run_from_the_command_line(cast, command, tmp_path):
    (roster := tmp_path / "roster.csv").write_text("Student,SIS Login ID\nAda King,ada\n")
    teacher = partial(command, who="lead")
    teacher("class", "set", "--gpu-hours", "5", "--home-size", "1Gi")
    teacher("class", "import", str(roster), "--domain", "example.edu", "--ends", "2099-05-31")
    teacher("members", "set", "ada@example.edu", "--gpu-hours", "9", "--ends", "never")
    teacher("class", "add-image", "Course", IMAGE)
    teacher("run", "--kind", "notebook", "--name", "week-1")
    assert teacher("links", "create", "week-1").out.strip().endswith(LINK)
    command("links", "launch", "week-1")
    listed = teacher("class").out
    assert ("0.0 of 9" in listed, "week-1 pending" in listed) == (True, True)
    # Both have a workload by this name, and the teacher's own is meant.
    assert teacher("show", "week-1", "--json").json()["owner"] == "lead"
    assert teacher("class", "stop", "--yes", "--json").json() == {"stopped": 1}


def test_the_demos_class_has_a_link_that_its_student_can_follow(cast):
    cast.users |= {name: User.objects.create(username=name) for name in ("teacher", "student")}
    ReadyImage.objects.create(name="Lab", image=IMAGE, kind="notebook")
    course.add(Cluster.objects.get())
    notebook = cast.api("student").post("/api/v1/projects/ml-101/links/week-1/launch/").json()
    assert (notebook["state"], notebook["volumes"][0]["read_only"]) == ("pending", True)
    students = cast.api("teacher").get("/api/v1/projects/ml-101/students/").json()["results"]
    assert len(students) == 4


def test_a_link_uses_the_teachers_booking_while_that_lasts(cast):
    cast.count(total=8, free=8)
    booking = book(cast, who="lead")
    cast.api("operator").post(f"/api/v1/bookings/{booking.pk}/confirm/")
    assert cast.api().get(f"/api/v1/bookings/{booking.pk}/").status_code == 200
    make_link(cast, booking=booking.pk)
    launch = f"{LAB}links/week-1/launch/"
    assert cast.api().post(launch).json()["reason"] == "waiting_for_booking"
    cast.api("lead").post(f"/api/v1/bookings/{booking.pk}/cancel/")
    assert cast.api("teammate").post(launch).json()["state"] == "pending"


def follow(cast, who="tenant"):
    response = cast.api(who).post(f"{LAB}links/week-1/launch/")
    assert response.status_code == 202, response.json()
    return Workload.objects.get(pk=response.json()["id"])


def test_a_link_shows_what_it_runs_and_gets_no_personal_secret(cast):
    cast.api().post(f"{LAB}secrets/", {"name": "key", "value": "the student's"})
    cast.api("lead").post(f"{LAB}secrets/", {"name": "key", "value": "for all", "shared": True})
    make_link(cast, secret_env={"KEY": "key"}, command="printenv KEY")
    shown = cast.browser().get(LINK).text.partition("Start my notebook")[0]
    assert all(f"<code>{text}</code>" in shown for text in ("printenv KEY", "key"))
    own = follow(cast)
    assert secrets_for(own, own.run.definition).variables["key"].reveal() == "for all"


def test_a_link_mounts_the_teachers_volume_and_never_a_students_namesake(cast):
    for who in ("tenant", "teammate", "lead"):
        made = cast.api(who).post(f"{LAB}volumes/", {"name": "data", "size": "1Gi"}).json()
    cast.api("lead").patch(f"{LAB}volumes/data/", {"published": True})
    make_link(cast, volumes=[{"name": "data"}])
    definition = follow(cast).definition
    assert (definition.claims["data"], definition.mounts[0]["read_only"]) == (made["claim"], True)
    cast.api("lead").patch(f"{LAB}volumes/data/", {"published": False})
    assert "volumes" in cast.api("teammate").post(f"{LAB}links/week-1/launch/").json()["errors"]


@pytest.mark.parametrize("private", [True, False])
def test_a_namesake_is_not_taken_for_the_links_notebook(cast, private):
    Project.objects.update(private=private)
    make_link(cast)
    name = "week-1" if private else f"week-1-{cast.users['tenant'].pk}"
    cast.launch(name, kind="notebook", queue=True)
    own = follow(cast)
    assert (own.name, follow(cast)) == (f"{name}-2", own)


def test_stop_all_includes_what_would_start_again_by_itself(cast):
    workload = cast.launch()
    row, stop = Workload.objects.filter(pk=workload.pk), f"{LAB}students/stop/"

    def release_to(state, reason):
        ending = {"state": state, "reason": reason, "message": ""}
        row.update(state="releasing", reason="cleanup_blocked", ending=ending)

    release_to("stopped", "sleeping")
    assert list(stoppable_in(cast.project)) == [workload]
    release_to("queued", "preempted")
    assert cast.api("lead").post(stop).json() == {"stopped": 1}
    assert (row.get().ending["state"], stoppable_in(cast.project).count()) == ("stopped", 0)
    generation = row.get().generation
    Switch.objects.create(workload=workload, product=cast.product, gpus=1, generation=generation)
    assert cast.api("lead").post(stop).json() == {"stopped": 1}
    assert not Switch.objects.exists()

"""Reads the portal's own records of what happened from its API."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tests.chaos.api import Api
from tests.chaos.history import HOLDING, Entry, History, Interval, Notice, Reading, Run, Workload
from tests.chaos.lives import seconds
from tests.chaos.plan import NOTE_START, note_for


def workloads(api: Api, project: str) -> list[Workload]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(partial(_workload, api), api.all(f"workloads/?project={project}")))


def ledger(api: Api, project: str) -> list[Interval]:
    return [
        Interval(
            *(line[field] for field in ("pod_uid", "project", "product", "units")),
            seconds(line["started_at"]),
            seconds(line["ended_at"]),
            line["estimated"],
        )
        for line in api.all(f"ledger/?project={project}")
    ]


def volumes(api: Api, project: str) -> dict[str, str]:
    return {each["claim"]: each["state"] for each in api.all(f"projects/{project}/volumes/")}


def notices(api: Api, history: History, user: str) -> list[Notice]:
    """The warnings that the user has had about the history's workloads."""
    names = {workload.id: workload.name for workload in history.workloads}
    return [
        Notice(user, names[pk], seconds(each["raised_at"]))
        for project in history.projects
        for each in api.all(f"notifications/?topic=stopping&project={project}", user)
        if (pk := each["url"].split("/")[-2]) in names
    ]


def announcements(api: Api, user: str) -> list[Reading]:
    """How the latest notifications of maintenance give the operator's message."""
    latest = api.must("GET", "notifications/?topic=maintenance", user=user).body["results"]
    bodies = {each["body"].splitlines()[0] for each in latest if NOTE_START in each["body"]}
    return [Reading("maintenance", "notification", note_for("maintenance"), b) for b in bodies]


def _workload(api: Api, shown: Any) -> Workload:
    path = f"workloads/{shown['id']}"
    timeline = [
        Entry(seconds(each["at"]), each["state"], each["reason"], each["message"])
        for each in api.all(f"{path}/events/")
    ]
    was_admitted = shown["ended_at"] or any(entry.state in HOLDING for entry in timeline)
    runs = [
        Run(run["id"], seconds(run["admitted_at"]), seconds(run["ended_at"]))
        for run in (api.all(f"{path}/runs/") if was_admitted else [])
    ]
    return Workload(shown["id"], shown["name"], timeline, runs, shown["exit_code"])

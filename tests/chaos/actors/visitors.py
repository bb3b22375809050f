"""People who read what was typed, and who ask for what is not theirs."""

import csv
import io
from datetime import UTC, datetime
from typing import Any

from tests.chaos.actors.operator import MANAGER, cost_centre_of
from tests.chaos.actors.storage import Storage
from tests.chaos.api import Api, pick
from tests.chaos.history import History, LaunchOrder, Reading, Visit
from tests.chaos.plan import NOTE_START, NOTE_VARIABLE

_ROUTES = [
    *(("GET", part) for part in ("", "events/", "runs/", "logs/", "manifest/", "forecast/")),
    *(("POST", part) for part in ("stop/", "release/", "again/")),
]
#: Launch fields that would give a pod more than its product.
_FORBIDDEN: list[dict[str, Any]] = [
    {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}},
    {"gpus": 64},
    {"run_as_root": True},
    {"privileged": True},
    {"volumes": [{"name": "../../etc"}]},
]


class Visitors:
    def __init__(self, api: Api, history: History, storage: Storage) -> None:
        self._api, self._history, self._storage = api, history, storage

    def visit(self, order: LaunchOrder, workload: str, draw: float) -> str:
        """Ask for this workload, for its owner's storage, or for a list that could have it."""
        user, mine = self._stranger_to(order), (order.project, order.user)
        routes = [(method, f"workloads/{workload}/{part}") for method, part in _ROUTES]
        project = f"projects/{order.project}"
        routes += [("GET", f"{project}/volumes/{name}/") for name in self._storage.volumes[mine]]
        routes += [("GET", f"{project}/uploads/{pk}/") for pk in self._storage.uploads[mine]]
        if draw < 0.1:
            answer = self._api.must("GET", "workloads/?page_size=5", user=user)
            for each in answer.body["results"]:
                what = f"{each['name']} in a list"
                self._history.visits.append(Visit(user, what, each["project"], each["owner"], 200))
            return answer.outcome
        method, path = pick(routes, draw)
        answer = self._api.ask(method, path, user=user)
        self._history.visits.append(Visit(user, f"{method} {path}", *mine, answer.status))
        return answer.outcome

    def misuse(self, order: LaunchOrder, workload: str, body: dict[str, Any], draw: float) -> str:
        """Launch with a forbidden field or, as a classmate, with what belongs to this order."""
        user, options, mine = order.user, _FORBIDDEN, (order.project, order.user)
        if self._history.role_of(order) == "class":
            user, options = self._stranger_to(order), [{"after": [workload]}]
            options += [{"volumes": [{"name": name}]} for name in self._storage.volumes[mine]]
            options += [{"upload": upload} for upload in self._storage.uploads[mine]]
        fields = pick(options, draw)
        body = body | {"name": "", "generate_name": "misuse", "queue": True} | fields
        answer = self._api.ask("POST", "workloads/", body, user=user)
        self._history.misuses.append((f"{user}'s launch with {fields}", answer.status))
        return answer.outcome

    def read(self, order: LaunchOrder, workload: str, draw: float) -> tuple[str, str]:
        """Read a workload's note as its owner. Return the medium, and the outcome."""
        path, user = f"workloads/{workload}/", order.user
        if draw < 0.55:
            medium, answer = "api", self._api.must("GET", path, user=user)
            shown = [answer.body["env"].get(NOTE_VARIABLE, "")]
        else:
            if draw < 0.85:
                medium, answer = "log", self._api.ask("GET", f"{path}logs/", user=user)
            else:
                medium, answer = "page", self._api.page(f"/{path}", user)
            start = f"{NOTE_START}{order.array or order.name} "
            shown = [line for line in str(answer.body).splitlines() if start in line]
        if answer.status == 200:
            self._history.readings += [Reading(order.name, medium, order.note, s) for s in shown]
        return f"read {medium}", answer.outcome

    def read_statement(self, project: str) -> None:
        path = f"projects/{project}/statements/{datetime.now(UTC):%Y-%m}/?format=csv"
        rows = csv.DictReader(io.StringIO(self._api.must("GET", path).body))
        for shown in {row["cost_centre"] for row in rows}:
            self._history.readings.append(Reading(project, "csv", cost_centre_of(project), shown))

    def _stranger_to(self, order: LaunchOrder) -> str:
        """A classmate, or else someone who is in another project, or in none."""
        project = self._history.projects[order.project]
        classmates = [user for user in project.members if user != order.user]
        return classmates[0] if project.role == "class" else MANAGER

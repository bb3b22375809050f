"""Simulated tenants and an operator. Every request and response is recorded in the history."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tests.chaos.actors.operator import Operator
from tests.chaos.actors.storage import Storage
from tests.chaos.actors.visitors import Visitors
from tests.chaos.api import Answer, Api, pick
from tests.chaos.history import FINISHED, Call, History, LaunchOrder, Project, Sighting
from tests.chaos.plan import (
    CLAIMED,
    LAUNCHES,
    MACHINE,
    NOTE_VARIABLE,
    SCARCE,
    SECRET_NAME,
    Operation,
    largest_grant,
)

_UNFINISHED = ("queued", "pending", "running", "releasing", "stopped")
#: The states in which a verb is most worth trying.
_SUITED = {"stop": {"pending", "running"}, "start": {"stopped", "releasing"}}
#: With more unfinished workloads than this, a launch gives way to a release.
_CROWDED = 70
#: Seconds of maintenance. A shorter window can be over before a busy worker has stopped anything.
_WINDOW = 10
#: A launch can be refused for one of these because another client or a fault came first.
_CHANGEABLE = {"volumes", "home", "booking"}


class Clients:
    def __init__(self, api: Api, history: History) -> None:
        self._api, self._history = api, history
        self.operator, self.storage = Operator(api, history), Storage(api, history)
        self.visitors = Visitors(api, history, self.storage)
        #: Has Kueue preempt a job.
        self.preempt: Callable[[float], str] = lambda _: ""
        #: Of the projects that can run workloads, by slug.
        self.namespaces: dict[str, str] = {}
        #: The last answer about each workload by its name, oldest launch first. One that has
        #: dropped out of the list of unfinished workloads has the state `finished`.
        self.known: dict[str, Any] = {}
        self._ids: dict[str, str] = {}
        self._counting = threading.Lock()

    def open_project(self, slug: str, count: int, role: str = "lab", **settings: str) -> None:
        project = Project(slug, role)
        namespace = self.operator.open_project(project, count, **settings)
        self._history.projects[slug] = replace(project, namespace=namespace)
        if role != "broken":
            self.namespaces[slug] = namespace

    def perform(self, operation: Operation) -> None:
        self.count(*self._perform(operation))

    def count(self, kind: str, outcome: str) -> str:
        """An operation that found nothing to act on has no outcome, and is not counted."""
        if outcome:
            with self._counting:
                self._history.operations[kind, outcome] += 1
        return outcome

    def _perform(self, operation: Operation) -> tuple[str, str]:
        kind, order, draw = operation.kind, operation.order, operation.draw
        if kind in LAUNCHES and len(self.unfinished()) <= _CROWDED:
            return f"launch {kind}", self.launch(self._with_extras(operation))
        match kind:
            case "grant":
                count = int(draw**0.6 * (largest_grant(order.product) + 1))
                return kind, self.operator.grant(order.project, order.product, count)
            case "book":
                outcome, booking = self.operator.book(order, pick([1, 2, 4, 6], draw), 3 * draw, 6)
                if booking:
                    self.launch(replace(order, booking=booking))
                return kind, outcome
            case "cancel plan":
                planned = self.operator.planned()
                return kind, self.operator.cancel(pick(planned, draw)) if planned else ""
            case "maintenance":
                # It is planned seldom, so it prefers a product on which it has something to stop.
                among = [SCARCE, CLAIMED, MACHINE]
                in_use = [w["product"] for w in self.unfinished() if w["state"] == "running"]
                product = pick([each for each in in_use if each in among] or among, draw)
                return kind, self.operator.plan_maintenance(product, 1 + 2 * draw, _WINDOW)
            case "kueue preempts":
                return kind, self.preempt(draw)
            case "volume":
                return self.storage.change_volumes(order, draw)
            case "upload":
                return kind, self.storage.upload(order)
            case "array action":
                verb = pick(["stop", "start", "start", "release"], draw)
                names = [name for name in [*self._history.arrays][-3:] if name in self._ids]
                return f"{verb} array", self.act(verb, pick(names, draw / 7)) if names else ""
        return self._act_on_any("release" if kind in LAUNCHES else kind, operation)

    def _act_on_any(self, kind: str, operation: Operation) -> tuple[str, str]:
        if not self.known:
            return kind, ""
        name = self._pick(kind, operation.draw)
        # The draw has chosen the workload. Its later digits make the other choices.
        order, pk, draw = self._history.orders[name], self._ids[name], operation.draw * 997 % 1
        match kind:
            case "repeat":
                return kind, self.launch(self._history.arrays.get(order.array, order))
            case "visit":
                return kind, self.visitors.visit(order, pk, draw)
            case "misuse":
                return kind, self.misuse(name, draw)
            case "read":
                return self.visitors.read(order, pk, draw) if order.note else (kind, "")
        body = {"queue": operation.order.queue} if kind == "start" else None
        return kind, self.act(kind, name, body)

    def launch(self, order: LaunchOrder) -> str:
        history, path = self._history, "arrays/" if order.count else "workloads/"
        if order.count:
            history.arrays[order.name] = order
        for name in history.members(order.name):
            history.orders[name] = replace(order, name=name, array=order.name * bool(order.count))
        answer = self._api.ask("POST", path, self._body(order), user=order.user, key=order.name)
        if answer.status == 400 and "home" in answer.body.get("errors", {}):
            self.count("delete home", self.storage.delete_lost_home(order.project, order.user))
        return self._note("launch", order.name, answer)

    def act(self, verb: str, name: str, body: object = None) -> str:
        """On a workload, or on a whole array."""
        order = self._history.arrays.get(name) or self._history.orders[name]
        path = f"{'arrays' if name in self._history.arrays else 'workloads'}/{self._ids[name]}/"
        return self._note(
            verb, name, self._api.ask("POST", f"{path}{verb}/", body, user=order.user)
        )

    def misuse(self, name: str, draw: float) -> str:
        order = self._history.orders[name]
        body = self._body(LaunchOrder(name, order.project, order.product))
        return self.visitors.misuse(order, self._ids[name], body, draw)

    def read(self, name: str) -> Any:
        answer = self._api.must("GET", f"workloads/{self._ids[name]}/")
        self._see(answer.body, answer.sent, answer.answered)
        return answer.body

    def look(self) -> list[Any]:
        """The workloads that are not finished."""
        asked, before = time.time(), self.unfinished()
        listed = self._api.all("workloads/?" + "&".join(f"state={s}" for s in _UNFINISHED))
        listed = [each for each in listed if self._is_own(each)]
        answered, names = time.time(), {each["name"] for each in listed}
        for workload in reversed(listed):
            self._see(workload, asked, answered)
        for old in before:
            if old["name"] not in names:
                self.known[old["name"]] = old | {"state": "finished"}
        return listed

    def unfinished(self) -> list[Any]:
        return [each for each in list(self.known.values()) if each["state"] in _UNFINISHED]

    def _is_own(self, workload: Any) -> bool:
        order = self._history.orders.get(workload["name"])
        return order is not None and order.project == workload["project"]

    def _with_extras(self, operation: Operation) -> LaunchOrder:
        order, draw = operation.order, operation.draw
        is_class, mine = self._history.role_of(order) == "class", (order.project, order.user)
        jobs = [
            earlier.array or earlier.name
            for earlier in (self._history.orders[name] for name in list(self.known)[-30:])
            if (earlier.kind, earlier.project) == ("job", order.project)
            and (earlier.user == order.user or not is_class)
            and (earlier.array or earlier.name) in self._ids
        ]
        may_book = order.product == SCARCE and not order.preemptible
        bookings = self.operator.planned() if may_book else []
        options = {
            "volume": self.storage.volumes[mine].copy(),
            "upload": self.storage.uploads[mine].copy(),
            "booking": [each.id for each in bookings if each.project == order.project],
            "after": [(name,) for name in jobs[-2:]],
            "after_any": [(name,) for name in jobs[-2:]],
        }
        chosen = {name: pick(options[name], draw) for name in operation.extras if options[name]}
        if "after" in chosen:
            chosen.pop("after_any", None)
        return replace(order, **chosen)

    def _body(self, order: LaunchOrder) -> dict[str, Any]:
        body = {field: getattr(order, field) for field in ("name", "project", "product", "kind")}
        body |= {"gpus": order.units, "queue": order.queue}
        if order.kind == "vm":
            return body | {"image": "quay.io/containerdisks/ubuntu:24.04", "cpu": "1"}
        then = f"sleep {order.seconds}; exit {order.exit_code}"
        then = then if order.kind == "job" else "sleep infinity"
        # As a segmentation fault does.
        then = "exit 139" if order.flaw == "crash" else then
        optional = {
            "command": order.kind != "notebook" and f"echo '{order.note}'; {then}",
            "env": order.note and {NOTE_VARIABLE: order.note},
            "secret_env": order.secret and {"TOKEN": SECRET_NAME},
            "volumes": order.volume and [{"name": order.volume}],
            "workers": order.workers > 1 and order.workers,
            "after": [self._ids[name] for name in order.after],
            "after_any": [self._ids[name] for name in order.after_any],
            **{name: getattr(order, name) for name in ("upload", "booking", "preemptible")},
            **{name: getattr(order, name) for name in ("count", "max_parallel")},
        }
        image = "nvidia/missing:1" if order.flaw == "image" else "nvidia/cuda:12.4.1-base"
        body |= {"image": image, "cpu": "100m", "memory": "256Mi"}
        return body | {name: value for name, value in optional.items() if value}

    def _pick(self, verb: str, draw: float) -> str:
        """Sometimes pick the newest workload, to race its launch, or any, even a finished one."""
        known = list(self.known.values())
        if draw < 0.12:
            return known[-1]["name"]
        suited = [each for each in known if each["state"] in _SUITED.get(verb, _UNFINISHED)]
        return pick(suited if suited and draw < 0.92 else known, draw)["name"]

    def _note(self, verb: str, name: str, answer: Answer) -> str:
        history, body, times = self._history, answer.body, (answer.sent, answer.answered)
        if answer.status not in (201, 202, 409, 503) and not (
            answer.status == 400 and body.get("errors", {"": ""}).keys() <= _CHANGEABLE
        ):
            history.surprises.append((f"{verb} {name}", str(body)))
        to_array, pk = name in history.arrays, body.get("id", "")
        history.calls += [
            Call(verb, each, *times, answer.status, answer.attempts, pk * (not to_array), to_array)
            for each in history.members(name)
        ]
        if pk and to_array:
            self._ids[name] = pk
        elif pk:
            self._see(body, *times)
        return body["state"] if pk and verb == "launch" else answer.outcome

    def _see(self, workload: Any, asked: float, answered: float) -> None:
        name, state = workload["name"], workload["state"]
        self._ids[name] = workload["id"]
        # An answer that was slow must not bring back one that has finished.
        if name not in self.known or self.known[name]["state"] not in FINISHED:
            self.known[name] = workload
        self._history.sightings.append(Sighting(name, state, asked, answered, workload["reason"]))

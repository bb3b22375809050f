"""One seed: work under faults, let it come to rest, release all, and collect the record."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

from tests.chaos import statements
from tests.chaos.actors import administrator
from tests.chaos.actors.kueue import Kueue
from tests.chaos.checks.losses import is_moving, left_waiting
from tests.chaos.clients import Clients
from tests.chaos.faults import BLINDING, FAULTS, SLOW
from tests.chaos.history import NEVER, Change, Entry, History
from tests.chaos.lives import seconds
from tests.chaos.opening import use_every_feature
from tests.chaos.plan import EXTERNAL, Planner
from tests.chaos.stage import Stage
from tests.chaos.storm import Storm
from tests.chaos.witness import Witness
from tests.support.waiting import eventually

#: Seconds. Whatever has not happened by then is left for the checks to report.
PATIENCE = 180
#: With fewer operations than this, chance alone may miss a feature.
_ENOUGH_FOR_CHANCE = 2000
#: With fewer operations than this, the slow faults are left out.
_ENOUGH_FOR_SLOW = 500
_FIRST_GRANT = 4
_OBJECT = re.compile(r"/([a-z]+)/([^/?]+)(\?.*)?$")


class Trial:
    def __init__(self, stage: Stage, name: str) -> None:
        self.stage, self.name, self.history = stage, name, History()
        self.clients = Clients(stage.api, self.history)
        self.witness = Witness(stage.etcd, f"{name}-")
        self._heartbeats: list[float] = []

    def run(
        self,
        seed: int,
        operations: int,
        clients: int = 6,
        sabotage: Sequence[Callable[["Trial"], None]] = (),
    ) -> History:
        history = self.history
        with self.witness:
            lives = self.witness.lives()
            history.things, history.lasting = lives.things, lives.lasting
            self._open_projects()
            with self._attended():
                if operations:
                    self._work(seed, operations, clients)
                _wait_for(self._is_at_rest, PATIENCE)
                history.rested_at = time.time()
                with ThreadPoolExecutor(len(sabotage) + 1) as pool:
                    list(pool.map(lambda tamper: tamper(self), sabotage))
                self._release_all(clients)
                self._count_outside()
                _wait_for(self._is_cleared, PATIENCE)
            self._collect()
        for namespace in self.clients.namespaces.values():
            administrator.remove_bystanders(self.stage.kube, namespace)
        return history

    def _work(self, seed: int, operations: int, clients: int) -> None:
        if operations < _ENOUGH_FOR_CHANCE:
            use_every_feature(self.clients, self.history, self.name, PATIENCE)
        kinds = [kind for kind in FAULTS if operations >= _ENOUGH_FOR_SLOW or kind not in SLOW]
        planner = Planner(seed, self.history.projects.values())
        storm = Storm(self.stage, self.clients, self.history, self.witness)
        storm.run(planner, seed, operations, clients, kinds)
        self._end_storm(planner)

    def _open_projects(self) -> None:
        clients, kube, name = self.clients, self.stage.kube, self.name
        roles = {"a": "lab", "b": "lab", "kueue": "kueue"}
        if not clients.operator.is_first_release:
            clients.operator.open_department(name)
            roles["class"] = "class"
        for slug, role in roles.items():
            clients.open_project(f"{name}-{slug}", _FIRST_GRANT, role)
        external = f"{name}-external"
        administrator.open_namespace(kube, external)
        place = {"cluster": administrator.PLATFORM, "namespace": external}
        clients.open_project(external, _FIRST_GRANT, "external", **place)
        clients.open_project(f"{name}-silent", _FIRST_GRANT, "broken", cluster="silent")
        clients.open_project(f"{name}-shut", _FIRST_GRANT, "broken", namespace=f"{name}-shut")
        for namespace in clients.namespaces.values():
            eventually(partial(kube.find, f"/api/v1/namespaces/{namespace}"), PATIENCE)
            administrator.add_bystanders(kube, namespace)
        eventually(lambda: self._is_watched() and self._external_line()["limit"], PATIENCE)

    @contextmanager
    def _attended(self) -> Iterator[None]:
        """Meanwhile, keep looking at the portal, and play Kueue."""
        kueue = Kueue(self.stage.kube, self.clients.namespaces[f"{self.name}-kueue"], self.history)
        self.clients.preempt, over = kueue.preempt, Event()

        def repeat(pause: float, *steps: Callable[[], object]) -> None:
            while not over.wait(pause):
                for step in steps:
                    step()

        with ThreadPoolExecutor(2) as pool:
            looking = pool.submit(repeat, 2, self.clients.look, self._is_watched)
            playing = pool.submit(repeat, 0.5, kueue.admit, self._note_changes)
            try:
                yield
            finally:
                over.set()
            looking.result(), playing.result()

    def _note_changes(self) -> None:
        requests = self.stage.proxy.requests
        sent = requests[:]
        del requests[: len(sent)]
        self.history.changes += [
            Change(method, found[1], found[2], time.time())
            for method, path in sent
            if method in ("PATCH", "PUT", "DELETE") and (found := _OBJECT.search(path))
        ]

    def _end_storm(self, planner: Planner) -> None:
        """The healthy work has to come to rest beside work that never will."""
        for kind in ("doomed", "doomed", "doomed", "doomed", "flawed"):
            self.clients.perform(planner.operation(kind))
        for period in self.clients.operator.planned():
            self.clients.operator.cancel(period)

    def _is_watched(self) -> bool:
        """Return True if the watcher has reported a current snapshot since the last fault."""
        clusters = [c for c in self.stage.api.all("clusters/") if c["slug"] != "silent"]
        if any(each["stale"] or not each["observed_at"] for each in clusters):
            return False
        self._heartbeats.append(heartbeat := min(seconds(c["observed_at"]) for c in clusters))
        return all(fault.ended < heartbeat for fault in self.history.faults)

    def _is_at_rest(self) -> bool:
        """Check twice, because a list can fall between a release and the launch that it admits."""
        history, first = self.history, self.clients.look()
        entries = {w["name"]: Entry(0, w["state"], w["reason"]) for w in first}
        if (
            any(is_moving(history.orders[name], entry, history) for name, entry in entries.items())
            # A job's time limit, and the stop of a workload that cannot run, are far off.
            or any(w["stops_at"] for w in first if w["kind"] != "job" and w["state"] != "pending")
            or any(left_waiting(entries, history, time.time()))
            or not (self._is_watched() and self._is_within())
        ):
            return False
        states = [
            [(w["id"], w["state_since"]) for w in look if not history.orders[w["name"]].flaw]
            for look in (first, self.clients.look())
        ]
        return states[0] == states[1]

    def _is_within(self) -> bool:
        """A grant that has just shrunk may not have been acted on yet."""
        lines = (f"projects/{project}/entitlements/" for project in self.history.projects)
        return all(e["used"] <= e["limit"] for line in lines for e in self.stage.api.all(line))

    def _release_all(self, clients: int) -> None:
        """A machine that was deleted with kubectl has finished, and keeps its disk until then."""
        names = {each["name"] for each in self.clients.look()}
        disks = {t.name for t in self.history.where("things", kind="DataVolume") if t.went == NEVER}
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(lambda name: self.clients.act("release", name), names | disks))
        _wait_for(lambda: not self.clients.look(), PATIENCE)

    def _count_outside(self) -> None:
        pod = administrator.add_gpu_pod(self.stage.kube, f"{self.name}-external")
        _wait_for(lambda: self._external_line()["outside"], PATIENCE)
        self.history.outside = (1, self._external_line()["outside"])
        self.stage.kube.delete(pod)

    def _external_line(self) -> dict[str, int]:
        lines = self.stage.api.all(f"projects/{self.name}-external/entitlements/")
        return next((each for each in lines if each["product"] == EXTERNAL), {"limit": 0})

    def _is_cleared(self) -> bool:
        # What was leaked on purpose is not going to go.
        spoilt = {
            each.namespace for each in self.history.projects.values() if each.role == "victim"
        }
        if any(t.went == NEVER and t.namespace not in spoilt for t in self.witness.lives().things):
            return False
        volumes = (statements.volumes(self.stage.api, slug) for slug in self.clients.namespaces)
        return not any({"creating", "deleting"} & {*each.values()} for each in volumes)

    def _collect(self) -> None:
        history, api = self.history, self.stage.api
        for project in history.projects:
            found = statements.workloads(api, project)
            # Any other is a misuse that was accepted, which is on record already.
            history.workloads += [each for each in found if each.name in history.orders]
            history.ledger += statements.ledger(api, project)
            history.volumes |= statements.volumes(api, project)
        for user in ("tenant", "teammate"):
            history.notices += statements.notices(api, history, user)
        history.readings += statements.announcements(api, "tenant")
        self.clients.visitors.read_statement(f"{self.name}-a")
        history.rights = administrator.rights_outside_projects(self.stage.kube)
        self.witness.lives()
        self._note_changes()
        history.gaps = self.witness.gaps
        history.crashes, api.crashes = api.crashes, []
        history.disclosures, api.disclosures = api.disclosures, []
        history.outages = [
            (
                fault.began,
                min((at for at in self._heartbeats if at > fault.ended), default=math.inf),
            )
            for fault in history.faults
            if fault.kind in BLINDING
        ]


def _wait_for(condition: Callable[[], object], patience: float) -> None:
    deadline, pause = time.monotonic() + patience, 0.1
    while time.monotonic() < deadline and not condition():
        time.sleep(pause := min(2 * pause, 1))

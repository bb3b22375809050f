"""Breaking each promise on purpose, from outside the portal, to show that a check notices.

Each sabotage has a project of its own, so that all of them can go on at once.
"""

import ssl
import time
from collections.abc import Callable
from typing import Any

import httpx
import psycopg

from gpu.clusterconfig import rbac
from portal.sandbox.services.kubeapi import Object
from tests.chaos.actors.operator import MANAGER
from tests.chaos.checks.progress import STALL
from tests.chaos.history import LaunchOrder
from tests.chaos.lives import NAME_LABEL
from tests.chaos.plan import WHOLE, note_for
from tests.chaos.trial import PATIENCE, Trial
from tests.support.waiting import eventually


def overadmit(trial: Trial) -> None:
    """The database says that the grant is larger than the operator made it."""
    victim = _Victim(trial, "overadmit", units=3)
    victim.execute("UPDATE gpu_grant SET count = 4 WHERE project_id = {project}")
    trial.clients.launch(victim.order)


def double(trial: Trial) -> None:
    """A second pod beside the first."""
    victim = _Victim(trial, "double").launch()
    victim.remove(victim.run(victim.twin()))


def leak(trial: Trial) -> None:
    """A pod that outlives its workload."""
    victim = _Victim(trial, "leak").launch()
    twin = victim.twin()
    victim.act("release", "released").run(twin)


def revive(trial: Trial) -> None:
    """A released workload runs again for a moment."""
    victim = _Victim(trial, "revive").launch()
    twin = victim.twin()
    victim.remove(victim.act("release", "released").run(twin))


def trespass(trial: Trial) -> None:
    """The portal's own account deletes a volume's claim, which nobody has asked for."""
    victim, stage = _Victim(trial, "trespass"), trial.stage
    trial.clients.storage.make_volume(victim.order, many_machines=True)
    claim = f"/api/v1/namespaces/{victim.namespace}/persistentvolumeclaims/volume-trespass"
    eventually(lambda: stage.kube.find(claim), PATIENCE)
    headers = {"Authorization": f"Bearer {stage.kube.token_for(rbac.NAMESPACE, rbac.NAME)}"}
    tls = ssl.create_default_context(cafile=stage.proxy.ca_file)
    with httpx.Client(headers=headers, verify=tls, timeout=PATIENCE, trust_env=False) as portal:
        portal.delete(stage.proxy.url + claim).raise_for_status()


def misreport(trial: Trial) -> None:
    """The timeline of a healthy workload blames its image."""
    _Victim(trial, "misreport").launch().execute(
        "UPDATE gpu_workloadevent SET reason = 'image_pull_failed' "
        "WHERE workload_id = {workload} AND reason = 'submitting'"
    )


def intrude(trial: Trial) -> None:
    """A membership passes to someone whom nobody has added."""
    victim = _Victim(trial, "intrude").launch()
    victim.execute(
        "UPDATE gpu_membership SET user_id = (SELECT id FROM gpu_user WHERE username = %s) "
        "WHERE project_id = {project} "
        "AND user_id = (SELECT id FROM gpu_user WHERE username = 'teammate')",
        MANAGER,
    )
    trial.clients.visitors.visit(victim.order, trial.clients.known["intrude"]["id"], 0.9)


def garble(trial: Trial) -> None:
    """A variable loses a dollar sign between two runs."""
    victim = _Victim(trial, "garble").launch().act("stop", "stopped")
    victim.execute(
        "UPDATE gpu_workload SET spec = replace(spec::text, '$$', '$')::jsonb WHERE id = {workload}"
    )
    victim.act("start", "running")


def stall(trial: Trial) -> None:
    """A healthy project's launch is held up, while no fault is on record."""
    victim = _Victim(trial, "stall")
    path = f"/namespaces/{victim.namespace}/deployments$"
    refusal = trial.stage.proxy.answer("POST", path, 503, times=None)
    trial.clients.launch(victim.order)
    time.sleep(STALL + 1)
    refusal.release()


def silence(trial: Trial) -> None:
    """The warning of a stop never reaches the owner."""
    victim = _Victim(trial, "silence").launch()
    trial.clients.operator.grant(victim.order.project, WHOLE, 0)
    victim.wait_until("stopped")
    victim.execute(
        "DELETE FROM gpu_notification WHERE notice_id IN "
        "(SELECT id FROM gpu_notice WHERE project_id = {project} AND topic = 'stopping')"
    )


def overcharge(trial: Trial) -> None:
    """An interval gains a minute."""
    victim = _Victim(trial, "overcharge").launch().act("release", "released")
    victim.execute("UPDATE gpu_hold SET ended_at = ended_at + '60 s' WHERE project_id = {project}")


#: Each sabotage names its workload after itself, and is paired with the check that must catch it.
SABOTAGE: dict[str, tuple[Callable[[Trial], None], str]] = {
    "overadmit": (overadmit, "overadmitted"),
    "double": (double, "doubled"),
    "leak": (leak, "freed early"),
    "revive": (revive, "revived"),
    "trespass": (trespass, "trespassed"),
    "misreport": (misreport, "unexplained"),
    "intrude": (intrude, "intruded"),
    "garble": (garble, "garbled"),
    "stall": (stall, "stalled"),
    "silence": (silence, "unannounced"),
    "overcharge": (overcharge, "ledger"),
}


class _Victim:
    def __init__(self, trial: Trial, name: str, units: int = 1) -> None:
        self._trial, self._clients, self._kube = trial, trial.clients, trial.stage.kube
        project = f"{trial.name}-{name}"
        self._clients.open_project(project, 2, "victim")
        self.order = LaunchOrder(name, project, WHOLE, units=units, note=note_for(name))
        self.namespace = self._clients.namespaces[project]

    def launch(self) -> "_Victim":
        self._clients.launch(self.order)
        return self.wait_until("running")

    def act(self, verb: str, state: str) -> "_Victim":
        self._clients.act(verb, self.order.name)
        return self.wait_until(state)

    def wait_until(self, state: str) -> "_Victim":
        eventually(lambda: self._clients.read(self.order.name)["state"] == state, PATIENCE)
        return self

    def twin(self) -> Object:
        name, pods = self.order.name, f"/api/v1/namespaces/{self.namespace}/pods"
        (pod,) = self._kube.get(pods, labelSelector=f"{NAME_LABEL}={name}")["items"]
        del pod["spec"]["nodeName"]
        metadata = {"name": f"{name}-twin", "namespace": self.namespace}
        metadata["labels"] = {NAME_LABEL: name}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}

    def run(self, pod: Object) -> str:
        path = self._kube.path_of(self._kube.create(pod))
        eventually(lambda: self._kube.get(path)["status"]["phase"] == "Running", PATIENCE)
        self._clients.read(self.order.name)
        return path

    def remove(self, path: str) -> None:
        self._kube.delete(path)
        eventually(lambda: not self._kube.find(path), PATIENCE)

    def execute(self, statement: str, *values: object) -> None:
        """Change one row of the portal's database. `{project}` and `{workload}` are their ids."""
        project = f"(SELECT id FROM gpu_project WHERE slug = '{self.order.project}')"
        workload = f"(SELECT id FROM gpu_workload WHERE project_id = {project})"
        query: Any = statement.format(project=project, workload=workload)
        with psycopg.connect(self._trial.stage.sandbox.database()) as connection:
            assert connection.execute(query, values or None).rowcount == 1

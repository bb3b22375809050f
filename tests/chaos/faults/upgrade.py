"""An upgrade from 0.1.0, by the steps in the changelog, while clients go on as they did before."""

import json
import os
import subprocess
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from portal.sandbox.processes.child import stop
from portal.sandbox.processes.launcher import python_module
from tests.chaos.actors.operator import cost_centre_of
from tests.chaos.faults.operators import running_pods
from tests.chaos.history import UPGRADE, Fault, History
from tests.chaos.plan import MIX, Operation, Planner
from tests.chaos.stage import WEBS, WORKERS, Stage, stage_in
from tests.chaos.storm import Storm
from tests.chaos.trial import Trial
from tests.compatibility.releases import ROOT, unpack_first_release

#: The kinds of operation that 0.1.0 offers.
_KINDS = (
    *("service", "job", "vm", "kueue", "external", "flawed", "doomed"),
    *("release", "stop", "start", "repeat", "grant", "kueue preempts", "volume"),
)


def run_upgrade(directory: Path, seed: int, operations: int, clients: int) -> History:
    """Start a sandbox on 0.1.0 in this new folder, and upgrade it after half the operations."""
    directory.mkdir()
    installed = directory / "installed"
    installed.symlink_to(unpack_first_release(directory / "0.1.0"))
    with stage_in(directory / "sandbox", installed) as stage:
        return _UpgradeTrial(stage, installed).run(seed, operations, clients)


class _OldPlanner(Planner):
    def operation(self, kind: str = "") -> Operation:
        operation = super().operation(kind)
        return replace(operation, extras=operation.extras & {"volume"})


class _UpgradeTrial(Trial):
    def __init__(self, stage: Stage, installed: Path) -> None:
        super().__init__(stage, "old")
        self._installed = installed
        self.clients.operator.is_first_release = True

    def _work(self, seed: int, operations: int, clients: int) -> None:
        # In 0.1.0 a secret belongs to its project, so only one member launches.
        projects = [replace(p, members=p.members[:1]) for p in self.history.projects.values()]
        planner = _OldPlanner(seed, projects, {kind: MIX[kind] for kind in _KINDS})
        storm = Storm(self.stage, self.clients, self.history, self.witness)
        with storm.clients_at_work(planner, clients):
            storm.await_operations(operations // 2)
            self._upgrade()
            storm.await_operations(operations // 2)
        for slug in self.history.projects:
            self.stage.api.must("PATCH", f"projects/{slug}/", {"cost_centre": cost_centre_of(slug)})
        self._end_storm(planner)

    def _upgrade(self) -> None:
        cluster, began = self.stage.sandbox.cluster(), time.time()
        with self._portal_stopped():
            self._installed.unlink()
            self._installed.symlink_to(ROOT)
            self._command("manage", "migrate")
            inherited = running_pods(self.history)
        rights = self._command("cluster-config", "sandbox", "--only", "rbac")
        apply = [cluster.kubectl, "--kubeconfig", cluster.kubeconfig, "apply", "-f", "-"]
        subprocess.run(apply, input=rights, text=True, capture_output=True, check=True)
        self.history.faults.append(Fault(UPGRADE, began, time.time(), len(inherited)))
        self._run_doctor()

    def _run_doctor(self) -> None:
        """Two projects have problems by design: one has no namespace, and Kueue is a stand-in."""
        expected = tuple(f" in: {self.name}-{slug}." for slug in ("shut", "kueue"))
        output = self._command("doctor", "sandbox", "--json", statuses=(0, 1))
        (report,) = json.loads(output)["clusters"]
        for finding in report["findings"]:
            if finding["level"] == "problem" and not finding["text"].endswith(expected):
                self.history.surprises.append(("doctor", finding["text"]))

    @contextmanager
    def _portal_stopped(self) -> Iterator[None]:
        children = self.stage.sandbox.children
        # It would install the new version's policies, which no step of the upgrade asks for.
        stop([children["administrator"]])
        with ExitStack() as stopped:
            for name in (*WEBS, *WORKERS, "beat", "watcher"):
                stopped.enter_context(children[name].stopped())
            yield

    def _command(self, *arguments: str, statuses: Container[int] = (0,)) -> str:
        """Run `gpu-portal` as on the server, and return its output."""
        sandbox = self.stage.sandbox
        done = subprocess.run(
            python_module("portal", *arguments),
            cwd=sandbox.directory,
            env=os.environ | sandbox.environment(),
            capture_output=True,
            text=True,
        )
        if done.returncode not in statuses:
            raise RuntimeError(
                f"gpu-portal {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}"
            )
        return done.stdout

"""What a cluster's operators do with kubectl. Each returns how many objects it reached."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from portal.sandbox.nodes.hardware import NODES
from portal.sandbox.services.kubeapi import KubeApi, KubeError
from tests.chaos.actors.administrator import add_bystanders
from tests.chaos.faults.strike import PATIENCE, Strike
from tests.chaos.history import NEVER, Call, History, ObjectRecord
from tests.chaos.lives import RUN_LABEL
from tests.chaos.plan import SCARCE

_NAMESPACES = "/api/v1/namespaces"
#: Seconds after which a drain stops waiting for its pods to go.
_DRAIN_TIMEOUT = 20


def delete_deployments(strike: Strike) -> int:
    known = list(strike.clients.known.values())
    services = [each for each in known if (each["kind"], each["state"]) == ("service", "running")]
    path = "/apis/apps/v1/namespaces/{namespace}/deployments/{name}"
    return sum(
        _delete(strike, "delete", each["name"], path.format_map(each), "Foreground")
        for each in strike.random.sample(services, min(2, len(services)))
    )


def delete_claims(strike: Strike) -> int:
    """Every claim of one project, several times, so that some are hit before their allocation."""
    path = f"/apis/resource.k8s.io/v1/namespaces/{_busy_namespace(strike)}/resourceclaims"
    deleted = set()
    for _ in range(8):
        with suppress(KubeError):
            deleted |= {each["metadata"]["uid"] for each in strike.stage.kube.delete(path)["items"]}
        strike.round_over.wait(strike.random.uniform(0, 0.4))
    return len(deleted)


def delete_secrets(strike: Strike) -> int:
    """Those of some running pods. Any but a job then loses its pod, whose successor needs them."""
    history = strike.history
    runs = {each.run for each in history.things[:] if each.kind == "Secret" and each.went == NEVER}
    pods, deleted = [pod for pod in running_pods(strike.history) if pod.run in runs], 0
    for pod in strike.random.sample(pods, min(3, len(pods))):
        path = f"{_NAMESPACES}/{pod.namespace}/%s?labelSelector={RUN_LABEL}={pod.run}"
        deleted += _delete(strike, "delete Secret", pod.name, path % "secrets")
        if history.orders[pod.name].kind != "job":
            _delete(strike, "delete pod", pod.name, path % "pods")
    return deleted


def delete_quota(strike: Strike) -> int:
    namespace = _busy_namespace(strike)
    path = f"{_NAMESPACES}/{namespace}/resourcequotas/gpu-portal"
    return _delete(strike, "delete quota", namespace, path)


def delete_namespace(strike: Strike) -> int:
    """The fault lasts until the portal has made the namespace again."""
    kube, name = strike.stage.kube, _busy_namespace(strike)
    path = f"{_NAMESPACES}/{name}"

    def is_back() -> bool:
        if "deletionTimestamp" not in kube.get(path)["metadata"]:
            return True
        _annotate_stuck_claims(kube, name)
        return False

    deleted = _delete(strike, "delete namespace", name, path)
    _insist(is_back)
    _insist(lambda: add_bystanders(kube, name) or True)
    return deleted


def _annotate_stuck_claims(kube: KubeApi, namespace: str) -> None:
    """After a restart, their controller can miss that a pod has gone, until the claim changes."""
    path = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims"
    minute = {"metadata": {"annotations": {"example.org/minute": str(int(time.time() / 60))}}}
    for claim in kube.get(path)["items"]:
        if "deletionTimestamp" in claim["metadata"]:
            kube.patch(f"{path}/{claim['metadata']['name']}", minute)


def drain(strike: Strike) -> int:
    """Cordon a node and evict its pods, and uncordon it at the end of the round.

    The node whose GPUs are booked is left alone, since no booking holds if its hardware is taken.
    """
    pods = [
        p for p in running_pods(strike.history) if strike.history.orders[p.name].product != SCARCE
    ]
    if not pods:
        return 0
    node, cluster = strike.random.choice(pods).node, strike.stage.sandbox.cluster()
    command = [cluster.kubectl, "--kubeconfig", cluster.kubeconfig, "drain", node]
    command += ["--delete-emptydir-data", "--force", f"--timeout={_DRAIN_TIMEOUT}s"]
    # It fails while the round's other fault has the API server down.
    output = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
    strike.round_over.wait()
    _insist(lambda: cluster.api.patch(f"{NODES}/{node}", {"spec": {"unschedulable": None}}))
    return output.count("evicting pod")


def _busy_namespace(strike: Strike) -> str:
    """Choose one that the portal has made, with nothing of Kueue's. Running pods add weight."""
    own = [p.namespace for p in strike.history.projects.values() if p.role in ("lab", "class")]
    return strike.random.choice(
        own + [p.namespace for p in running_pods(strike.history) if p.namespace in own]
    )


def running_pods(history: History) -> list[ObjectRecord]:
    pods = (each for each in history.things[:] if each.kind == "Pod")
    ours = (pod for pod in pods if pod.name in history.orders)
    return [pod for pod in ours if pod.switched_on != NEVER and pod.over == NEVER]


def _delete(strike: Strike, verb: str, name: str, path: str, policy: str = "Background") -> int:
    """Delete what is at the path, and record that as a call about `name`."""
    sent, status, attempts = time.time(), 200, 1
    try:
        strike.stage.kube.delete(path, propagationPolicy=policy)
    except KubeError as error:
        # Unless the request was refused, it may have been carried out.
        status = error.status or 504
        attempts = 1 if status < 500 else 2
    strike.history.calls.append(Call(verb, name, sent, time.time(), status, attempts))
    return int(status == 200)


def _insist(step: Callable[[], object]) -> None:
    """Repeat a step until it returns something true. The API server may be down meanwhile."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(KubeError):
            if step():
                return
        time.sleep(0.5)
    raise TimeoutError(f"{step.__qualname__} has not succeeded in {PATIENCE} s")

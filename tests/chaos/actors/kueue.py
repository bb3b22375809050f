"""Plays Kueue, which cannot run here: it admits each Job at its second look, and preempts."""

import threading
import time
from contextlib import suppress

from portal.sandbox.services.kubeapi import KubeApi, KubeError, Object
from tests.chaos.api import pick
from tests.chaos.history import Call, History
from tests.chaos.lives import NAME_LABEL
from tests.support.data import statuses

_ADMITTED = [statuses.condition("QuotaReserved"), statuses.condition("Admitted")]


class Kueue:
    def __init__(self, kube: KubeApi, namespace: str, history: History) -> None:
        self._kube, self._namespace, self._history = kube, namespace, history
        self._lock = threading.Lock()
        self._seen: set[str] = set()

    def admit(self) -> None:
        with self._lock:
            for job in self._jobs():
                status = job["status"]
                has_pods = status.get("active") or status.get("terminating")
                with suppress(KubeError):
                    if job["metadata"]["uid"] not in self._seen:
                        self._kube.apply(_workload_for(job))
                        self._report(job, statuses.waiting("Pending"), suspend=True)
                        self._seen.add(job["metadata"]["uid"])
                    elif job["spec"]["suspend"] and not has_pods:
                        self._report(job, _ADMITTED, suspend=False)

    def preempt(self, draw: float) -> str:
        with self._lock:
            if not (running := [job for job in self._jobs() if job["status"].get("ready")]):
                return ""
            job, sent, status = pick(running, draw), time.time(), 200
            try:
                self._report(job, statuses.evicted("Preempted"), suspend=True)
            except KubeError as error:
                status = error.status or 504
            # Either of its two writes may have arrived.
            name, attempts = job["metadata"]["labels"][NAME_LABEL], 1 + (status != 200)
            self._history.calls.append(Call("preempt", name, sent, time.time(), status, attempts))
            return "done" if status == 200 else str(status)

    def _jobs(self) -> list[Object]:
        path = f"/apis/batch/v1/namespaces/{self._namespace}/jobs"
        try:
            jobs = self._kube.get(path, labelSelector="kueue.x-k8s.io/queue-name=team")["items"]
        except KubeError:
            return []
        return [job for job in jobs if "deletionTimestamp" not in job["metadata"]]

    def _report(self, job: Object, conditions: list[Object], *, suspend: bool) -> None:
        workload, uid = self._kube.path_of(_workload_for(job)), job["metadata"]["uid"]
        self._kube.patch(f"{workload}/status", {"status": {"conditions": conditions}})
        path = f"/apis/batch/v1/namespaces/{self._namespace}/jobs/{job['metadata']['name']}"
        self._kube.patch(path, {"metadata": {"uid": uid}, "spec": {"suspend": suspend}})


def _workload_for(job: Object) -> Object:
    name, uid, namespace = (job["metadata"][part] for part in ("name", "uid", "namespace"))
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    metadata = {"name": f"job-{uid}", "namespace": namespace, "ownerReferences": [owner]}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": metadata}

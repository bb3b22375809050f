"""Live reads of one run's objects."""

from gpu.cluster.client import Kube
from gpu.cluster.errors import ClusterError
from gpu.models import Installation, Run, Workload
from gpu.rules.diagnosis.containers import container_of
from gpu.rules.objects import Obj, created, dig
from gpu.rules.ownership import Identity, of_kind, sort_by_run

#: Owners before what they own. Read in this order, an empty result cannot hide a late child.
_CHAIN = ("Deployment", "ReplicaSet", "Pod", "ResourceClaim", "ResourceClaimTemplate")


class LiveRun:
    def __init__(self, kube: Kube, workload: Workload, run: Run) -> None:
        self.kube, self.workload, self.run = kube, workload, run
        namespace = workload.project.namespace
        self.identity = Identity(workload.name, namespace, Installation.label(), str(run.pk))

    def objects(self, kinds: tuple[str, ...] = _CHAIN) -> list[Obj]:
        who = self.identity
        found = [obj for kind in kinds for obj in self.kube.find(kind, who.namespace, who.ids)]
        return sort_by_run(found, who.installation, {who.run: self.run.uids}).by_run[who.run]

    def log(self, objects: list[Obj], *, lines: int, max_bytes: int) -> str | None:
        """The end of the newest pod's log. None if no container has started."""
        placed = [pod for pod in of_kind(objects, "Pod") if dig(pod, "spec", "nodeName")]
        if not placed:
            return None
        pod = max(placed, key=created)
        try:
            text = self.kube.log_tail(pod, lines=lines, max_bytes=max_bytes)
            if not text and container_of(pod).get("restartCount"):
                # It has only just restarted. What matters is why the last attempt ended.
                return self.kube.log_tail(pod, lines=lines, max_bytes=max_bytes, previous=True)
        except ClusterError as error:
            if error.status in (400, 404):
                return None
            raise
        return text

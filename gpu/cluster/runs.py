"""Live reads of one run's objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from django.utils import timezone

from gpu.cluster.client import connect
from gpu.cluster.errors import ClusterError
from gpu.models import Installation, Workload
from gpu.rules.diagnosis import Scene
from gpu.rules.diagnosis.containers import container_of
from gpu.rules.diagnosis.outcomes import culprit, rank_of
from gpu.rules.objects import Obj, created, dig, is_deleting, name_of, type_of, uid_of
from gpu.rules.ownership import Identity, of_kind, sort_by_run
from gpu.rules.states import Kind


@dataclass(frozen=True)
class LogRequest:
    lines: int
    max_bytes: int
    #: A job's worker, by rank. None means one that has failed, or else the first.
    worker: int | None = None
    #: The container before the last restart.
    previous: bool = False


class LiveRun:
    def __init__(self, workload: Workload) -> None:
        assert workload.run is not None
        self.workload, self.run = workload, workload.run
        self.kube = connect(workload.project.cluster)
        self.identity = Identity(
            workload.name,
            workload.project.namespace,
            Installation.label(),
            str(self.run.pk),
            str(workload.pk),
        )

    @cached_property
    def manifest(self) -> list[Obj]:
        return self.run.manifest(self.identity)

    def objects(self, types: Sequence[str] = ()) -> list[Obj]:
        """Owners are read before what they own, so that an empty result hides no late child."""
        who = self.identity
        found = [
            obj
            for type_name in types or self.run.types
            for obj in self.kube.find(type_name, who.namespace, who.ids)
        ]
        return sort_by_run(found, who.installation, {who.run: self.run.uids}).by_run[who.run]

    def recorded(self, wanted: Obj) -> Obj | None:
        """The object that was created from this part of the manifest, whatever its labels are."""
        uid = self.run.uids.get(wanted["kind"])
        found = uid and self.kube.get(type_of(wanted), self.identity.namespace, name_of(wanted))
        return found if found and uid_of(found) == uid else None

    def controller(self) -> Obj | None:
        found = self.recorded(self.manifest[-1])
        return None if found is None or is_deleting(found) else found

    def scene(self, objects: list[Obj]) -> Scene:
        contact = self.workload.project.cluster.contact
        return Scene(timezone.now(), objects, definition=self.run.definition, contact=contact)

    def log(self, objects: list[Obj], wanted: LogRequest) -> str:
        """The end of a log. Empty if that container has not started."""
        placed = [pod for pod in of_kind(objects, "Pod") if dig(pod, "spec", "nodeName")]
        rank = str(wanted.worker or 0)
        newest = max((pod for pod in placed if rank_of(pod) == rank), key=created, default=None)
        pod = (wanted.worker is None and culprit(self.scene(placed))) or newest
        if pod is None:
            return ""
        # A launcher pod's other containers log KubeVirt's own doings.
        container = "guest-console-log" if self.workload.kind == Kind.VM else ""
        read = partial(self.kube.log_tail, pod, container, wanted.lines, wanted.max_bytes)
        try:
            text = "" if wanted.previous else read(previous=False)
            # If it has only just restarted, what matters is how the last attempt went.
            return text or (read(previous=True) if container_of(pod).get("restartCount") else "")
        except ClusterError as error:
            if error.status in (400, 404):
                return ""
            raise

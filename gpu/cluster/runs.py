"""Live reads of one run's objects."""

from collections.abc import Sequence
from functools import cached_property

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

    def log(self, objects: list[Obj], *, lines: int, max_bytes: int) -> str | None:
        """The end of a failed worker's log, or else the first's. None if none has started."""
        placed = [pod for pod in of_kind(objects, "Pod") if dig(pod, "spec", "nodeName")]
        if not placed:
            return None
        first_worker = max(placed, key=lambda pod: (rank_of(pod) == "0", created(pod)))
        pod = culprit(self.scene(placed)) or first_worker
        # A launcher pod's other containers log KubeVirt's own doings.
        container = "guest-console-log" if self.workload.kind == Kind.VM else ""

        def read(*, previous: bool) -> str:
            return self.kube.log_tail(pod, container, lines, max_bytes, previous=previous)

        try:
            text = read(previous=False)
            # If it has only just restarted, what matters is how the last attempt went.
            return (
                read(previous=True) if not text and container_of(pod).get("restartCount") else text
            )
        except ClusterError as error:
            if error.status in (400, 404):
                return None
            raise

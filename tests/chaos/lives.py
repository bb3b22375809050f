"""Builds each object's lifecycle from the witness's writes, with no code from the portal."""

import math
import re
from base64 import b64decode
from collections.abc import Iterator
from datetime import datetime

from portal.sandbox.services.kubeapi import Object
from tests.chaos.history import NEVER, Between, ObjectRecord
from tests.chaos.plan import BYSTANDER, NOTE_VARIABLE, SECRET_NAME

NAME_LABEL, RUN_LABEL = "app.kubernetes.io/name", "gpu-portal/run"
#: In a private project, the names of a workload's objects end with a part of its id.
_PERSONAL = re.compile(r"-[0-9a-f]{8}$")


def seconds(stamp: str | None) -> float:
    return datetime.fromisoformat(stamp).timestamp() if stamp else math.inf


class Lives:
    """Keeps one record for each object, and none of the writes themselves."""

    def __init__(self) -> None:
        #: As in `History`.
        self.things: list[ObjectRecord] = []
        self.lasting: list[ObjectRecord] = []
        self._present: dict[str, ObjectRecord] = {}

    def note(self, key: str, when: Between, obj: Object | None) -> None:
        """Take the next write. `obj` is None for a deletion."""
        if obj is None:
            if thing := self._present.pop(key, None):
                thing.went, thing.over = when, min(thing.over, when)
                thing.signs.setdefault("removed", when)
            return
        if obj["kind"] == "Node":
            if _condition(obj, "Ready").get("status") != "True":
                for pod in self._present.values():
                    if pod.node == obj["metadata"]["name"]:
                        pod.signs.setdefault("node lost", when)
            return
        if (thing := self._present.get(key)) is None:
            thing = self._present[key] = _new(obj, when)
            lasts = thing.kind in ("Namespace", "PersistentVolumeClaim") or thing.name == BYSTANDER
            (self.lasting if lasts else self.things).append(thing)
        if _is_on(obj):
            thing.switched_on = min(thing.switched_on, when)
        for sign in _signs(obj):
            thing.signs.setdefault(sign, when)
        if obj["kind"] == "Pod":
            _follow_pod(thing, obj, when)


def _new(obj: Object, when: Between) -> ObjectRecord:
    metadata = obj["metadata"]
    labels = metadata.get("labels", {})
    name = _PERSONAL.sub("", labels[NAME_LABEL]) if NAME_LABEL in labels else metadata["name"]
    thing = ObjectRecord(obj["kind"], metadata["uid"], name, labels.get(RUN_LABEL, ""), when)
    thing.owner = next((each["uid"] for each in metadata.get("ownerReferences", [])), "")
    thing.namespace = metadata.get("namespace", "")
    thing.upload = labels.get("gpu-portal/upload", "")
    if obj["kind"] == "Secret":
        thing.value = b64decode(obj.get("data", {}).get(SECRET_NAME, "")).decode()
    if obj["kind"] == "Pod":
        _describe_pod(thing, obj)
    return thing


def _describe_pod(pod: ObjectRecord, obj: Object) -> None:
    spec = obj["spec"]
    container, volumes = spec["containers"][0], spec.get("volumes", [])
    limits = container["resources"].get("limits", {})
    pod.units = sum(int(count) for resource, count in limits.items() if "/" in resource)
    pod.units += len(spec.get("resourceClaims", []))
    index = "batch.kubernetes.io/job-completion-index"
    pod.rank = int(obj["metadata"].get("annotations", {}).get(index, 0))
    env = {each["name"]: each.get("value", "") for each in container.get("env", [])}
    # As a kubelet does. The note refers to no other variable.
    expand = {"$$": "$", "$(HOME)": env.get("HOME", "")}
    pod.value = re.sub(r"\$\$|\$\(HOME\)", lambda at: expand[at[0]], env.get(NOTE_VARIABLE, ""))
    claims = (each["persistentVolumeClaim"] for each in volumes if "persistentVolumeClaim" in each)
    pod.volumes = tuple(claim["claimName"] for claim in claims)
    sources = [s for each in volumes for s in each.get("projected", {}).get("sources", [])]
    pod.parts = tuple(source["secret"]["name"] for source in sources if "secret" in source)
    security = [each.get("securityContext", {}) for each in spec["containers"]]
    privileges = {
        "a privileged container": any(each.get("privileged") for each in security),
        "added capabilities": any(each.get("capabilities", {}).get("add") for each in security),
        "a path on its host": any("hostPath" in each for each in volumes),
        "a namespace of its host": any(map(spec.get, ("hostNetwork", "hostPID", "hostIPC"))),
        "a service account's token": any("serviceAccountToken" in each for each in sources),
    }
    pod.privileges = tuple(name for name, has in privileges.items() if has)


def _is_on(obj: Object) -> bool:
    match obj["kind"]:
        case "Deployment":
            return obj["spec"]["replicas"] > 0
        case "Job":
            return not obj["spec"]["suspend"]
        case "VirtualMachine":
            return obj["spec"]["runStrategy"] == "Always"
        case "Pod":
            return any(lap.get("startedAt") for lap in _laps(obj))
    return False


def _signs(obj: Object) -> Iterator[str]:
    if "deletionTimestamp" in obj["metadata"]:
        yield "removed"
    if obj["kind"] != "Pod":
        return
    if _condition(obj, "PodScheduled").get("status") == "False":
        yield "unschedulable"
    if _condition(obj, "DisruptionTarget").get("status") == "True":
        yield "evicted"
    for lap in _laps(obj):
        if lap.get("reason") in ("ErrImagePull", "ImagePullBackOff"):
            yield "unpullable"
        if "exitCode" in lap:
            yield "exited"


def _follow_pod(pod: ObjectRecord, obj: Object, when: Between) -> None:
    metadata, pod.node = obj["metadata"], obj["spec"].get("nodeName", "")
    if obj["status"]["phase"] in ("Succeeded", "Failed"):
        pod.over = min(pod.over, when)
    if (scheduled := _condition(obj, "PodScheduled")).get("status") == "True":
        pod.placed_at = min(pod.placed_at, seconds(scheduled["lastTransitionTime"]))
    # The stamp is the end of the grace period.
    asked = seconds(metadata.get("deletionTimestamp"))
    pod.deleted_at = min(pod.deleted_at, asked - metadata.get("deletionGracePeriodSeconds", 0))
    ready = _condition(obj, "Ready")
    if (ready.get("status"), _condition(obj, "ContainersReady").get("status")) == ("False", "True"):
        pod.lost_at = seconds(ready["lastTransitionTime"])
    elif pod.deleted_at == math.inf and pod.over == NEVER:
        pod.lost_at = math.inf
    for lap in _laps(obj):
        pod.started_at = min(pod.started_at, seconds(lap.get("startedAt")))
        # From 128 on, a signal has ended it.
        if pod.exit_code is None and lap.get("exitCode", 128) < 128:
            pod.exit_code, pod.exited_at = lap["exitCode"], seconds(lap["finishedAt"])


def _condition(obj: Object, kind: str) -> Object:
    return next((each for each in obj["status"].get("conditions", []) if each["type"] == kind), {})


def _laps(pod: Object) -> list[Object]:
    return [
        lap
        for container in pod["status"].get("containerStatuses", [])
        for part in ("lastState", "state")
        for lap in container.get(part, {}).values()
    ]

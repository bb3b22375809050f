"""Endings that an operator's kubectl accounts for, and ones that it does not."""

from tests.chaos.cases.stories import Story, at, call
from tests.chaos.history import ObjectRecord, Project


def in_namespace_deleted_at(moment, story):
    namespace = ObjectRecord("Namespace", "ns", "gpu-p", "", at(0), at(moment + 5))
    namespace.signs = {"removed": at(moment)}
    story.pod.namespace = "gpu-p"
    return story.also(lasting=[namespace], projects={"p": Project("p", namespace="gpu-p")})


def interrupted():
    story = Story(kind="job").ending("failed", "interrupted")
    return story.change("", calls=story.calls[:1])


def with_claim(went, state):
    claim = ObjectRecord("PersistentVolumeClaim", "pvc", "data", "", at(1), went)
    return Story().also(lasting=[claim], volumes={"data": state})


SOUND = {
    "a job on a drained node": interrupted().showing("evicted", 49),
    "a job in a deleted namespace": in_namespace_deleted_at(49, interrupted()),
    "a service in a deleted namespace": in_namespace_deleted_at(
        49, Story().ending("released", "removed_outside")
    ),
    "a volume that went with its namespace": in_namespace_deleted_at(
        2, Story(volume="data").stopped("volume_missing")
    ),
    "a deleted Secret": Story().stopped("removed_outside").calling(call("delete Secret", 30)),
    "a volume that is known to have lost its claim": with_claim(at(30), "failed"),
}

BROKEN = [
    ("untrue", "(interrupted)", interrupted()),
    ("untrue", "(interrupted)", in_namespace_deleted_at(2, interrupted())),
    ("untrue", "(removed_outside)", Story().stopped("removed_outside")),
    (
        "untrue",
        "(removed_outside)",
        Story().stopped("removed_outside").calling(call("delete Secret", 5)),
    ),
    ("untrue", "(volume_missing)", Story(volume="data").stopped("volume_missing")),
    ("untrue", "has no claim", with_claim(at(30), "ready")),
    (
        "untrue",
        "no node was lost",
        Story().having((20, "pending", "node_unreachable")).showing("node lost", 19),
    ),
]

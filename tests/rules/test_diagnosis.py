"""The cases that depend on timing, or on a cluster that the sandbox is not."""

from datetime import UTC, datetime, timedelta

import pytest

from gpu.rules.diagnosis import Scene, diagnose, diagnose_cleanup
from gpu.rules.offers import Capacity
from tests.support.builders import SLICE_KEY, manifest

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OVER = f"exceeded quota: q, requested: {SLICE_KEY}=1, used: {SLICE_KEY}=1, limited: {SLICE_KEY}=1"


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def obj(kind, uid, **parts):
    return {
        "kind": kind,
        "metadata": {"name": uid, "uid": uid, "creationTimestamp": ago(60)},
    } | parts


def pod(node=None, claim=True, conditions=(), **container):
    status = {
        "conditions": list(conditions),
        "containerStatuses": [container],
        "resourceClaimStatuses": [{"name": "gpu"}] if claim else [],
    }
    spec = {"nodeName": node, "resourceClaims": [{"name": "gpu"}], "containers": []}
    return obj("Pod", "pod", spec=spec, status=status)


def unschedulable(words):
    return pod(conditions=[{"type": "PodScheduled", "reason": "Unschedulable", "message": words}])


def refused(words):
    return {"pod": [{"reason": "FailedResourceClaimCreation", "message": words, "metadata": {}}]}


def quota(used):
    return obj("ResourceQuota", "q", status={"hard": {SLICE_KEY: "1"}, "used": {SLICE_KEY: used}})


TEMPLATE = obj("ResourceClaimTemplate", "template", spec=manifest()[0]["spec"])
THEIR_CLAIM = obj("ResourceClaim", "theirs", spec=TEMPLATE["spec"]["spec"])
READY = [{"type": "Ready", "status": "True"}, {"type": "ContainersReady", "status": "True"}]
MIXED = "0/3 nodes are available: 1 Insufficient cpu, 2 cannot allocate all claims."


def restarted(up_for, lasted):
    last = {"exitCode": 1, "startedAt": ago(up_for + lasted), "finishedAt": ago(up_for)}
    running = {"running": {"startedAt": ago(up_for)}}
    return pod("n", conditions=READY, state=running, lastState={"terminated": last}, restartCount=1)


def scene(*objects, **parts):
    return Scene(NOW, [TEMPLATE, *objects], **parts)


CASES = {
    "a claim over a quota that is really full": (
        scene(pod(claim=False), events=refused(OVER), namespace=[quota("1"), THEIR_CLAIM]),
        "blocked_by_quota",
    ),
    "the same while every GPU is busy too": (
        scene(
            pod(claim=False),
            events=refused(OVER),
            namespace=[quota("1"), THEIR_CLAIM],
            capacity=Capacity(8, 0),
        ),
        "blocked_by_quota",
    ),
    "the same after its event has expired": (
        scene(pod(claim=False), namespace=[quota("1"), THEIR_CLAIM]),
        "blocked_by_quota",
    ),
    "a claim over a quota whose count only lags": (
        scene(pod(claim=False), events=refused(OVER), namespace=[quota("1")]),
        "starting",
    ),
    "a claim over the organisation's quota": (
        scene(pod(claim=False), events=refused("denied: exceeded hierarchical quota in org")),
        "blocked_by_quota",
    ),
    "an old quota event once the claim exists": (
        scene(unschedulable("cannot allocate all claims"), events=refused(OVER)),
        "waiting_for_gpu",
    ),
    "a CPU-only node is full, and so are the GPUs": (
        scene(unschedulable(MIXED), capacity=Capacity(8, 0)),
        "waiting_for_gpu",
    ),
    "a GPU is free, on the node that lacks CPU": (
        scene(unschedulable(MIXED), capacity=Capacity(8, 1)),
        "insufficient_resources",
    ),
    "the class does not exist": (
        scene(unschedulable("request gpu: device class x does not exist")),
        "no_matching_node",
    ),
    "a crash loop is ready for a moment": (scene(restarted(up_for=2, lasted=3)), "crashing"),
    "it has outlived its last attempt": (scene(restarted(up_for=20, lasted=3)), "ready"),
    "one crash after a long life": (scene(restarted(up_for=1, lasted=3600)), "ready"),
    "the node controller has marked it": (
        scene(pod("n", conditions=[READY[0] | {"status": "False"}, READY[1]])),
        "node_unreachable",
    ),
    "its command is not in the image": (
        scene(pod("n", state={"waiting": {"reason": "RunContainerError"}})),
        "crashing",
    ),
    "the kubelet evicted it": (
        scene(obj("Pod", "pod", spec={}, status={"phase": "Failed", "message": "low on disk"})),
        "evicted",
    ),
}


@pytest.mark.parametrize(("given", "reason"), CASES.values(), ids=CASES)
def test_reason(given, reason):
    assert diagnose(given).status.reason == reason


@pytest.mark.parametrize(("used", "nudge"), [("1", False), ("0", True)])
def test_a_nudge_waits_until_the_clusters_own_count_has_room(used, nudge):
    given = scene(pod(claim=False), events=refused(OVER), namespace=[quota(used)])
    assert diagnose(given).needs_nudge == nudge


@pytest.mark.parametrize(("overdue", "reason"), [(5, None), (60, "cleanup_blocked")])
def test_a_deletion_is_blocked_only_once_it_is_well_overdue(overdue, reason):
    going = pod("n")
    going["metadata"]["deletionTimestamp"] = ago(overdue)
    assert getattr(diagnose_cleanup(scene(going)), "reason", None) == reason

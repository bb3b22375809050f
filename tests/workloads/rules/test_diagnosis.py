"""The cases that depend on timing, or on a cluster that the sandbox is not."""

import pytest

from gpu.rules.catalog.products import Capacity
from gpu.rules.diagnosis import diagnose, diagnose_cleanup
from gpu.rules.diagnosis.snapshots import PodHistory
from tests.support.data.builders import SLICE_KEY
from tests.support.data.run_snapshots import TEMPLATE, ago, obj, pod, run_snapshot

OVER = f"exceeded quota: q, requested: {SLICE_KEY}=1, used: {SLICE_KEY}=1, limited: {SLICE_KEY}=1"


def unschedulable(words):
    return pod(conditions=[{"type": "PodScheduled", "reason": "Unschedulable", "message": words}])


def refused(words):
    return {"pod": [{"reason": "FailedResourceClaimCreation", "message": words, "metadata": {}}]}


def quota(used):
    return obj("ResourceQuota", "q", status={"hard": {SLICE_KEY: "1"}, "used": {SLICE_KEY: used}})


THEIR_CLAIM = obj("ResourceClaim", "theirs", spec=TEMPLATE["spec"]["spec"])
READY = [{"type": "Ready", "status": "True"}, {"type": "ContainersReady", "status": "True"}]
MIXED = "0/3 nodes are available: 1 Insufficient cpu, 2 cannot allocate all claims."


def restarted(up_for, lasted):
    last = {"exitCode": 1, "startedAt": ago(up_for + lasted), "finishedAt": ago(up_for)}
    running = {"running": {"startedAt": ago(up_for)}}
    return pod("n", conditions=READY, state=running, lastState={"terminated": last}, restartCount=1)


PLACED = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(600)}]


def unprepared(seconds_ago):
    return {"pod": [{"reason": "FailedPrepareDynamicResources", "lastTimestamp": ago(seconds_ago)}]}


def aged(seconds):
    return {"name": "pod", "uid": "pod", "creationTimestamp": ago(seconds)}


def marked(seconds_ago):
    """A running pod that the node controller has marked as not ready."""
    mark = {"type": "Ready", "status": "False", "lastTransitionTime": ago(seconds_ago)}
    return pod("n", conditions=[mark, READY[1]], state={"running": {"startedAt": ago(900)}})


def not_ready_for(seconds, **waiting):
    unready = {"type": "ContainersReady", "status": "False", "lastTransitionTime": ago(seconds)}
    return pod("n", conditions=[unready], state={"waiting": waiting})


def warned(reason, seconds_ago, message=""):
    return {"pod": [{"reason": reason, "lastTimestamp": ago(seconds_ago), "message": message}]}


def unmounted(secret, seconds_ago, **parts):
    events = warned("FailedMount", seconds_ago, f'SetUp failed: secret "{secret}" not found')
    return run_snapshot(not_ready_for(40, reason="ContainerCreating"), events=events, **parts)


NO_SECRET = {"reason": "CreateContainerConfigError", "message": 'secret "env-w-1" not found'}

CASES = {
    "an outage of the API server has just ended": (run_snapshot(marked(29)), "ready"),
    "its node has not come back since": (run_snapshot(marked(30)), "node_unreachable"),
    "its node is ready, and is slow to correct the pod": (
        run_snapshot(marked(90), capacity=Capacity([8], [7], ["n"])),
        "ready",
    ),
    "only other nodes are ready": (
        run_snapshot(marked(90), capacity=Capacity([8], [8], ["other"])),
        "node_unreachable",
    ),
    "an outage has just ended, while it was starting": (
        run_snapshot(not_ready_for(90), events=warned("NodeNotReady", 5)),
        "starting",
    ),
    "its node was lost while it was starting": (
        run_snapshot(not_ready_for(90), events=warned("NodeNotReady", 40)),
        "node_unreachable",
    ),
    "its kubelet has reported since an earlier outage": (
        run_snapshot(not_ready_for(60), events=warned("NodeNotReady", 600)),
        "starting",
    ),
    "its kubelet has not seen its Secret yet": (
        run_snapshot(not_ready_for(3, **NO_SECRET)),
        "starting",
    ),
    "its Secret was deleted": (run_snapshot(not_ready_for(10, **NO_SECRET)), "removed_outside"),
    "a Secret of its upload was deleted": (unmounted("upload-1-part-0", 20), "removed_outside"),
    "that Secret was missing once, and a download followed": (
        unmounted("upload-1-part-0", 39),
        "starting",
    ),
    "its first pod waits for its gate": (unmounted("root-w-1", 20), "starting"),
    "the gate was deleted after an earlier pod had passed it": (
        unmounted("root-w-1", 20, history=PodHistory(started={"earlier": "0"})),
        "removed_outside",
    ),
    "its claim was deleted, and is about to be replaced": (
        run_snapshot(unschedulable('0/3 nodes are available: resourceclaim "c" is being deleted.')),
        "starting",
    ),
    "a claim over a quota that is really full": (
        run_snapshot(pod(claim=False), events=refused(OVER), namespace=[quota("1"), THEIR_CLAIM]),
        "blocked_by_quota",
    ),
    "the same while every GPU is busy too": (
        run_snapshot(
            pod(claim=False),
            events=refused(OVER),
            namespace=[quota("1"), THEIR_CLAIM],
            capacity=Capacity([8], [0]),
        ),
        "blocked_by_quota",
    ),
    "the same after its event has expired": (
        run_snapshot(pod(claim=False), namespace=[quota("1"), THEIR_CLAIM]),
        "blocked_by_quota",
    ),
    "a claim over a quota whose count only lags": (
        run_snapshot(pod(claim=False), events=refused(OVER), namespace=[quota("1")]),
        "starting",
    ),
    "a claim over the organisation's quota": (
        run_snapshot(
            pod(claim=False), events=refused("denied: exceeded hierarchical quota in org")
        ),
        "blocked_by_quota",
    ),
    "an old quota event once the claim exists": (
        run_snapshot(unschedulable("cannot allocate all claims"), events=refused(OVER)),
        "waiting_for_gpu",
    ),
    "a CPU-only node is full, and so are the GPUs": (
        run_snapshot(unschedulable(MIXED), capacity=Capacity([8], [0])),
        "waiting_for_gpu",
    ),
    "a GPU is free, on the node that lacks CPU": (
        run_snapshot(unschedulable(MIXED), capacity=Capacity([8], [1])),
        "insufficient_resources",
    ),
    "the class does not exist": (
        run_snapshot(unschedulable("request gpu: device class x does not exist")),
        "no_matching_node",
    ),
    "a crash loop is ready for a moment": (run_snapshot(restarted(up_for=2, lasted=3)), "crashing"),
    "it has outlived its last attempt": (run_snapshot(restarted(up_for=20, lasted=3)), "ready"),
    "one crash after a long life": (run_snapshot(restarted(up_for=1, lasted=3600)), "ready"),
    "the node controller has marked it": (
        run_snapshot(pod("n", conditions=[READY[0] | {"status": "False"}, READY[1]])),
        "node_unreachable",
    ),
    "its command is not in the image": (
        run_snapshot(pod("n", state={"waiting": {"reason": "RunContainerError"}})),
        "crashing",
    ),
    "the GPU driver has been failing to prepare it": (
        run_snapshot(pod("n", conditions=PLACED), events=unprepared(10)),
        "node_fault",
    ),
    "the driver failed once, and a long download followed": (
        run_snapshot(pod("n", conditions=PLACED), events=unprepared(590)),
        "starting",
    ),
    "an API server that has only just restarted": (
        run_snapshot(
            pod(claim=False), events=refused("is forbidden: not yet ready to handle request")
        ),
        "starting",
    ),
    "an API server that has not read its roles yet": (
        run_snapshot(
            pod(claim=False),
            events=refused(
                'resourceclaims.resource.k8s.io is forbidden: User "system:serviceaccount:'
                'kube-system:resource-claim-controller" cannot create resource "resourceclaims"'
            ),
        ),
        "starting",
    ),
    "its product's scheduler is not running": (
        run_snapshot(pod() | {"spec": {"schedulerName": "gpu-binpack"}, "metadata": aged(90)}),
        "no_matching_node",
    ),
    "the kubelet evicted it": (
        run_snapshot(
            obj("Pod", "pod", spec={}, status={"phase": "Failed", "message": "low on disk"})
        ),
        "evicted",
    ),
}


@pytest.mark.parametrize(("given", "reason"), CASES.values(), ids=CASES)
def test_each_snapshot_is_diagnosed_with_the_expected_reason(given, reason):
    assert diagnose(given).status.reason == reason


def test_a_running_pod_is_checked_again_only_while_its_node_is_in_doubt():
    assert diagnose(run_snapshot(marked(1))).needs_recheck
    assert not diagnose(run_snapshot(pod("n", conditions=READY))).needs_recheck


@pytest.mark.parametrize(("seconds", "reason"), [(5, None), (60, "node_unreachable")])
def test_a_release_blames_the_node_only_once_it_has_stayed_silent(seconds, reason):
    assert getattr(diagnose_cleanup(run_snapshot(marked(seconds))), "reason", None) == reason


@pytest.mark.parametrize(("used", "resets"), [("1", False), ("0", True)])
def test_backoff_is_reset_only_once_the_quota_status_has_room(used, resets):
    given = run_snapshot(pod(claim=False), events=refused(OVER), namespace=[quota(used)])
    assert diagnose(given).needs_backoff_reset == resets


@pytest.mark.parametrize(("overdue", "reason"), [(5, None), (60, "cleanup_blocked")])
def test_a_deletion_is_blocked_only_once_it_is_well_overdue(overdue, reason):
    going = pod("n")
    going["metadata"]["deletionTimestamp"] = ago(overdue)
    assert getattr(diagnose_cleanup(run_snapshot(going)), "reason", None) == reason


@pytest.mark.parametrize(
    ("age", "words"), [(60, "asking its cloud"), (3600, "account's own GPU quota")]
)
def test_no_node_yet_is_a_wait_where_nodes_come_on_demand(age, words):
    waiting = unschedulable("0/1 nodes match the selector") | {"metadata": aged(age)}
    status = diagnose(run_snapshot(waiting, on_demand=True, capacity=Capacity([], []))).status
    assert status.reason == "waiting_for_gpu"
    assert words in status.message

"""What is accepted happens once, stays over, and leaves nothing."""

from tests.chaos.cases.stories import Story, at, call, grant, job, queued, together, waiting
from tests.chaos.history import NEVER, Call, Entry, LaunchOrder, ObjectRecord, Sighting
from tests.chaos.plan import SCARCE, SLICE, WHOLE


def requeued(state):
    """After its first run it has this state, and then a second run."""
    story = Story(preemptible=True).restarted()
    story.timeline[3] = Entry(53, state, "preempted")
    story.calls[1:] = [call("release", 110)]
    return story.also(rested_at=40)


def rerun():
    return job().within("kueue").copy("pod", switched_on=at(50), over=at(51))


def deleted_volume(went, made=1):
    claim = ObjectRecord("PersistentVolumeClaim", "pvc", "data--2", "", at(made), went)
    return Story().also(lasting=[claim]).calling(Call("delete volume", "data", 59, 60, 202))


def member(reason, index=0):
    story = waiting(reason, f"a-{index}", array="a")
    return story.also(arrays={"a": LaunchOrder("a", "p", WHOLE, count=2)}, grants=[grant(0, 0)])


def borrower(units):
    return waiting("waiting_for_idle_gpu", product=SCARCE, preemptible=True, units=units)


def stuck(reason, **ordered):
    story = Story(**ordered).having((20, "pending", reason)).showing("unpullable", 19)
    return story.also(rested_at=40)


SOUND = {
    "a service": Story(),
    "a job": job(),
    "a job on a slice": job(SLICE),
    "a stop": Story().stopped(),
    "a start": Story().restarted().calling(call("start", 105)),
    "a start whose first answer was lost": Story()
    .restarted()
    .calling(call("start", 105, status=409, attempts=2)),
    "running at rest": Story().also(rested_at=40),
    "queued for want of a grant": queued(0),
    "a stop for a grant that shrank": Story()
    .stopped("grant_ended")
    .also(grants=[grant(1, 0), grant(0, 40)]),
    "a deletion with kubectl": Story()
    .ending("released", "removed_outside")
    .calling(call("delete", 50)),
    "a late create that is never switched on": Story().copy(
        "controller", came=at(60), went=at(61), switched_on=NEVER
    ),
    "a pod made for an owner that had gone": Story().copy(
        "pod", came=at(54), switched_on=at(54.5), over=at(55), went=at(55)
    ),
    "an answer that was slow to arrive": Story().also(
        sightings=[Sighting("w", "released", 40, 54)]
    ),
    "a new run after the queue": requeued("queued"),
    "a job that Kueue runs again": rerun().calling(call("preempt", 30)),
    "a pod beside one that is evicted": Story().showing("evicted", 11).copy("pod"),
    "a volume that went when it was deleted": deleted_volume(at(61)),
    "a volume that was made again under its name": deleted_volume(NEVER, made=70),
    "a member behind another": together(
        member("waiting_in_array"), member("waiting_for_entitlement", 1)
    ),
    "a borrower with too few idle GPUs": borrower(9),
    "waiting for one that is stopped": together(
        waiting("waiting_for_dependency", after=("v",)), Story("v").stopped()
    ),
    "an image that cannot be pulled": stuck("image_pull_failed", flaw="image"),
    "pending in a broken project": stuck("submitting").within("broken"),
}

BROKEN = [
    ("lost", "no record", Story().also(workloads=[])),
    ("lost", "stayed pending", Story().also(rested_at=11)),
    ("lost", "stayed running", job().also(rested_at=40)),
    ("lost", "no pod that ran", Story().also(rested_at=40).change("pod", over=at(30))),
    ("lost", "was released, and", Story().also(rested_at=40).calling(call("release", 20))),
    ("lost", "was stopped, and", Story().also(rested_at=40).calling(call("stop", 20))),
    ("lost", "was started, and", Story().stopped().calling(call("start", 60))),
    ("lost", "stayed queued", queued(1)),
    ("lost", "nothing to wait for", borrower(8)),
    ("lost", "nothing to wait for", member("waiting_in_array")),
    ("lost", "nothing to wait for", waiting("waiting_for_dependency", after=("gone",))),
    ("lost", "nothing to wait for", waiting("waiting_for_volume", volume="data")),
    ("lost", "nothing to wait for", waiting("waiting_for_maintenance")),
    ("lost", "stayed pending", stuck("image_pull_failed")),
    ("lost", "no record", Story().calling(Call("launch", "a-0", 1, 2, 201, to_array=True))),
    ("lost", "still creating", Story().also(volumes={"data": "creating"})),
    ("lost", "after its release", Story().ending("releasing", "requested")),
    ("doubled", "2 workloads", Story().also(workloads=Story().history().workloads * 2)),
    ("doubled", "was refused", Story().also(calls=[call("launch", 10, status=409)])),
    ("doubled", "2 controllers", Story().copy("controller")),
    ("doubled", "1 controllers", Story().copy("controller", run="unknown")),
    ("doubled", "at once", Story().copy("pod")),
    ("doubled", "and again", job().copy("pod", switched_on=at(50), over=at(51))),
    ("revived", "nobody started", Story().restarted()),
    ("revived", "nobody started", Story().restarted().calling(call("start", 20))),
    ("revived", "nobody started", Story().restarted().calling(call("start", 105, status=409))),
    ("revived", "then Pod", Story().copy("pod", owner="", switched_on=at(60))),
    (
        "revived",
        "then running",
        Story().also(
            sightings=[Sighting("w", "released", 54, 55), Sighting("w", "running", 56, 57)]
        ),
    ),
    ("leaked", "left Deployment", Story().change("controller", went=NEVER)),
    ("leaked", "left Pod", Story().copy("pod", came=at(54), went=NEVER)),
    ("freed early", "released while Pod", Story().change("pod", went=at(53.2))),
    ("freed early", "while ResourceClaim", job().copy("pod", kind="ResourceClaim", went=at(54))),
    (
        "freed early",
        "stopped while Pod",
        Story().also(sightings=[Sighting("w", "stopped", 20, 21)]),
    ),
    ("doubled", "and again", rerun()),
    ("doubled", "at once", job().showing("evicted", 11).copy("pod")),
    ("revived", "nobody started", requeued("stopped")),
    ("leaked", "was deleted, and left", deleted_volume(NEVER)),
    ("crashed", "refused with", Story().also(surprises=[("stop w", "forbidden")])),
    ("crashed", "500", Story().also(crashes=["POST workloads/"])),
    ("gap", "5 to 9", Story().also(gaps=[(5, 9)])),
]

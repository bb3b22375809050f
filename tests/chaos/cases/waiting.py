"""Reasons for waiting, stalls, and the stops that the portal decides on."""

from tests.chaos.cases.stories import Story, at, call, grant, job, period, together, waiting
from tests.chaos.history import NEVER, Entry, Fault, Notice, Run


def pending(reason, **ordered):
    return Story(**ordered).having((12, "pending", reason))


def first_queued(reason, **ordered):
    return Story(**ordered).having((9, "queued", reason))


def blamed_for_an_earlier_run():
    story = Story().showing("unpullable", 12).restarted().calling(call("start", 105))
    return story.having((106, "pending", "image_pull_failed"))


def slow(**more):
    """It is admitted 30 seconds before it gets to the cluster."""
    return Story().change("", runs=[Run("run-w", -20, 53)]).also(grants=[grant(1, -30)], **more)


def slow_beside_another():
    return slow().within("lab").copy("controller", run="", came=at(-5), switched_on=NEVER)


def stopped(reason, *warned_at, user="tenant"):
    story = Story().stopped(reason)
    story.timeline[2] = Entry(50, "releasing", reason)
    notices = [Notice(user, "w", moment) for moment in warned_at]
    return story.also(notices=notices, grants=[grant(1, 0), grant(0, 40)])


def failed_after(prerequisite):
    story = waiting("waiting_for_dependency", "v", after=("w",))
    story.timeline[1] = Entry(54, "failed", "dependency_failed")
    return together(prerequisite, story)


WINDOW, BOOKING = period(50, 60), period(5, 50, project="p", count=1, id=7)
OTHERS_BOOKING = period(50, 60, project="q", count=8)

SOUND = {
    "a pod that found no node": pending("waiting_for_gpu").showing("unschedulable", 11),
    "a pod that was removed": pending("evicted").showing("removed", 11),
    "waiting for Kueue": pending("waiting_in_queue").within("kueue"),
    "preempted by Kueue": pending("preempted").calling(call("preempt", 11)),
    "before maintenance": first_queued("waiting_for_maintenance").also(windows=[WINDOW]),
    "before a booking": first_queued("reserved_for_booking").also(bookings=[OTHERS_BOOKING]),
    "a wait during a fault": slow(faults=[Fault("hang", -18, -14, 1)]),
    "a wait in a broken project": slow().within("broken"),
    "a wait while the project gets on": slow_beside_another(),
    "a stop after its grace period": stopped("grant_ended", 47),
    "a stop for maintenance": stopped("maintenance", 49.9).also(windows=[WINDOW]),
    "a stop for a booking": stopped("reserved_for_booking", 20).also(bookings=[OTHERS_BOOKING]),
    "the end of its booking": stopped("booking_ended", 45).also(bookings=[BOOKING]),
    "a failure that is passed on": failed_after(Story()),
}

BROKEN = [
    ("unexplained", "no message", Story().having((12, "pending", "starting", ""))),
    ("unexplained", "(because)", pending("because")),
    ("unexplained", "(waiting_for_gpu)", pending("waiting_for_gpu")),
    ("unexplained", "(crashing)", pending("crashing").showing("exited", 30)),
    ("unexplained", "(node_unreachable)", pending("node_unreachable")),
    ("unexplained", "(waiting_in_queue)", pending("waiting_in_queue")),
    ("unexplained", "(preempted)", pending("preempted")),
    ("unexplained", "(image_pull_failed)", blamed_for_an_earlier_run()),
    ("unexplained", "(preempted)", first_queued("preempted", preemptible=True)),
    ("unexplained", "(waiting_for_idle_gpu)", first_queued("waiting_for_idle_gpu")),
    ("unexplained", "(waiting_in_array)", first_queued("waiting_in_array")),
    ("unexplained", "(waiting_for_dependency)", first_queued("waiting_for_dependency")),
    ("unexplained", "(waiting_for_volume)", first_queued("waiting_for_volume")),
    ("unexplained", "(waiting_for_booking)", first_queued("waiting_for_booking")),
    (
        "unexplained",
        "(waiting_for_maintenance)",
        first_queued("waiting_for_maintenance").also(windows=[period(1, 5)]),
    ),
    ("stalled", "for 30 s", slow()),
    ("stalled", "for 25 s", slow(faults=[Fault("hang", 5, 6, 1)])),
    ("unannounced", "(grant_ended)", stopped("grant_ended")),
    ("unannounced", "(grant_ended)", stopped("grant_ended", 49.9)),
    ("unannounced", "(maintenance)", stopped("maintenance", 5)),
    ("unannounced", "(maintenance)", stopped("maintenance", 51)),
    ("unannounced", "(preempted)", stopped("preempted", 45, user="teammate")),
    ("untrue", "(maintenance)", stopped("maintenance", 45).also(windows=[period(70, 80)])),
    ("untrue", "(reserved_for_booking)", stopped("reserved_for_booking", 45)),
    ("untrue", "(booking_ended)", stopped("booking_ended", 45).also(bookings=[OTHERS_BOOKING])),
    ("untrue", "(dependency_failed)", failed_after(job())),
]

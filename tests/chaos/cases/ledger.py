"""The ledger, and the reasons for endings."""

import math
from dataclasses import replace

from tests.chaos.cases.stories import (
    Story,
    grant,
    job,
    slice_job_let_start_late,
)
from tests.chaos.plan import SLICE


def gang():
    """Its second worker is placed three seconds after the first."""
    story = job().ordered(workers=2).also(grants=[grant(2, 0)]).copy("pod", rank=1)
    story.things[-1].placed_at = 15
    story.booked(15, 49).ledger.append(replace(story.ledger[0], pod="copy"))
    return story


def one_worker_twice():
    story = gang()
    story.things[-1].rank = 0
    return story


def never_started():
    return job(SLICE).change("pod", started_at=math.inf)


SOUND = {
    "an end when the pod's node was lost": Story().change("pod", lost_at=30).booked(12, 30),
    "an empty interval for a slice's job that never started": never_started().booked(55, 55),
    "an estimate from the start of an outage": Story()
    .booked(12, 26, estimated=True)
    .also(outages=[(30, 45), (44, 60)]),
    "an estimate just before the end": Story().booked(12, 51.4, estimated=True),
    "a rare proof in external mode": Story().within("external").booked(12, 13, estimated=True),
    "no interval for a life within an outage": Story().also(ledger=[], outages=[(11, 60)]),
    "a long wait to start is free": slice_job_let_start_late().booked(30, 51),
    "a long wait to be removed is free": job(SLICE).change("pod", exited_at=20).booked(12, 20),
    "workers pay from when all are placed": gang(),
}

BROKEN = [
    ("untrue", "(requested)", Story().ending("stopped", "requested")),
    ("untrue", "(removed_outside)", Story().ending("released", "removed_outside")),
    ("untrue", "(grant_ended)", Story().stopped("grant_ended")),
    ("untrue", "(completed)", job().change("pod", exit_code=None)),
    ("untrue", "(exited_with_error)", job().ending("failed", "exited_with_error")),
    ("untrue", "(interrupted)", job().ending("failed", "interrupted")),
    ("ledger", "not charged", Story().also(ledger=[])),
    ("ledger", "not charged", Story().also(ledger=[], outages=[(20, 60)])),
    ("ledger", "2 times", Story().also(ledger=Story().ledger * 2)),
    ("ledger", "never had a node", Story().change("pod", placed_at=math.inf)),
    ("ledger", "is for 2", Story().booked(12, 51, units=2)),
    ("ledger", "still open", Story().booked(12, math.inf)),
    ("ledger", "starts", Story().booked(11, 51)),
    ("ledger", "ends", Story().booked(12, 54)),
    ("ledger", "ends", Story().change("pod", lost_at=30).booked(12, 40)),
    ("ledger", "ends", Story().showing("node lost", 30).booked(12, 30)),
    ("ledger", "ends", Story().booked(12, 12)),
    ("ledger", "ends", job().booked(12, 50)),
    ("ledger", "ends", Story().booked(12, 26).also(outages=[(30, 60)])),
    ("ledger", "ends", Story().booked(12, 26, estimated=True)),
    ("ledger", "ends", Story().booked(12, 51.7, estimated=True).also(outages=[(30, 70)])),
    ("ledger", "starts", slice_job_let_start_late()),
    ("ledger", "starts", never_started().booked(55, 56)),
    ("ledger", "ends", job(SLICE).change("pod", exited_at=20)),
    ("ledger", "starts", gang().booked(12, 49)),
    ("ledger", "starts", one_worker_twice()),
]

"""Grants, allocations, bookings, and the order of admissions."""

from dataclasses import replace

from tests.chaos.cases.stories import Story, grant, job, later, period, together, two
from tests.chaos.history import GrantChange, History, Project
from tests.chaos.plan import WHOLE


def booked(starts_at, count=1):
    booking = period(starts_at, 30, project="p", count=count, id=7)
    return replace(two(grant(0, 0)), bookings=[booking])


def granted(count, other):
    grants = [GrantChange("q", WHOLE, other, 0, 1), grant(count, 5)]
    projects = {slug: Project(slug) for slug in "pq"}
    return History(projects=projects, grants=grants, allocations={WHOLE: 8})


def members(max_parallel):
    stories = (Story(name, array="a", max_parallel=max_parallel) for name in "vw")
    return together(*stories, grants=[grant(2, 0)])


def early():
    booking = period(20, 60, project="p", count=1, id=7)
    return Story(booking=7).also(bookings=[booking])


SOUND = {
    "two within the grant": two(grant(2, 0)),
    "a grant that shrinks below what is held": two(grant(2, 0), grant(1, 20)),
    "a grant that shrinks during the admission": two(grant(2, 0), grant(1, 10)),
    "a borrower with no grant": Story(preemptible=True).also(grants=[grant(0, 0)]),
    "two within a booking": booked(5, count=2),
    "grants that fill an allocation": granted(4, 4),
    "after a job that has succeeded": together(job(), later("v", 44, after=("w",))),
    "after any end": together(Story(), later("v", 44, after_any=("w",))),
    "as many members as may run": members(2),
    "in its booking": early().also(bookings=[period(5, 60, project="p", count=1, id=7)]),
}

BROKEN = [
    ("overadmitted", "admitted to make 2 of 1", two(grant(1, 0), things=[], ledger=[])),
    ("overadmitted", "admitted to make 2 of 1", two(grant(1, 0), grant(2, 11))),
    ("overadmitted", "got Pod", two(grant(1, 0), runs=[])),
    ("overadmitted", "got Pod", Story().change("pod", units=2)),
    ("overadmitted", "admitted to make 2 of 1", Story(workers=2)),
    ("overadmitted", "got Pod", Story().copy("pod", rank=1)),
    ("overadmitted", "admitted to make 2 of 1", booked(5)),
    ("overadmitted", "admitted to make 1 of 0", booked(20, count=2)),
    ("overallocated", "9/8", granted(5, 4)),
    ("premature", "had finished", together(job(), later("v", 30, after_any=("w",)))),
    ("premature", "did not succeed", together(Story(), later("v", 44, after=("w",)))),
    ("premature", "2 members at once", members(1)),
    ("premature", "before its booking", early()),
]

"""How late the portal acts on a grant's start, a grant's end and a lease's end."""

from datetime import UTC, datetime, timedelta

from tests.bench.portal import Portal
from tests.bench.report import Figure
from tests.bench.timing import rest

PROJECT, PRODUCT = "deadlines", "t4-timeslice"
ROUNDS = 5
TARGET_MS = 10_000


def measure(portal: Portal) -> list[Figure]:
    def add(path, **body):
        return portal.call("POST", path, body, user="operator")

    def lateness(workload, state, due):
        """By the timeline, so that how often this polls makes no difference."""
        events = portal.call("GET", f"workloads/{workload}/events/")["results"]
        at = next(datetime.fromisoformat(e["at"]) for e in events if e["state"] == state)
        return (at - due) / timedelta(milliseconds=1)

    add("projects/", slug=PROJECT, name="Deadlines", cluster="sandbox", grant_grace=0)
    add(f"projects/{PROJECT}/members/", user="tenant")
    where = {"project": PROJECT, "product": PRODUCT}
    starts, ends, leases = [], [], []
    for number in range(ROUNDS):
        rest()
        start = datetime.now(UTC) + timedelta(seconds=2)
        end = start + timedelta(seconds=9)
        granted = portal.launch(f"granted-{number}", queue=True, **where)
        leased = portal.launch(f"leased-{number}", queue=True, lease=3, **where)
        add("grants/", count=2, starts_at=start.isoformat(), ends_at=end.isoformat(), **where)
        portal.await_state(leased, "running")
        expiry = datetime.fromisoformat(portal.call("GET", f"workloads/{leased}/")["expires_at"])
        portal.await_state(granted, "stopped")
        starts.append(lateness(granted, "pending", start))
        ends.append(lateness(granted, "releasing", end))
        leases.append(lateness(leased, "releasing", expiry))
    return [
        Figure.of("A grant's start until its queue moves, worst", max, starts, TARGET_MS),
        Figure.of(
            "A grant's end until the stop begins, with no grace, worst", max, ends, TARGET_MS
        ),
        Figure.of("A lease's end until the stop begins, worst", max, leases, TARGET_MS),
    ]

"""A workload whose state uses no quota has no pod or claim, and no object is leaked."""

import math
from collections.abc import Iterator

from tests.chaos.checks.strays import strays
from tests.chaos.history import NEVER, USES_NOTHING, History


def freed_early(history: History) -> Iterator[tuple[str, str]]:
    ignored = strays(history)
    for workload in history.workloads:
        name, timeline = workload.name, workload.timeline
        ends = [*(entry.at for entry in timeline[1:]), math.inf]
        claims = [(e.state, e.at, end) for e, end in zip(timeline, ends, strict=True)]
        # An answer may be from any moment of its call, so the object has to span them all.
        claims += [(s.state, s.answered, s.asked) for s in history.where("sightings", name=name)]
        for thing in history.things_of(name, "Pod", "ResourceClaim"):
            for state, start, end in claims:
                if (
                    state in USES_NOTHING
                    and thing.was_there(start, end)
                    and thing.uid not in ignored
                ):
                    yield name, f"was {state} while {thing} existed"


def leaked(history: History) -> Iterator[tuple[str, str]]:
    for thing in history.things:
        if thing.went == NEVER:
            yield thing.name, f"left {thing} behind"
    for claim in history.where("lasting", kind="PersistentVolumeClaim"):
        deletions = history.calls_to(claim.name.partition("--")[0], "delete volume")
        # A home is made again under the same name.
        since_made = (call for call in deletions if call.answered > claim.came.earliest)
        if claim.went == NEVER and any(call.accepted for call in since_made):
            yield claim.name, f"was deleted, and left {claim} behind"

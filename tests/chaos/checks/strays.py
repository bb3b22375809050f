"""What a controller of Kubernetes made from a stale cache, for an owner that was already gone.

No reader of the cluster can foresee one, and the garbage collector takes it away. One that stays
is still a leak.
"""

from tests.chaos.history import History


def strays(history: History) -> set[str]:
    """Their UIDs, and those of what they own."""
    gone_at = {thing.uid: thing.went for thing in history.things}
    found = set()
    for thing in history.things:
        # Both bounds rise with the revision, so these compare as the writes were ordered.
        orphan = thing.owner in gone_at and gone_at[thing.owner] < thing.came
        if thing.kind != "Secret" and (orphan or thing.owner in found):
            found.add(thing.uid)
    return found

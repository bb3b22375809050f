"""The portal's guarantees, as pure functions of a history. None of them imports the portal."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tests.chaos.checks.endings import untrue
from tests.chaos.checks.entitlement import overadmitted, overallocated, premature
from tests.chaos.checks.freeing import freed_early, leaked
from tests.chaos.checks.isolation import exposed, intruded, trespassed
from tests.chaos.checks.ledger import misbooked
from tests.chaos.checks.losses import lost
from tests.chaos.checks.once import doubled, revived
from tests.chaos.checks.progress import stalled
from tests.chaos.checks.stops import unannounced
from tests.chaos.checks.text import disclosed, garbled
from tests.chaos.checks.waiting import unexplained
from tests.chaos.history import History


class Violation(NamedTuple):
    rule: str
    #: The workload's name, where there is one.
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.subject} {self.text}"


def _unseen(history: History) -> Iterator[tuple[str, str]]:
    for first, last in history.gaps:
        yield "the witness", f"missed revisions {first} to {last}, so nothing is proven"


def _crashed(history: History) -> Iterator[tuple[str, str]]:
    for request in history.crashes:
        yield request, "was answered with a 500"
    for request, answer in history.surprises:
        yield request, f"was refused with {answer}"


RULES: dict[str, Callable[[History], Iterator[tuple[str, str]]]] = {
    "overadmitted": overadmitted,
    "overallocated": overallocated,
    "premature": premature,
    "lost": lost,
    "doubled": doubled,
    "untrue": untrue,
    "freed early": freed_early,
    "revived": revived,
    "leaked": leaked,
    "trespassed": trespassed,
    "unexplained": unexplained,
    "intruded": intruded,
    "exposed": exposed,
    "garbled": garbled,
    "disclosed": disclosed,
    "stalled": stalled,
    "unannounced": unannounced,
    "ledger": misbooked,
    "crashed": _crashed,
    "gap": _unseen,
}
#: The checks of each of the ten guarantees, as docs/contributing/chaos.md numbers them.
GUARANTEES = {
    1: ("overadmitted", "overallocated", "premature"),
    2: ("lost", "doubled", "untrue"),
    3: ("freed early",),
    4: ("revived", "leaked"),
    5: ("trespassed",),
    6: ("unexplained",),
    7: ("intruded", "exposed"),
    8: ("garbled", "disclosed"),
    9: ("stalled",),
    10: ("unannounced", "ledger"),
}


def check(history: History) -> list[Violation]:
    found = (Violation(name, *each) for name, rule in RULES.items() for each in rule(history))
    return list(dict.fromkeys(found))

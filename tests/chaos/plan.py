"""The operations and faults that a seed determines.

Only the timing, and so which workload an operation picks, varies between runs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from tests.chaos.history import LaunchOrder, Project

SLICE, WHOLE, CLAIMED = "v100-shared-8g", "a100-80g", "h100-dra"
PRODUCTS = (SLICE, WHOLE, CLAIMED)
#: It has one node with few GPUs, which are lent out and booked.
SCARCE, SCARCE_GPUS = "mi300x", 8
MACHINE, EXTERNAL, SILENT = "v100-vm", "external-gpu", "silent-gpu"
LARGEST_GRANT = 6
#: What the platform's own quota allows a project in external mode.
PLATFORM_QUOTA = 4
#: Seconds for which work goes on once its grant has shrunk.
GRACE = 2

#: The name of each object that is put among the portal's, by someone else.
BYSTANDER = "bystander"
NOTE_VARIABLE, NOTE_START, MARKUP = "NOTE", "note:", '<b id="typed">'
SECRET_NAME, SECRET_START = "token", "s3cret-of-"

_PRODUCTS_BY_ROLE = {
    "lab": (*PRODUCTS, SCARCE, MACHINE),
    "class": (SLICE, WHOLE),
    "kueue": (WHOLE,),
    "external": (EXTERNAL,),
}
#: The kinds of operation, each with its weight.
LAUNCHES = {
    "service": 6,
    "job": 6,
    "array": 1,
    "gang": 1.5,
    "vm": 1.5,
    "borrower": 2.5,
    "class": 2.5,
    "kueue": 2,
    "external": 2,
    "flawed": 1,
    "doomed": 0.5,
}
MIX = {
    **LAUNCHES,
    "release": 18,
    "stop": 9,
    "start": 9,
    "repeat": 4,
    "array action": 1,
    "grant": 6,
    "book": 1,
    "cancel plan": 0.4,
    "maintenance": 0.4,
    "kueue preempts": 0.7,
    "volume": 3,
    "upload": 1,
    "visit": 8,
    "misuse": 4,
    "read": 8,
}
#: What a launch may also use, each with its chance. A client picks which one, if there is any.
_EXTRAS = {"volume": 0.2, "upload": 0.1, "after": 0.08, "after_any": 0.05, "booking": 0.4}


def products_of(project: Project) -> tuple[str, ...]:
    other = SILENT if project.slug.endswith("silent") else WHOLE
    return _PRODUCTS_BY_ROLE.get(project.role, (other,))


def largest_grant(product: str) -> int:
    """Small enough that all of them together fit the hardware."""
    return 3 if product in (SCARCE, MACHINE) else LARGEST_GRANT


def note_for(subject: str) -> str:
    """Text that a shell, a kubelet, a page, a template or a format string might act on."""
    return f"{NOTE_START}{subject} {MARKUP}$(HOME) $$ `id` &amp; é 🚀 %s {{{{x}}}}; #"


def secret_of(project: str, user: str) -> str:
    return f"{SECRET_START}{user}-in-{project} $(HOME)"


@dataclass(frozen=True)
class Operation:
    kind: str
    #: What a launch asks for. Other kinds take what they need from it, such as a project.
    order: LaunchOrder
    #: From 0 to 1: which workload it falls on, or the grant's new size.
    draw: float = 0.5
    extras: frozenset[str] = frozenset()


class Planner:
    def __init__(
        self, seed: int, projects: Iterable[Project], mix: Mapping[str, float] = MIX
    ) -> None:
        self._seed, self._random, self._mix = seed, Random(seed), mix
        self._projects, self._made = list(projects), 0

    def faults(self, kinds: Sequence[str]) -> Iterator[list[str]]:
        """Pairs of faults, without end. Each kind comes once before any comes again."""
        random = Random(f"{self._seed} faults")
        while True:
            shuffled = random.sample(kinds, len(kinds))
            yield from (shuffled[at : at + 2] for at in range(0, len(kinds), 2))

    def operation(self, kind: str = "") -> Operation:
        random = self._random
        kind = kind or random.choices(list(self._mix), list(self._mix.values()))[0]
        order = self._order(kind)
        extras = {extra for extra, chance in _EXTRAS.items() if random.random() < chance}
        is_plain = order.kind == "vm" or kind == "doomed"
        return Operation(kind, order, random.random(), frozenset(() if is_plain else extras))

    def _order(self, kind: str) -> LaunchOrder:
        random, plain = self._random, self._plain_order(kind)
        job = replace(plain, kind="job")
        match kind:
            case "job":
                return job
            case "array":
                return replace(job, count=random.randint(2, 4), max_parallel=random.randint(0, 2))
            case "gang":
                return replace(job, product=random.choice([WHOLE, CLAIMED]), units=1, workers=2)
            case "vm":
                return replace(plain, kind="vm", product=MACHINE, units=1, note="", secret=False)
            case "borrower":
                either = random.choice([plain, plain, job])
                return replace(either, product=SCARCE, units=random.randint(2, 4), preemptible=True)
            case "class":
                return random.choice([plain, job, replace(plain, kind="notebook")])
            case "kueue":
                return replace(job, workers=random.choice([1, 1, 2]), seconds=job.seconds + 2)
            case "external":
                return random.choice([plain, job])
            case "flawed":
                return replace(plain, flaw=random.choice(["crash", "image"]))
            case "book":
                return replace(random.choice([plain, job]), product=SCARCE, units=1)
        return plain

    def _plain_order(self, kind: str) -> LaunchOrder:
        random = self._random
        self._made += 1
        if kind in ("grant", "volume", "upload"):
            among = [each for each in self._projects if each.role != "broken"]
        else:
            role = {"doomed": "broken"}.get(kind, kind if kind in _PRODUCTS_BY_ROLE else "lab")
            among = [each for each in self._projects if each.role == role]
        (project,) = random.choices(among, [len(products_of(each)) for each in among])
        products = [p for p in products_of(project) if p != MACHINE or kind == "grant"]
        product, name = random.choice(products), f"w{self._made}"
        return LaunchOrder(
            name=name,
            project=project.slug,
            product=product,
            units=random.choice([1, 1, 2]) if product in (WHOLE, SCARCE) else 1,
            queue=random.random() < 0.5,
            seconds=random.choice([0, 0, 1, 2, 4]),
            exit_code=random.choice([0, 0, 0, 3]),
            user=random.choice(project.members),
            note=note_for(name),
            secret=random.random() < 0.2,
        )

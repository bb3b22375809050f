"""The start of a short run, which is too short to meet every feature by chance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tests.chaos.clients import Clients
from tests.chaos.coverage import READ_AT_THE_END, missed
from tests.chaos.history import History, LaunchOrder
from tests.chaos.plan import (
    CLAIMED,
    EXTERNAL,
    LARGEST_GRANT,
    MACHINE,
    SCARCE,
    SCARCE_GPUS,
    SILENT,
    SLICE,
    WHOLE,
    note_for,
)
from tests.support.waiting import eventually

#: Seconds for something that lasts until it is ended.
_LONG = 3600


def use_every_feature(clients: Clients, history: History, trial: str, patience: float) -> None:
    """Most of what this launches is still there when the faults begin."""
    operator, storage, count = clients.operator, clients.storage, clients.count

    def order(name: str, project: str, product: str = WHOLE, **fields: object) -> LaunchOrder:
        plain = LaunchOrder(name, f"{trial}-{project}", product, queue=True, note=note_for(name))
        return replace(plain, **fields)

    def launch(*orders: LaunchOrder) -> None:
        for each in orders:
            count("launch at the start", clients.launch(each))

    def wait_for(condition: Callable[[], object]) -> None:
        # The report says what was missed.
        with suppress(AssertionError):
            eventually(condition, patience)

    def await_running(*names: str) -> None:
        for name in names:
            wait_for(lambda name=name: clients.read(name)["state"] == "running")

    stored, spare = order("stored", "a", SLICE, secret=True), order("spare", "a")
    count("make volume", storage.make_volume(stored, many_machines=True))
    count("make volume", storage.make_volume(spare, many_machines=True))
    count("upload", storage.upload(stored))
    (upload,) = storage.uploads[stored.project, stored.user]
    launch(
        stored := replace(stored, volume="volume-stored", upload=upload),
        order("borrower", "b", SCARCE, units=SCARCE_GPUS, preemptible=True),
        order("machine", "b", MACHINE, kind="vm", note=""),
        order("in-kueue", "kueue", kind="job", seconds=_LONG),
        order("uncovered", "b", CLAIMED),
        order("sweep", "a", CLAIMED, kind="job", count=2, max_parallel=1),
        order("next", "a", kind="job", after=("sweep",)),
        order("gang", "a", kind="job", workers=2),
        notebook := order("notebook", "class", kind="notebook"),
        order("refused", "class", units=4, queue=False),
        order("waits", "class", units=4),
        order("hosted", "external", EXTERNAL),
        order("crashes", "b", flaw="crash"),
        order("unpullable", "b", flaw="image"),
        order("unheard", "silent", SILENT),
    )
    count("delete volume", storage.delete_volume(spare.project, spare.user, "volume-spare"))
    count("grant", operator.grant(stored.project, WHOLE, LARGEST_GRANT))
    count("visit", clients.visitors.visit(notebook, clients.known["notebook"]["id"], 0.5))
    count("misuse", clients.misuse("notebook", 0.5))
    await_running("borrower", "machine", "uncovered")

    booked = order("booked", "a", SCARCE)
    # It is refused for as long as a busy machine keeps the portal from counting the GPUs.
    eventually(lambda: count("book", operator.book(booked, 2, 0, _LONG)[0]) == "done", patience)
    launch(replace(booked, booking=history.bookings[-1].id))
    count("grant", operator.grant(f"{trial}-b", CLAIMED, 0))
    count("maintenance", operator.plan_maintenance(MACHINE, 1, _LONG))
    wait_for(lambda: count("kueue preempts", clients.preempt(0)))
    await_running("stored", "booked")
    for draw in (0, 0.7, 0.9):
        count(*clients.visitors.read(stored, clients.known["stored"]["id"], draw))
    count("cancel plan", operator.cancel(history.bookings[-1]))

    wait_for(lambda: set(missed(history)) <= READ_AT_THE_END)
    count("cancel plan", operator.cancel(history.windows[0]))
    count("release", clients.act("release", "in-kueue"))

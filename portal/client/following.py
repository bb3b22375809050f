"""Following a workload and its log, by polling."""

import re
import time
from collections.abc import Iterator
from functools import partial

from gpu.rules.states import State
from portal.client.api import Api, Json, patiently
from portal.client.errors import Unavailable
from portal.client.terminal import say

#: The most that the API gives at once.
MAX_LINES = 10_000
#: An overlap that starts within a line is chance, unless it is this many bytes long.
_CONVINCING = 64
_BROKEN_START = re.compile("^(?:\ufffd)+".encode())


def is_over(workload: Json) -> bool:
    return bool(workload["finished"] or workload["state"] == State.STOPPED)


def watch(api: Api, workload: Json, patience: float) -> Iterator[Json]:
    """The workload, again and again, until it is over. Short jobs are not kept waiting."""
    pause = 0.1
    yield workload
    while not is_over(workload):
        time.sleep(pause)
        pause = min(1.25 * pause, 2)
        workload = patiently(partial(api.get, f"workloads/{workload['id']}/"), patience)
        yield workload


class LogFollower:
    """The API gives only the end of a log, so what is new is found by comparing two reads."""

    def __init__(self, api: Api, patience: float, backlog: int = MAX_LINES) -> None:
        self._api, self._patience, self._backlog = api, patience, backlog
        self._before: bytes | None = None

    def read_on(self, workload: Json) -> bytes:
        """The last `backlog` lines at first, and then what has been added since."""
        read = partial(self._api.read, f"workloads/{workload['id']}/logs/", tail=MAX_LINES)
        if is_over(workload):
            return self._advance(patiently(read, self._patience))
        try:
            return self._advance(read())
        except Unavailable:
            # A cluster that is out of reach need not end the wait: a later read catches up.
            return b""

    def _advance(self, now: bytes) -> bytes:
        before = self._before
        # Between two attempts the log reads as empty, and may then come back as it was.
        self._before = now or before or b""
        if before is None:
            return b"".join(re.findall(rb".*\n|.+", now)[-self._backlog :])
        added = unseen(before, now)
        if before and now and added == now:
            say("The log has started again, or has grown too fast for every line to be shown.")
        return added


def unseen(before: bytes, now: bytes) -> bytes:
    """What `now` adds to `before`, when each is the end of one log.

    Repeated lines can overlap in several ways. The longest is taken, so none is shown twice.
    """
    # A limit in bytes may have cut the first line anywhere, even inside a character.
    before, now = (_BROKEN_START.sub(b"", text) for text in (before, now))
    starts = b"(?m)^|(?=%b)" % re.escape(now[:_CONVINCING].ljust(_CONVINCING))
    overlaps = (memoryview(before)[found.start() :] for found in re.finditer(starts, before))
    return next((now[len(overlap) :] for overlap in overlaps if now.startswith(overlap)), now)

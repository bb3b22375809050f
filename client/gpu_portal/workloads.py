"""`Workload`: a job, notebook, service or virtual machine."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import partial
from subprocess import CompletedProcess
from typing import Any, Generic, Literal, Self, TypeVar, cast, overload

from gpu_portal.api import Api, Json
from gpu_portal.copying.locations import LocalPath, Remote
from gpu_portal.copying.progress import Copied, OnProgress
from gpu_portal.durations import Duration, to_seconds
from gpu_portal.errors import PortalError, WaitTimeout
from gpu_portal.logs import follow_log, log_query

T = TypeVar("T")

UNFINISHED = ("queued", "pending", "running", "releasing", "stopped")
STATES = (*UNFINISHED, "succeeded", "failed", "released")
#: The reasons of the scheduled stops that `extend` can postpone.
EXTENDABLE = ("lease_ended", "deadline_exceeded")
#: Seconds for which the portal is asked to hold a request. A proxy in front of it allows as much.
_LONGEST_WAIT = 20
#: A portal that answers at once is polled: quickly at first, and then less and less often.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Field(Generic[T]):
    """A typed attribute that reads the key of the same name in its object's `data`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Self | T:
        return self if instance is None else cast(T, instance.data[self._name])


class Workload:
    """A workload as it was last read. `refresh`, `wait` and every action read it again.

    `workload["field"]` gives any field of the API's object, and `data` is the whole of it.
    """

    id = Field[str]()
    name = Field[str]()
    project = Field[str]()
    product = Field[str]()
    owner = Field[str]()
    kind = Field[str]()
    image = Field[str]()
    state = Field[str]()
    #: Why it is in that state, as a stable word. `message` says the same in a sentence.
    reason = Field[str]()
    message = Field[str]()
    #: It will never run again. A stopped workload is not finished.
    finished = Field[bool]()
    #: None unless a job's command has exited.
    exit_code = Field[int | None]()
    #: The portal is out of touch with the cluster, so `state` may be out of date.
    stale = Field[bool]()
    app_url = Field[str | None]()

    def __init__(self, api: Api, data: Json) -> None:
        self.api = api
        self.data = data

    def __getitem__(self, field: str) -> Any:
        return self.data[field]

    def __repr__(self) -> str:
        return f"<Workload {self.project}/{self.name}: {self.state} ({self.reason})>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def route(self) -> str:
        """Its route in the API."""
        return f"workloads/{self.id}/"

    @property
    def succeeded(self) -> bool:
        return self.state == "succeeded"

    @property
    def ended(self) -> bool:
        """It is finished or stopped, so nothing more happens unless someone starts it."""
        return self.finished or self.state == "stopped"

    @property
    def elapsed(self) -> timedelta | None:
        """The time for which its latest run has had its GPU. None if it has not got one."""
        if not self["started_at"]:
            return None
        end = datetime.fromisoformat(self["ended_at"]) if self["ended_at"] else datetime.now(UTC)
        # This machine's clock may be behind the portal's.
        return max(end - datetime.fromisoformat(self["started_at"]), timedelta())

    def refresh(self) -> Self:
        self.data = self.api.retrying(self._read)
        return self

    def wait(
        self, timeout: Duration | None = None, *, until: Literal["ended", "running"] = "ended"
    ) -> Self:
        """Wait until it has ended or, if asked, is running. A job that fails raises nothing.

        Raise `WaitTimeout` after `timeout`, and leave the workload as it is.
        """
        for _ in self._follow(timeout, until):
            pass
        return self

    def watch(
        self, timeout: Duration | None = None, *, until: Literal["ended", "running"] = "ended"
    ) -> Iterator[Self]:
        """Wait as `wait` does. Yield the workload now, and whenever its state or reason changes."""
        reported = None
        for _ in self._follow(timeout, until, read_first=True):
            if reported != (reported := (self.state, self.reason, self.stale)):
                yield self

    def logs(
        self, *, tail: int | None = None, worker: int | None = None, previous: bool = False
    ) -> str:
        """Return the whole log so far, or its last `tail` lines.

        `previous` asks for the log from before the container's last restart.
        """
        chunks = self.log_chunks(tail=tail, worker=worker, previous=previous)
        return b"".join(chunks).decode(errors="replace")

    def log_chunks(
        self, *, tail: int | None = None, worker: int | None = None, previous: bool = False
    ) -> Iterator[bytes]:
        """Yield what `logs` returns as bytes, a piece at a time, for a log that is very long."""
        query = log_query(tail, worker)
        return self.api.chunks(f"{self.route}logs/", **query, previous=previous or None)

    def follow_logs(self, *, tail: int | None = None, worker: int | None = None) -> Iterator[str]:
        """Yield the log's text as it is written, until the workload ends."""
        yield from filter(None, follow_log(self.api, self.id, tail=tail, worker=worker))
        self.refresh()

    def spec(self) -> Json:
        """Return the fields that launch it again: `client.launch(**workload.spec())`."""
        from gpu_portal.launching import files, specs

        return specs.spec_of(self.data, files.fetch_schema(self.api))

    def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = b"",
        worker: int = 0,
        timeout: Duration | None = None,
    ) -> CompletedProcess[bytes]:
        """Run a command in its container, and return the output and the exit status.

        A string is a script for /bin/sh. A command that fails raises nothing.
        """
        from gpu_portal.access import blocking, container

        argv = ["/bin/sh", "-ec", command] if isinstance(command, str) else command
        data = stdin.encode() if isinstance(stdin, str) else stdin
        seconds = None if timeout is None else to_seconds(timeout)
        return blocking.run(container.Container(self, worker), argv, data, seconds)

    def port_forward(
        self, remote: int, *, local: int = 0, worker: int = 0
    ) -> AbstractContextManager[int]:
        """Within a `with` block, forward a port of 127.0.0.1 to its port `remote`.

        The block gets the local port, which by default is any that is free.
        """
        from gpu_portal.access import blocking, container

        return blocking.forwarded_port(container.Container(self, worker), remote, local)

    def copy_to(
        self,
        source: LocalPath,
        path: str = "",
        *,
        worker: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Copied:
        """Copy a file or a folder into its container, by default to the working directory."""
        from gpu_portal.copying.transfer import upload

        return upload(self.api, source, Remote(self.id, path, worker=worker), on_progress)

    def copy_from(
        self,
        path: str,
        target: LocalPath = ".",
        *,
        worker: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Copied:
        """Copy a file or a folder out of its container."""
        from gpu_portal.copying.transfer import download

        return download(self.api, Remote(self.id, path, worker=worker), target, on_progress)

    def stop(self) -> Self:
        """Ask for its GPU to be given back, and keep it for `start`. `wait` waits for that."""
        return self._act("stop")

    def move_to_front(self) -> Self:
        """Move a queued workload to the front of its project's queue. For the project's admins."""
        return self._act("move-to-front")

    def start(self, *, queue: bool = False) -> Self:
        """Start a stopped workload. With `queue`, it waits for quota if none is free."""
        return self._act("start", queue=queue)

    def release(self) -> Self:
        """Ask for it to be ended for good. `wait` waits until its GPU is free."""
        return self._act("release")

    def extend(self, *, by: Duration | None = None, until: datetime | None = None) -> Self:
        """Postpone the end of its lease, or a running job's time limit."""
        if by is not None and until is None:
            until = self._later(to_seconds(by))
        elif by is not None or until is None:
            raise TypeError("Give either `by` or `until`.")
        return self._act("extend", expires_at=until.astimezone().isoformat())

    def _follow(
        self, timeout: Duration | None, until: str, *, read_first: bool = False
    ) -> Iterator[None]:
        """Read it at each change, and yield after each read."""
        if until not in ("ended", "running"):
            raise ValueError(f"until is 'ended' or 'running', and not {until!r}.")
        deadline = time.monotonic() + (float("inf") if timeout is None else to_seconds(timeout))
        read_next, pause = partial(self._read_next, deadline), _FIRST_PAUSE
        # If it seems to be there already, there may be no next change.
        read = self._read if read_first or self.ended or self.state == until else read_next
        while True:
            before, began = self._revision, time.monotonic()
            self.data = self.api.retrying(read, at_most=deadline - began)
            yield
            if self.ended or self.state == until:
                return
            if (now := time.monotonic()) >= deadline:
                raise WaitTimeout(f"{self.name} is still {self.state}.", code="timeout")
            if self._revision != before:
                pause = _FIRST_PAUSE
            elif read is read_next:
                time.sleep(max(min(began + pause, deadline) - now, 0))
                pause = min(1.3 * pause, _LONGEST_PAUSE)
            read = read_next

    @property
    def _revision(self) -> object:
        return self.data.get("version") or (self.state, self.reason)

    def _read(self) -> Json:
        return self.api.get(self.route)

    def _read_next(self, deadline: float) -> Json:
        """Read it once it differs from `data`. An older portal cannot wait, and is read at once."""
        if version := self.data.get("version"):
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
            try:
                return self.api.get(self.route, wait=f"{seconds:.3f}", version=version)
            except PortalError as error:
                if "wait" not in error.errors:
                    raise
        return self._read()

    def _later(self, seconds: float) -> datetime:
        stops = self._read()["pending_stops"]
        ends = [stop["at"] for stop in stops if stop["reason"] in EXTENDABLE]
        if not ends:
            message = f"{self.name} has no lease or time limit running to extend."
            raise PortalError(message, code="invalid_state")
        # Capped to avoid an overflow. The portal refuses a time this long, and states its limit.
        return datetime.fromisoformat(ends[0]) + timedelta(seconds=min(seconds, 100 * 365 * 86400))

    def _act(self, verb: str, **body: object) -> Self:
        self.data = self.api.post(f"{self.route}{verb}/", body)
        return self

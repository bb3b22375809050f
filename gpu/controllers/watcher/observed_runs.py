"""What the watcher last saw of each run, so that it observes only those that have changed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpu.rules.kube.objects import Obj, dig, uid_of
from gpu.rules.kube.ownership import run_label


class NamespaceContents:
    """A namespace's cached objects at one moment, indexed."""

    def __init__(
        self, snapshot: Mapping[str, list[Obj]], departed: Iterable[Obj], installation: str
    ) -> None:
        """`snapshot` has the objects by synced type, and `departed` the recently deleted pods."""
        self.types = set(snapshot)
        self.objects = [obj for name, group in snapshot.items() if name != "Event" for obj in group]
        #: Warning events, by the UID of the object that they concern.
        self.events: dict[str, list[Obj]] = {}
        for event in snapshot["Event"]:
            self.events.setdefault(dig(event, "involvedObject", "uid"), []).append(event)
        #: Both by the run that their labels name, if any.
        self.labelled = _by_label(self.objects, installation)
        self.departed = _by_label(departed, installation)

    @property
    def shared_inputs(self) -> object:
        """What any run's state may depend on, such as the objects that Kueue makes for its Job.

        Quotas change with every pod, and matter only to runs that wait, which have a timer.
        """
        unlabelled = self.labelled.get(None, ())
        return self.types, [obj for obj in unlabelled if obj["kind"] != "ResourceQuota"]

    def inputs_of(self, run_id: str) -> object:
        own, gone = self.labelled.get(run_id, []), self.departed.get(run_id, [])
        events = map(self.events.get, map(uid_of, own + gone)) if self.events else ()
        return own, gone, list(filter(None, events))


def _by_label(objects: Iterable[Obj], installation: str) -> dict[str | None, list[Obj]]:
    groups = defaultdict(list)
    for obj in objects:
        groups[run_label(obj, installation)].append(obj)
    return dict(groups)


class _Seen(NamedTuple):
    inputs: object
    uids: Mapping[str, str]
    due_at: float


class ObservedRuns:
    """The runs of one namespace. Times are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self._runs: dict[str, _Seen] = {}
        self._shared_inputs: object = None

    def keep_unchanged(self, contents: NamespaceContents, now: float) -> None:
        """Forget the runs whose objects have changed, or whose timer has expired by `now`."""
        if (shared_inputs := contents.shared_inputs) != self._shared_inputs:
            self._runs, self._shared_inputs = {}, shared_inputs
        self._runs = {
            run_id: seen
            for run_id, seen in self._runs.items()
            if seen.due_at > now and seen.inputs == contents.inputs_of(run_id)
        }

    def add(
        self, run_id: str, uids: Mapping[str, str], contents: NamespaceContents, due_at: float
    ) -> None:
        self._runs[run_id] = _Seen(contents.inputs_of(run_id), uids, due_at)

    @property
    def uids(self) -> dict[str, Mapping[str, str]]:
        """Each run's recorded UIDs, by the run's id."""
        return {run_id: seen.uids for run_id, seen in self._runs.items()}

    @property
    def next_due_at(self) -> float:
        return min((seen.due_at for seen in self._runs.values()), default=math.inf)

    def count_due(self, by: float) -> int:
        return sum(seen.due_at <= by for seen in self._runs.values())

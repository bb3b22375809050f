"""A record of every write to the cluster, taken from etcd.

A watch through the API server cannot be resumed after that server restarts, but a watch on etcd is
unaffected. And as etcd numbers all writes in one sequence, a missed write is always detected.
"""

import json
import threading
import time
from base64 import b64decode
from collections import deque
from contextlib import suppress
from typing import Any, Self

import httpx

from tests.chaos.etcd import Etcd
from tests.chaos.history import Between
from tests.chaos.lives import Lives
from tests.support.waiting import eventually

_RESOURCES = {
    *("deployments", "replicasets", "jobs", "pods", "secrets", "configmaps"),
    *("resourceclaims", "resourceclaimtemplates", "persistentvolumeclaims"),
    *("virtualmachines", "virtualmachineinstances", "datavolumes"),
    # These are Services.
    "specs",
}
#: Seconds between readings of the revision, and so how closely a write is dated.
_TICK = 0.1


class Witness:
    def __init__(self, etcd: Etcd, part: str) -> None:
        """It follows the objects in each namespace whose name has this part."""
        self._etcd, self._part = etcd, part
        self.gaps: list[tuple[int, int]] = []
        self._lives = Lives()
        #: A revision, and a time at which no later one had been written.
        self._readings: deque[tuple[int, float]] = deque()
        self._not_yet = time.time()
        self._stopping = threading.Event()
        self.revision = etcd.revision()

    def __enter__(self) -> Self:
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._keep_time, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def lives(self) -> Lives:
        """Of all objects up to now."""
        now = self._etcd.revision()
        eventually(lambda: self.revision >= now, 60)
        return self._lives

    def _listen(self) -> None:
        while not self._stopping.is_set():
            with suppress(httpx.HTTPError):
                for batch in self._etcd.watch(self.revision + 1):
                    if self._stopping.is_set():
                        return
                    for event in batch.get("events", []):
                        self._note(event["kv"])
                    if oldest_kept := int(batch.get("compact_revision", 0)):
                        self._advance(oldest_kept, heard=False)
                        break
            self._stopping.wait(_TICK)

    def _note(self, entry: dict[str, Any]) -> None:
        key, revision = b64decode(entry["key"]).decode(), int(entry["mod_revision"])
        while self._readings and self._readings[0][0] < revision:
            _, self._not_yet = self._readings.popleft()
        if self._is_of_interest(key):
            obj = json.loads(b64decode(entry["value"])) if "value" in entry else None
            self._lives.note(key, Between(self._not_yet, time.time()), obj)
        self._advance(revision)

    def _is_of_interest(self, key: str) -> bool:
        match key.split("/")[2:]:
            case ["minions", _]:
                return True
            case ["namespaces", name]:
                return self._part in name
            case [*_, resource, namespace, name] if name != "kube-root-ca.crt":
                return resource in _RESOURCES and self._part in namespace
        return False

    def _advance(self, revision: int, *, heard: bool = True) -> None:
        if revision > self.revision + 1:
            self.gaps.append((self.revision + 1, revision - 1))
        self.revision = revision if heard else revision - 1

    def _keep_time(self) -> None:
        while not self._stopping.wait(_TICK):
            with suppress(httpx.HTTPError):
                asked = time.time()
                self._readings.append((self._etcd.revision(), asked))

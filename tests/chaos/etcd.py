"""The sandbox's etcd, by its JSON gateway."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

import httpx

from portal.sandbox.stack import Sandbox

#: As both ends of a range, this stands for every key.
_ALL = b64encode(b"\0").decode()


class Etcd:
    def __init__(self, sandbox: Sandbox) -> None:
        tls = sandbox.certificates().client_context()
        self._http = httpx.Client(base_url=sandbox.etcd(), verify=tls, timeout=60, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def revision(self) -> int:
        return int(self._read(0).raise_for_status().json()["header"]["revision"])

    def has(self, revision: int) -> bool:
        return self._read(revision).is_success

    def compact(self, revision: int) -> None:
        self._http.post("/v3/kv/compaction", json={"revision": revision, "physical": True})

    def watch(self, start: int) -> Iterator[dict[str, Any]]:
        """Batches of writes to any key, from revision `start` on."""
        request = {"create_request": {"key": _ALL, "range_end": _ALL, "start_revision": start}}
        with self._http.stream("POST", "/v3/watch", json=request) as response:
            for line in response.raise_for_status().iter_lines():
                yield json.loads(line).get("result", {})

    def _read(self, revision: int) -> httpx.Response:
        return self._http.post("/v3/kv/range", json={"key": _ALL, "revision": revision})

"""A proxy that injects faults between a client and the real API server.

with FaultProxy(control_plane) as proxy:
    proxy.lose_reply("POST", "/deployments$")
    held = proxy.hold("DELETE", "/deployments/")
    ...
    assert held.arrived.wait(30)
    held.release()

A rule matches on the method ("*" for any) and on a regular expression that is searched for in the
path, and in the path with its query. It applies `times` times, or until cleared if that is None.
The oldest matching rule wins.
"""

import json
import re
import select
import socket
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from portal.sandbox.services.certificates import Certificates
from portal.sandbox.serving import LoopbackServer, RequestHandler
from portal.sandbox.stack import ControlPlane

HOP_BY_HOP = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


class Request(NamedTuple):
    method: str
    path: str


@dataclass(eq=False)
class Rule:
    """`arrived` is set when a request first matches, `forwarded` once the server has answered."""

    fault: Literal["lose_reply", "hold", "answer", "hang"]
    method: str
    path: str
    times: int | None
    status: dict[str, Any] = field(default_factory=dict)
    hits: int = 0
    arrived: threading.Event = field(default_factory=threading.Event)
    forwarded: threading.Event = field(default_factory=threading.Event)
    _released: threading.Event = field(default_factory=threading.Event)
    _forward: bool = False

    def release(self, forward: bool = True) -> None:
        """Let held requests go on to the server, or drop them. Later ones are not held."""
        if not self._released.is_set():
            self._forward = forward
            self._released.set()

    def matches(self, method: str, target: str) -> bool:
        spent = self.hits == self.times or self._released.is_set()
        candidates = (target.partition("?")[0], target)
        return (
            not spent
            and self.method in {"*", method}
            and any(re.search(self.path, candidate) for candidate in candidates)
        )

    def lets_through(self) -> bool:
        self._released.wait()
        return self._forward


class FaultProxy:
    def __init__(self, control_plane: ControlPlane) -> None:
        self.requests: list[Request] = []
        #: The requests that the API server itself has answered with 403.
        self.forbidden: list[Request] = []
        self._upstream = urlsplit(control_plane.server).netloc
        self._upstream_tls = ssl.create_default_context(cafile=control_plane.ca_file)
        self._rules: list[Rule] = []
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="fault-proxy-")
        certificates = Certificates.load_or_create(Path(self._folder.name))
        self._server = LoopbackServer(0, partial(_Relay, self), certificates.server_context())
        self._server.serve_in_background(poll_interval=0.02)
        self.url = f"https://127.0.0.1:{self._server.port}"
        self.ca_file = certificates.authority
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.clear()
        self.cut()
        self._folder.cleanup()

    def lose_reply(self, method: str, path: str, *, times: int | None = 1) -> Rule:
        """Forward the request, then close the connection without answering."""
        return self._add(Rule("lose_reply", method, path, times))

    def hold(self, method: str, path: str, *, times: int | None = 1) -> Rule:
        """Keep the request from the server until `release`, even if its sender dies meanwhile."""
        return self._add(Rule("hold", method, path, times))

    def hang(self, method: str, path: str, *, times: int | None = 1) -> Rule:
        """Accept the request and say nothing."""
        return self._add(Rule("hang", method, path, times))

    def answer(
        self,
        method: str,
        path: str,
        status: int,
        body: str | dict[str, Any] = "injected fault",
        *,
        times: int | None = 1,
    ) -> Rule:
        """Answer with a Kubernetes Status. `body` is its message, or fields to put in it."""
        failure = {
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": status,
            "reason": HTTPStatus(status).phrase.replace(" ", ""),
            **({"message": body} if isinstance(body, str) else body),
        }
        return self._add(Rule("answer", method, path, times, status=failure))

    def clear(self) -> None:
        """Forget every rule, and drop the requests that are held or hanging."""
        with self._lock:
            rules, self._rules = self._rules, []
        for rule in rules:
            rule.release(forward=False)

    def cut(self) -> None:
        """Break every open connection, watches included."""
        with self._lock:
            for connection in self._sockets:
                with suppress(OSError):
                    # Beneath TLS, whose own shutdown is not safe while another thread reads.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _add(self, rule: Rule) -> Rule:
        with self._lock:
            self._rules.append(rule)
        return rule

    def _rule_for(self, method: str, target: str) -> Rule | None:
        with self._lock:
            self.requests.append(Request(method, target))
            rule = next((rule for rule in self._rules if rule.matches(method, target)), None)
            if rule:
                rule.hits += 1
                rule.arrived.set()
        return rule

    @contextmanager
    def _cuttable(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            self._sockets.add(connection)
        try:
            yield
        finally:
            with self._lock:
                self._sockets.discard(connection)


class _Relay(RequestHandler):
    def __init__(self, proxy: FaultProxy, *arguments: Any) -> None:
        self._proxy = proxy
        self._upstream = HTTPSConnection(proxy._upstream, context=proxy._upstream_tls)
        super().__init__(*arguments)

    def handle(self) -> None:
        with (
            closing(self._upstream),
            self._proxy._cuttable(self.connection),
            suppress(HTTPException),
        ):
            super().handle()

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rule = self._proxy._rule_for(self.command, self.path)
        if rule and rule.fault == "answer":
            failure = json.dumps(rule.status).encode()
            self.reply(rule.status["code"], failure, {"Content-Type": "application/json"})
        elif rule and rule.fault in {"hold", "hang"} and not rule.lets_through():
            self.close_connection = True
        else:
            self._forward(body, rule)

    def _connected(self) -> HTTPSConnection:
        """One connection serves all of a client's requests. A handshake costs more than most."""
        if self._upstream.sock:
            idle = select.poll()
            idle.register(self._upstream.sock, select.POLLIN)
            # It has something to read only if the server has closed it.
            if not idle.poll(0):
                return self._upstream
            self._upstream.close()
        self._upstream.connect()
        return self._upstream

    def _forward(self, body: bytes, rule: Rule | None) -> None:
        upstream = self._connected()
        with self._proxy._cuttable(upstream.sock):
            upstream.request(self.command, self.path, body or None, _end_to_end(self.headers))
            with upstream.getresponse() as response:
                if response.status == HTTPStatus.FORBIDDEN:
                    self._proxy.forbidden.append(Request(self.command, self.path))
                if rule:
                    rule.forwarded.set()
                if rule and rule.fault == "lose_reply":
                    self.close_connection = True
                elif response.chunked:
                    chunks = iter(response.read1, b"")
                    self.stream(response.status, chunks, _end_to_end(response.headers))
                else:
                    self.reply(response.status, response.read(), _end_to_end(response.headers))


def _end_to_end(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in HOP_BY_HOP}

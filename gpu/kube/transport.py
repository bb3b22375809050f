"""HTTP to one API server. Every call has a timeout, and every failure is a `ClusterError`."""

import re
import ssl
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import urllib3
from django.conf import settings

from gpu.kube.errors import ClusterError, raise_if_starting
from gpu.kube.restores import markers
from gpu.models import Cluster

_NO_RIGHT = re.compile(rb"forbidden: User .+ cannot ")


@dataclass(frozen=True)
class ServerAddress:
    """What another HTTP client needs to call the API server as this one does."""

    url: str
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Transport:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client: Any = None
        self._tls: ssl.SSLContext | None = None
        self._timed_out = False
        self._probe = threading.Lock()

    def endpoint(self) -> ServerAddress:
        """Return the connection details. This may block, to read or renew credentials."""
        from gpu.kube.credentials import proxy_of, request_headers, tls_context

        configuration = self._api_client().configuration
        headers = request_headers(configuration)
        tls = self._tls = self._tls or tls_context(configuration)
        name = configuration.tls_server_name
        return ServerAddress(configuration.host, headers, tls, name, proxy_of(configuration))

    def forget_credentials(self) -> None:
        """Call this after a 401: the token may have been rotated on disk since it was read."""
        self._client = self._tls = None

    def open(
        self, method: str, path: str, query: dict[str, Any] | None = None, *rest: Any, **more: Any
    ) -> AbstractContextManager[urllib3.BaseHTTPResponse]:
        """Send a request to the cluster. While on hold after a restore, a write raises `OnHold`."""
        if markers.is_write(method, path, query):
            self.guard()
        return self.unguarded(method, path, query, *rest, **more)

    def guard(self) -> None:
        """Raise `OnHold` if the database has been restored. This reads the database."""
        markers.guard(self._cluster, self.unguarded)

    @contextmanager
    def unguarded(
        self,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        patience: float | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Like `open`, without the restore check. Yields a successful response, still unread.

        `patience` is the read timeout in seconds.
        """
        target = path + (f"?{urlencode(query)}" if query else "")
        timeout = (settings.CLUSTER_TIMEOUT, patience or settings.CLUSTER_TIMEOUT)
        with _as_cluster_errors():
            with self._circuit_breaker():
                response = self._send(method, target, body, content_type, timeout)
                if response.status == 401:
                    response.drain_conn()
                    self.forget_credentials()
                    response = self._send(method, target, body, content_type, timeout)
                if response.status == 403 and _NO_RIGHT.search(response.data):
                    self.require_started()
                    response = self._send(method, target, body, content_type, timeout)
            try:
                if response.status >= 300:
                    raise ClusterError.from_body(response.status, response.data)
                yield response
            finally:
                # A response that was read to its end has handed its connection back already.
                response.close()
                response.release_conn()

    @contextmanager
    def _circuit_breaker(self) -> Iterator[None]:
        """After a timeout, let only one call at a time test whether the server is back.

        The others fail at once, so that an unresponsive cluster cannot tie up every thread.
        """
        probing = self._timed_out
        if probing and not self._probe.acquire(blocking=False):
            raise ClusterError(0, "The cluster did not answer: it timed out.")
        try:
            yield
            self._timed_out = False
        except urllib3.exceptions.TimeoutError as error:
            self._timed_out = not isinstance(error, urllib3.exceptions.NewConnectionError)
            raise
        finally:
            if probing:
                self._probe.release()

    def require_started(self) -> None:
        def status_of(path: str) -> int:
            timeout = (settings.CLUSTER_TIMEOUT, settings.CLUSTER_TIMEOUT)
            with _as_cluster_errors():
                response = self._send("GET", path, None, "application/json", timeout)
                response.drain_conn()
            return response.status

        ready = status_of("/readyz")
        raise_if_starting(ready, status_of("/version") if ready == 403 else None)

    def _api_client(self) -> Any:
        # The client is slow to import, and most web processes never need it.
        from gpu.kube.credentials import api_client

        client = self._client = self._client or api_client(self._cluster)
        return client

    def _send(
        self, method: str, target: str, body: Any, content_type: str, timeout: tuple[float, float]
    ) -> urllib3.BaseHTTPResponse:
        from gpu.kube.credentials import send

        return send(self._api_client(), method, target, body, content_type, timeout)


@contextmanager
def _as_cluster_errors() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise ClusterError(0, f"The cluster did not answer: {_describe(error)}") from error


def _describe(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.NameResolutionError):
        return "its name could not be resolved."
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return "no connection could be made."
    if isinstance(error, urllib3.exceptions.TimeoutError | TimeoutError):
        return "it timed out."
    return "the connection was cut."

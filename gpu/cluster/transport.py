"""HTTP to one API server: time-outs on everything, and one kind of error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import urllib3
from django.conf import settings

from gpu.cluster.errors import ClusterError
from gpu.models import Cluster


class Transport:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._client: Any = None
        self._silent = False
        self._probe = threading.Lock()

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        patience: float | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, still to be read. `patience` is the longest silence within it."""
        target = path + (f"?{urlencode(query)}" if query else "")
        timeout = (settings.CLUSTER_TIMEOUT, patience or settings.CLUSTER_TIMEOUT)
        try:
            with self._turn():
                response = self._send(method, target, body, content_type, timeout)
                if response.status == 401:
                    # The token may have been rotated on disk since it was read.
                    response.drain_conn()
                    self._client = None
                    response = self._send(method, target, body, content_type, timeout)
            try:
                if response.status >= 300:
                    raise ClusterError.from_body(response.status, response.data)
                yield response
            finally:
                # A response that was read to its end has handed its connection back already.
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ClusterError(0, f"The cluster did not answer: {_plainly(error)}") from error

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """After a time-out, one call at a time finds out whether the server is back.

        The rest fail at once, so a silent cluster cannot tie up the threads that others need.
        """
        probing = self._silent
        if probing and not self._probe.acquire(blocking=False):
            raise ClusterError(0, "The cluster did not answer: it timed out.")
        try:
            yield
            self._silent = False
        except urllib3.exceptions.TimeoutError as error:
            self._silent = not isinstance(error, urllib3.exceptions.NewConnectionError)
            raise
        finally:
            if probing:
                self._probe.release()

    def _send(
        self, method: str, target: str, body: Any, content_type: str, timeout: tuple[float, float]
    ) -> urllib3.BaseHTTPResponse:
        # The client is slow to import, and most web processes never need it.
        from kubernetes.client import ApiException

        from gpu.cluster.credentials import api_client

        client = self._client = self._client or api_client(self._cluster)
        headers = {"Content-Type": content_type, "User-Agent": "gpu-portal"}
        client.update_params_for_auth(headers, [], ["BearerToken"], target, method, None)
        try:
            url = client.configuration.host + target
            answer = client.call_api(method, url, headers, body, _request_timeout=timeout)
        except ApiException as error:
            cause = " ".join(str(error.reason).split())
            raise ClusterError(0, f"No secure connection to the cluster: {cause}") from error
        response: urllib3.BaseHTTPResponse = answer.response
        return response


def _plainly(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.NameResolutionError):
        return "its name could not be resolved."
    if isinstance(error, urllib3.exceptions.NewConnectionError):
        return "no connection could be made."
    if isinstance(error, urllib3.exceptions.TimeoutError | TimeoutError):
        return "it timed out."
    return "the connection was cut."

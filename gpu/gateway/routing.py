"""The outermost ASGI app. Nothing of the portal's is ever served under the apps' domain."""

import asyncio
import re
from collections.abc import Awaitable
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http.request import split_domain_port

from gpu.actions.workloads.apps import origin_of
from gpu.gateway.activity import Activity
from gpu.gateway.answers import AppUnavailable, redirect, refuse
from gpu.gateway.calls import App, Call, Message, Receive, Send
from gpu.gateway.files.browser import page_of, serve_download, serve_upload
from gpu.gateway.files.sockets import serve_volume_copy, serve_workload_copy
from gpu.gateway.headers import needs_https
from gpu.gateway.proxy import Proxy
from gpu.gateway.serving.endpoints import EndpointProxy
from gpu.gateway.serving.services import Services
from gpu.gateway.sessions import serve_socket
from gpu.gateway.sockets.access import serve_access
from gpu.gateway.sockets.commands import serve_command
from gpu.gateway.sockets.ports import serve_port
from gpu.gateway.sockets.shells import serve_shell
from gpu.rules.refusals import Refusal
from gpu.rules.serving.endpoints import HOST_LABEL
from gpu.selectors.projects.credentials import NotFound

_ID = "([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_SOCKETS = {
    "shell": serve_shell,
    "copy": serve_workload_copy,
    "exec": serve_command,
    "port-forward": serve_port,
    "access": serve_access,
}
_SOCKET = re.compile(f"/api/v1/workloads/{_ID}/({'|'.join(_SOCKETS)})/")
_VOLUME_ROUTES = {
    ("WEBSOCKET", "copy"): serve_volume_copy,
    ("GET", "download"): serve_download,
    ("POST", "upload"): serve_upload,
}
_VOLUME = re.compile("/api/v1/projects/([a-z0-9-]+)/volumes/([a-z0-9-]+)/(copy|download|upload)/")
_POLICY_VIOLATION, _INTERNAL_ERROR = 1008, 1011


class Gateway:
    def __init__(self, portal: App) -> None:
        self._portal = portal
        self._activity = Activity()
        services = Services()
        self._proxy = Proxy(self._activity, services)
        self._endpoints = EndpointProxy(self._proxy, services)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        label = _label_in(scope)
        volume = _VOLUME.fullmatch(scope.get("path", "")) if label is None else None
        if label is None and not volume and scope["type"] != "websocket":
            return await self._portal(scope, receive, send)
        call = Call(scope, receive, send)
        if needs_https(call):
            return await _send_to_https(call, label)
        if volume:
            return await _serve_volume(call, *volume.groups())
        if label and HOST_LABEL.fullmatch(label):
            with suppress(OSError):
                await _serve_or_refuse(call, None, self._endpoints.serve(call, label))
            return None
        found = _SOCKET.fullmatch(call.path) if label is None else re.fullmatch(_ID, label)
        if not found:
            return await refuse(call, NotFound())
        pk = UUID(found[1])
        if label:
            serving = self._proxy.serve(call, pk)
        else:
            serving = serve_socket(_SOCKETS[found[2]], call, pk, self._activity)
        # Sending to a WebSocket that has gone raises an OSError.
        with suppress(OSError):
            await _serve_or_refuse(call, pk, serving)
        return None


async def _send_to_https(call: Call, label: str | None) -> None:
    """Django redirects the portal's own pages, but never sees the gateway's calls."""
    origin = origin_of(label) if label else settings.PORTAL_URL
    target = call.target if call.target.startswith("/") else "/"
    with suppress(OSError):
        await redirect(call, origin + target, status=308)


async def _serve_volume(call: Call, slug: str, name: str, verb: str) -> None:
    serve = _VOLUME_ROUTES.get(("WEBSOCKET" if call.is_socket else call.method, verb))
    if serve is None:
        return await refuse(call, NotFound())
    with suppress(OSError):
        await _serve_or_refuse(call, None, serve(call, slug, name), page_of(slug, name))
    return None


def _label_in(scope: Message) -> str | None:
    """Return what precedes `APPS_DOMAIN` in the Host header, or None for any other host."""
    host = dict(scope.get("headers", ())).get(b"host", b"").decode("latin-1")
    name, suffix = split_domain_port(host)[0], f".{settings.APPS_DOMAIN}"
    return name.removesuffix(suffix) if settings.APPS_DOMAIN and name.endswith(suffix) else None


async def _serve_or_refuse(
    call: Call, workload_id: UUID | None, serving: Awaitable[None], files_page: str = ""
) -> None:
    try:
        return await serving
    except (OperationalError, InterfaceError):
        refusal: Refusal = AppUnavailable(
            "database_unavailable", "Its database is down. Try again."
        )
    except Refusal as raised:
        refusal = raised
    if not call.is_answered:
        await refuse(call, refusal, workload_id, files_page)
    elif call.is_socket:
        code = _INTERNAL_ERROR if isinstance(refusal, AppUnavailable) else _POLICY_VIOLATION
        closing = call.send({"type": "websocket.close", "code": code, "reason": refusal.code})
        # A RuntimeError means that the WebSocket was already closed.
        with suppress(RuntimeError):
            await asyncio.wait_for(closing, 1)
    # A started HTTP response is left unfinished, so that the server drops the connection and the
    # client cannot mistake the response for a complete one.
    return None

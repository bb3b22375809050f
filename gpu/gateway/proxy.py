"""Serving a workload's own origin: authorise each request, then relay it to the app."""

from collections.abc import Awaitable, Callable
from uuid import UUID

import aiohttp

from gpu.actions.workloads.apps import TICKET_PATH, origin_of, route_of
from gpu.gateway import entry, headers
from gpu.gateway.activity import Activity
from gpu.gateway.answers import AppUnavailable
from gpu.gateway.calls import Call, until_one_ends
from gpu.gateway.pool import ConnectionPool
from gpu.gateway.relay import relay_request, relay_socket
from gpu.gateway.serving.services import Services, will_answer
from gpu.kube.apps import Target, why_unreachable
from gpu.kube.errors import ClusterError
from gpu.models import Workload
from gpu.rules.refusals import Refusal, Unavailable
from gpu.rules.states import ACTIVE, Kind, State
from gpu.rules.workloads.apps import message_is_activity, request_is_activity
from gpu.rules.workloads.routes import RouteState
from gpu.selectors.projects.credentials import NotSignedIn, keep_checking


class Proxy:
    def __init__(self, activity: Activity, services: Services) -> None:
        self._activity, self._services = activity, services
        self._authorizer = entry.Authorizer()
        self._pool = ConnectionPool()

    async def serve(self, call: Call, workload_id: UUID) -> None:
        entry.require_path(call)
        if call.path == TICKET_PATH:
            return await entry.enter(call, workload_id)
        try:
            claim = entry.AccessRequest.of(call, workload_id)
            entry.require_origin(call, origin_of(workload_id), by_cookie=not claim.token)
            access = await self._authorizer.admit(claim)
        except NotSignedIn:
            if call.wants_page and not call.bearer:
                return await entry.send_to_portal(call, workload_id)
            raise
        workload = access.workload
        can_sleep = (workload.is_asleep or workload.definition.sleep_after) and will_answer(
            workload
        )

        async def find() -> UUID:
            return workload_id

        async def check() -> None:
            await self._authorizer.admit(claim)
            if can_sleep:
                await self._services.note_call(workload_id)

        if can_sleep:
            access = await self._services.reach(find)
            # Access may have ended while the call was held.
            await check()
        deliberate = bool(claim.token) or call.wants_page
        return await self.forward(
            call, access, origin_of(workload_id), check, deliberate=deliberate
        )

    async def forward(
        self,
        call: Call,
        access: entry.AppAccess,
        own: str,
        check: Callable[[], Awaitable[object]],
        *,
        deliberate: bool,
    ) -> None:
        """Relay a call that came to the origin `own`, for as long as `check` raises no refusal."""
        workload, target = access.workload, _reachable(access)
        try:
            await until_one_ends(
                self._relay(call, workload, target, own, deliberate), keep_checking(check)
            )
        except (ClusterError, aiohttp.ClientError, OSError) as error:
            raise _refusal_for(error, workload, target) from error

    async def _relay(
        self, call: Call, workload: Workload, target: Target, own: str, deliberate: bool
    ) -> None:
        def on_progress() -> None:
            if request_is_activity(workload.kind, call.method, call.path, deliberate=deliberate):
                self._activity.note(workload.run_id)

        def on_message(message: bytes) -> None:
            if message_is_activity(workload.kind, call.path, message):
                self._activity.note(workload.run_id)

        def relocate(url: str) -> str:
            # Many apps ignore X-Forwarded-Proto, and would send their callers to plain HTTP.
            for scheme in ("https", "http") if route else ("http",):
                url = headers.replace_origin(url, f"{scheme}://{passed['Host']}", own)
            return url

        route = target.route
        passed = headers.headers_for_app(call)
        passed.update(target.credentials)
        if route:
            headers.through_route(passed, own, route.host)
        with self._pool.client(target) as client:
            if call.is_socket:
                await relay_socket(call, client, passed, on_message)
            else:
                await relay_request(call, client, passed, on_progress, relocate)


def _reachable(access: entry.AppAccess) -> Target:
    workload = access.workload
    if access.target is None:
        code = "starting" if workload.state in (State.QUEUED, *ACTIVE) else "not_running"
        raise AppUnavailable(code, f"{workload.name} is {workload.state}. {workload.message}")
    return access.target


def _refusal_for(error: Exception, workload: Workload, target: Target) -> Refusal:
    if target.route:
        return AppUnavailable(
            "route_unavailable",
            f"{workload.name} does not answer through its route. "
            f"{why_unreachable(target.route.host, error)} If this lasts, tell "
            f"{workload.project.cluster.contact}.",
        )
    if not isinstance(error, ClusterError) or error.status == 404:
        return AppUnavailable(
            "not_answering",
            f"{workload.name} does not answer on port {target.port}. It may be restarting, "
            "and its log may say why.",
        )
    if error.status in (403, 422) and not target.is_direct:
        return _without_port_forward(workload, error)
    return Unavailable(f"{workload.name} cannot be reached right now. {error.message}")


def _without_port_forward(workload: Workload, error: ClusterError) -> AppUnavailable:
    cluster = workload.project.cluster
    if cluster.route_settings_for(workload.definition):
        route = route_of(workload)
        if route and route.state in (RouteState.BLOCKED, RouteState.WITHDRAWN):
            return AppUnavailable(
                "route_unavailable", f"{workload.name} has no route. {route.message}"
            )
        message = (route and route.message) or "The portal is asking the cluster for its route."
        return AppUnavailable("starting", f"{workload.name} is running. {message}")
    remedy = f"Ask {cluster.contact} to grant it pods/portforward."
    if cluster.route_settings is None:
        remedy = f"Ask {cluster.contact} to grant it pods/portforward, or to turn on routes."
    elif workload.kind == Kind.NOTEBOOK:
        remedy += " Or remove the notebook's command: only plain JupyterLab gets a route."
    else:
        remedy += " Or, if anyone may use this service, its owner can edit it and make it public."
    return AppUnavailable(
        "port_forward_denied",
        f"This cluster does not let the portal forward ports. {remedy} "
        f"The cluster said: {error.message}",
    )

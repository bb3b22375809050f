"""Long-lived calls to an API server. They wait on the event loop, and occupy no thread."""

import asyncio
import errno
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import uvloop
from django.conf import settings
from yarl import URL

from gpu.kube.errors import ClusterError
from gpu.kube.transport import Transport
from gpu.rules.kube.objects import Obj

T = TypeVar("T")

#: Versions of the protocol of `Channels`. V5 can close one stream, and only exec has it.
V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
#: Seconds. Load balancers in front of an API server drop a connection that is quiet for long.
_PING = 20


class Channels:
    """A WebSocket on which the first byte of each message is the number of a stream."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket, self._is_quiet = socket, True
        self.protocol = socket.protocol

    async def send(self, channel: int, data: bytes) -> None:
        """Drop the data if the other end has closed. Its last words must still be received."""
        with suppress(OSError):
            await self._socket.send_bytes(bytes([channel]) + data)

    async def receive(self) -> tuple[int, bytes] | None:
        """Return the next stream's number and data, or None once the WebSocket is closed."""
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.BINARY and len(message.data) > 1:
                self._is_quiet = False
                return message.data[0], message.data[1:]
        return None

    async def keep_alive(self) -> None:
        # A ping to a runtime that has sent everything and closed would reset the connection, and
        # lose what is still on its way. So there is none while data arrives.
        with suppress(OSError):
            while True:
                self._is_quiet = True
                await asyncio.sleep(_PING)
                if self._is_quiet:
                    await self._socket.ping()


class ConnectionPool(aiohttp.TCPConnector):
    """Connections for many streams. Each open stream takes one, so their number has no limit."""

    def __init__(self) -> None:
        super().__init__(limit=0)


def new_event_loop() -> asyncio.AbstractEventLoop:
    """Return a loop for thousands of streams. asyncio's own fills 256 KiB for each that has TLS."""
    return uvloop.new_event_loop()


class Streams:
    def __init__(self, pool: ConnectionPool | None = None) -> None:
        """The caller closes a `pool` that it passes."""
        self._session = aiohttp.ClientSession(
            connector=pool,
            connector_owner=pool is None,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_raise_for_status],
            timeout=aiohttp.ClientTimeout(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def get(
        self,
        transport: Transport,
        path: str,
        query: Obj,
        patience: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response with its body unread. `patience` is the read timeout."""
        timeout = aiohttp.ClientTimeout(sock_read=patience or settings.CLUSTER_TIMEOUT)
        with _as_cluster_errors():
            call = _call(self._session.get, transport, path, query, headers, timeout=timeout)
            async with await call as response:
                yield response

    async def read_json(self, transport: Transport, path: str, query: Obj) -> Obj:
        async with self.get(transport, path, query) as response:
            return dict(await response.json())

    @asynccontextmanager
    async def channels(
        self, transport: Transport, path: str, query: Obj, protocols: Sequence[str] = (V4,)
    ) -> AsyncIterator[Channels]:
        with _as_cluster_errors():
            socket = await _call(
                self._session.ws_connect, transport, path, query, protocols=protocols
            )
        channels = Channels(socket)
        pinging = asyncio.create_task(channels.keep_alive())
        try:
            yield channels
        finally:
            pinging.cancel()
            # The other end may be too far behind ever to read the close frame.
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(), 1)


async def _call(
    method: Callable[..., Awaitable[T]],
    transport: Transport,
    path: str,
    query: Obj,
    headers: Mapping[str, str] | None = None,
    **options: Any,
) -> T:
    async def attempt() -> T:
        async with asyncio.timeout(settings.CLUSTER_TIMEOUT):
            to = await asyncio.to_thread(transport.endpoint)
            url = URL(f"{to.url}{path}?{urlencode(query, doseq=True)}", encoded=True)
            route = {"ssl": to.tls, "server_hostname": to.server_name, "proxy": to.proxy}
            return await method(url, headers={**to.headers, **(headers or {})}, **route, **options)

    try:
        return await attempt()
    except ClusterError as error:
        if error.status != 401:
            raise
    transport.forget_credentials()
    return await attempt()


async def _raise_for_status(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raise on any status from 300 up, before aiohttp can follow a redirect or drop the body."""
    response = await send(request)
    if response.status < 300:
        return response
    async with response:
        raise ClusterError.from_body(response.status, await response.read())


@contextmanager
def _as_cluster_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientSSLError as error:
        raise ClusterError(0, f"No secure connection to the cluster: {error}") from error
    except TimeoutError as error:
        raise ClusterTimeout from error
    except (aiohttp.ClientError, OSError) as error:
        if isinstance(error, OSError) and error.errno == errno.EMFILE:
            message = "The portal's process has reached its limit of open files. Raise the limit."
            raise ClusterError(0, message) from error
        unmade = isinstance(error, aiohttp.ClientConnectorError)
        cause = "no connection could be made" if unmade else "the connection was cut"
        raise ClusterError(0, f"The cluster did not answer: {cause}.") from error


class ClusterTimeout(ClusterError):
    def __init__(self) -> None:
        super().__init__(0, "The cluster did not answer: it timed out.")

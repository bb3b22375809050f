"""The web server."""

import socket

import uvicorn


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answer the requests that wait for a change. Uvicorn would cut them off."""
        # Imported here, because it needs Django to be set up.
        from gpu.web.common.subscriptions import broadcaster

        broadcaster.close()
        await super().shutdown(sockets)


def serve(host: str, port: int) -> None:
    config = uvicorn.Config(
        "portal.asgi:application",
        host=host,
        port=port,
        lifespan="off",
        access_log=False,
        log_config=None,
        # A log that is followed keeps its stream open for ever, and its client reconnects.
        timeout_graceful_shutdown=2,
        # Longer than the minute for which proxies keep an idle connection. Otherwise a proxy would
        # sometimes send a request on a connection that is being closed.
        timeout_keep_alive=75,
    )
    # Django is set up before the event loop starts, since it refuses queries from within one.
    config.load()
    Server(config).run()

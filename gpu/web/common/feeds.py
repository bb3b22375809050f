"""Keeps the open pages of one cluster supplied with its summary."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context

from django.db import InterfaceError, OperationalError

from gpu.selectors.projects.credentials import run_query
from gpu.web.catalog.summaries import summarise
from gpu.web.common.subscribers import Subscriber

logger = logging.getLogger(__name__)

#: Seconds from a signal until the summary is made. Changes come in runs, and the pages of the
#: project that caused one go first.
_DELAY = 0.25
#: Seconds between summaries with no signal. One can be lost, and calendars change with time.
_INTERVAL = 10
#: This many pages are sent it at a time, with this many seconds in between for other requests.
_BATCH, _BATCH_PAUSE = 25, 0.02


class ClusterFeed:
    def __init__(self, cluster_id: int, refetch: Callable[[Iterable[Subscriber]], None]) -> None:
        self.pages: set[Subscriber] = set()
        self.outdated = asyncio.Event()
        self._cluster_id, self._refetch = cluster_id, refetch
        self._rest: object = None
        # The task outlives the request that starts it, so it must not share that request's context.
        self._task = asyncio.create_task(self._run(), context=Context())

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL):
                    await self.outdated.wait()
            await asyncio.sleep(_DELAY)
            self.outdated.clear()
            try:
                await self._send()
            except (OperationalError, InterfaceError) as error:
                logger.debug("Could not summarise cluster %s: %s", self._cluster_id, error)
            except Exception:
                logger.exception("Could not summarise cluster %s", self._cluster_id)

    async def _send(self) -> None:
        pages = list(self.pages)
        summary = await run_query(summarise, self._cluster_id, {page.zone for page in pages})
        behind = [page for page in pages if page.summary != summary.texts[page.zone]]
        for number, page in enumerate(behind, 1):
            page.show(summary.texts[page.zone])
            if number % _BATCH == 0:
                await asyncio.sleep(_BATCH_PAUSE)
        if self._rest not in (None, summary.rest):
            self._refetch(self.pages)
        self._rest = summary.rest

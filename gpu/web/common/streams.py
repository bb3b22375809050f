"""Server-sent events. Most only say that something changed, and the page then refetches.

The others carry the summary of the project's cluster, which all of its projects may see. So a
stream holds no database connection. It ends when its user loses access.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import nullcontext, suppress

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone

from gpu.web.common.context import find_project
from gpu.web.common.subscribers import Subscriber, release_db_connection
from gpu.web.common.subscriptions import broadcaster

#: Seconds. A comment this often keeps proxies from closing a quiet stream.
_KEEP_ALIVE = 20
#: Seconds. A stream ends after a time in this range and the browser reconnects, which makes up for
#: any lost signal. The time is random, so that pages which reconnected together after a restart do
#: not stay in step.
_LIFETIME = (600, 1200)


@login_required
def stream(request: HttpRequest, slug: str = "") -> StreamingHttpResponse:
    """With `summary`, a page gets that for a change of free GPUs, and no call to refetch.

    With `capacity` as well, it gets both.
    """
    user_id, project = request.user.pk, find_project(request, slug) if slug else None
    assert user_id is not None
    topics, summarised = [f"user:{user_id}", f"access:{user_id}"], None
    if project:
        topics += [f"project:{project.pk}", f"cluster:{project.cluster_id}"]
        summarised = project.cluster_id if "summary" in request.GET else None
        if summarised is None or "capacity" in request.GET:
            topics.append(f"capacity:{project.cluster_id}")
    release_db_connection()
    subscriber = Subscriber(
        request.session.session_key or "",
        user_id,
        project.pk if project else None,
        timezone.get_current_timezone_name(),
    )
    return StreamingHttpResponse(
        _events(subscriber, topics, summarised),
        content_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _events(
    subscriber: Subscriber, topics: list[str], cluster_id: int | None
) -> AsyncIterator[str]:
    loop, sent = asyncio.get_running_loop(), ""
    end = loop.time() + random.uniform(*_LIFETIME)
    with (
        broadcaster.listen(subscriber, topics),
        broadcaster.follow_cluster(subscriber, cluster_id) if cluster_id else nullcontext(),
    ):
        # Something may have changed between the page's render and now.
        yield "retry: 1000\ndata: changed\n\n"
        while loop.time() < end:
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE):
                    await subscriber.woken.wait()
            if not subscriber.is_allowed:
                return
            subscriber.woken.clear()
            events = ""
            if subscriber.summary != sent:
                sent = subscriber.summary
                events += f"event: summary\ndata: {sent}\n\n"
            if subscriber.is_outdated:
                subscriber.is_outdated = False
                events += "data: changed\n\n"
            yield events or ": still here\n\n"

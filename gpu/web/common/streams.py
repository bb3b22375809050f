"""Server-sent events. An event only says that something changed, and the page then refetches.

So a stream carries no data that needs authorising, and holds no database connection. A stream ends
when its user loses access.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import suppress

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, StreamingHttpResponse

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
    user_id, project = request.user.pk, find_project(request, slug) if slug else None
    assert user_id is not None
    topics = [f"user:{user_id}", f"access:{user_id}"]
    if project:
        topics += [f"project:{project.pk}", f"cluster:{project.cluster_id}"]
    release_db_connection()
    subscriber = Subscriber(
        request.session.session_key or "", user_id, project.pk if project else None
    )
    return StreamingHttpResponse(
        _events(subscriber, topics),
        content_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _events(subscriber: Subscriber, topics: list[str]) -> AsyncIterator[str]:
    loop = asyncio.get_running_loop()
    end = loop.time() + random.uniform(*_LIFETIME)
    with broadcaster.listen(subscriber, topics):
        # Something may have changed between the page's render and now.
        yield "retry: 1000\ndata: changed\n\n"
        while loop.time() < end:
            with suppress(TimeoutError):
                await asyncio.wait_for(subscriber.woken.wait(), _KEEP_ALIVE)
            if not subscriber.is_allowed:
                return
            changed = subscriber.woken.is_set()
            subscriber.woken.clear()
            yield "data: changed\n\n" if changed else ": still here\n\n"

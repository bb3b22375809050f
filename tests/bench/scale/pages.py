"""Every page and list, over HTTP, at a tenth of the size and at all of it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import httpx

from tests.bench.inside import inside
from tests.bench.portal import PATIENCE, Portal
from tests.bench.report import Figure, markdown
from tests.bench.timing import p95

#: The smaller portal is only compared with, by its medians, which take fewer rounds than a p95.
ROUNDS, SMALL_ROUNDS = 20, 3
TARGET_MS, TARGET_GROWTH = 100, 1.5
#: The table lists every page that misses a target, and has at least this many rows.
_SHOWN = 10


@dataclass(frozen=True)
class Timing:
    samples: Sequence[float]
    queries: int


#: By the page's name.
Timings = Mapping[str, Timing]


def measure(portal: Portal, timed_rounds: int) -> Timings:
    pages = inside(portal, "list_pages")
    with httpx.Client(base_url=portal.url, timeout=PATIENCE) as client:
        # Round by round, so that a busy moment does not fall on one page. The first warms up.
        _, *rounds = ([fetch(client, page) for page in pages] for _ in range(1 + timed_rounds))
    return {
        page["name"]: Timing(samples, page["queries"])
        for page, samples in zip(pages, zip(*rounds, strict=True), strict=True)
    }


def fetch(client: httpx.Client, page: Mapping[str, Any]) -> float:
    """The milliseconds until the whole answer is in. A redirect is not followed."""
    start = time.perf_counter()
    reply = client.get(page["url"], headers=page["headers"])
    elapsed = (time.perf_counter() - start) * 1000
    if reply.is_error or "login/?next=" in reply.headers.get("Location", ""):
        raise RuntimeError(f"{page['url']} answered {reply.status_code}.")
    return elapsed


def figures(tenth: Timings, full: Timings) -> list[Figure]:
    slowness = [p95(timing.samples) for timing in full.values()]
    growth = [_growth(tenth[name], full[name]) for name in full]
    slow = sum(each > TARGET_MS for each in slowness)
    grown = sum(each > TARGET_GROWTH for each in growth)
    more_queries = sum(full[name].queries > tenth[name].queries for name in full)
    return [
        Figure("Pages and lists timed", len(full), "pages"),
        Figure.of("Their p95 at full size: the median page", median, slowness),
        Figure.of("Their p95 at full size: the slowest page", max, slowness, TARGET_MS),
        Figure(f"Pages over {TARGET_MS} ms", slow, "pages", target=0),
        Figure("Their median over that at a tenth: the median page", median(growth), "times"),
        Figure("The same: the worst page", max(growth), "times", target=TARGET_GROWTH),
        Figure(f"Pages over {TARGET_GROWTH} times", grown, "pages", target=0),
        Figure("Pages that make more queries at full size", more_queries, "pages", target=0),
    ]


def table(tenth: Timings, full: Timings) -> str:
    """In Markdown: the slowest pages, and every other that misses a target."""
    rows = []
    for place, name in enumerate(sorted(full, key=lambda name: -p95(full[name].samples))):
        small, large = tenth[name], full[name]
        checks = {
            "time": p95(large.samples) > TARGET_MS,
            "growth": _growth(small, large) > TARGET_GROWTH,
            "queries": large.queries > small.queries,
        }
        if place < _SHOWN or any(checks.values()):
            medians = f"{median(small.samples):.0f} → {median(large.samples):.0f}"
            times = f"{p95(large.samples):.0f}", medians
            missed = ", ".join(target for target, is_missed in checks.items() if is_missed)
            rows.append((f"`{name}`", *times, f"{small.queries} → {large.queries}", missed))
    return markdown(
        ("A tenth → full size", "p95 at full size, ms", "Median, ms", "Queries", "Misses"), rows
    )


def _growth(small: Timing, large: Timing) -> float:
    return median(large.samples) / median(small.samples)

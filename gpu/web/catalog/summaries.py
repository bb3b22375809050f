"""A cluster's summary: the parts of a page that are the same in all of its projects.

It is worked out once for all open pages, with the templates that the pages themselves use.
`portal.js` puts the parts in place. It has nothing that any project's member may not see.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass

from django.template.loader import render_to_string
from django.utils import timezone

from gpu.models import Cluster, Product
from gpu.models.catalog.products import products_on
from gpu.rules.scheduling.calendar_plans import CalendarFit, fit_in
from gpu.rules.scheduling.calendars import Occupant
from gpu.selectors.scheduling.calendars import calendars_of
from gpu.selectors.scheduling.lending import why_it_cannot_lend
from gpu.web.catalog.outlooks import Outlook, availability_of, hold_on

_Row = tuple[Product, Outlook | None, Outlook]


@dataclass(frozen=True)
class ClusterSummary:
    #: JSON for `portal.js`, by time zone.
    texts: dict[str, str]
    #: The rest of what pages take from the cluster's status. If it changes, they have to refetch.
    rest: object


def summarise(cluster_id: int, zones: Collection[str]) -> ClusterSummary:
    cluster = Cluster.objects.select_related("status").get(pk=cluster_id)
    products = [product for product in products_on(cluster) if product.enabled]
    calendars = calendars_of(products) if cluster.status.has_calendar else {}
    fits = {slug: fit_in(calendar, Occupant(gpus=1)) for slug, calendar in calendars.items()}
    rows = [
        (each, hold_on(each, fits.get(each.slug, CalendarFit())), availability_of(each, 1))
        for each in products
    ]
    problems = [(each.problem, each.lend_idle and why_it_cannot_lend(each)) for each in products]
    return ClusterSummary(
        {zone: _render(cluster, rows, zone) for zone in zones}, (cluster.status.is_stale, problems)
    )


def _render(cluster: Cluster, rows: list[_Row], zone: str) -> str:
    with timezone.override(zone):
        parts = {"notices": _html("_cluster_notices", cluster=cluster), "outage": ""}
        if cluster.status.is_stale:
            parts["outage"] = _html("_outage", observed_at=cluster.status.observed_at)
        outlooks = {}
        for product, hold, availability in rows:
            parts[f"free {product.slug}"] = _html("_free", product=product)
            outlooks[product.slug] = {"hold": _shown(hold), "availability": _shown(availability)}
    return json.dumps({"parts": parts, "outlooks": outlooks})


def _shown(outlook: Outlook | None) -> dict[str, str] | None:
    if outlook is None:
        return None
    return {"html": _html("_outlook_text", outlook=outlook), "button": outlook.button}


def _html(template: str, **context: object) -> str:
    return render_to_string(f"projects/{template}.html", context)

import csv
import io
from datetime import timedelta
from fractions import Fraction
from html import unescape
from random import Random
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gpu.models import Price, Project, User
from gpu.models.usage.usage_filters import UsageFilter
from gpu.selectors.usage.reports import Grouping, report
from tests.support.data.builders import product_spec_of
from tests.support.data.ledger import at, held

HOUR = timedelta(hours=1)


def usage(cast, *fields, who="tenant", **query):
    response = cast.api(who).get("/api/v1/usage/", query)
    assert response.status_code == 200, response.json()
    return [tuple(line[name] for name in fields) for line in response.json()["results"]]


def price(cast, amount, since, product=None):
    Price.objects.create(product=product or cast.product, amount=amount, starts_at=at(since))


def test_an_interval_is_charged_at_the_price_in_force_at_each_moment(cast):
    held(cast, "2025-01-10T08:00", hours=10, units=2)
    price(cast, "0.10", "2025-01-10T09:00")
    price(cast, "2.5", "2025-01-10T12:00")
    price(cast, None, "2025-01-10T16:00")
    assert cast.api().get("/api/v1/usage/").json()["results"] == [
        {
            "project": "lab",
            "product": "v100-shared-8g",
            "unit_hours": 20,
            "gpu_hours": 20,
            "cost": "20.6000",
            "currency": "USD",
            "unpriced_hours": 6,
            "estimated_hours": 0,
            "sample_hours": 0,
            "preemptible_hours": 0,
        }
    ]


def test_a_product_with_no_price_has_no_cost_and_one_with_no_gpu_no_gpu_hours(cast):
    cpu = cast.add_product(product_spec_of("cpu"))
    price(cast, "0", "2025-01-01T00:00", cpu)
    held(cast, "2025-01-10T08:00", hours=1)
    held(cast, "2025-01-10T08:00", hours=2, product=cpu)
    assert usage(cast, "unit_hours", "gpu_hours", "cost") == [(2, 0, "0.0000"), (1, 1, None)]


def test_months_follow_the_accounting_zone_and_its_daylight_saving(cast, settings):
    settings.ACCOUNTING_TIME_ZONE = ZoneInfo("America/Los_Angeles")
    held(cast, "2025-03-01T06:00", hours=2 + 743 + 3)
    months = usage(cast, "month", "unit_hours", group_by="month")
    assert months == [("2025-02", 2), ("2025-03", 743), ("2025-04", 3)]
    assert usage(cast, "unit_hours", month="2025-03") == [(743,)]


def test_a_range_cuts_intervals_and_an_open_one_counts_up_to_now(cast, monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: at("2025-01-10T12:00"))
    held(cast, "2025-01-10T08:00")
    assert usage(cast, "unit_hours", to="2999-01-01T00:00Z") == [(4,)]
    tokyo = {"from": "2025-01-10T18:00+09:00", "to": "2025-01-10T19:30+09:00"}
    assert usage(cast, "unit_hours", **tokyo) == [(1.5,)]
    assert usage(cast, "unit_hours", to="2025-01-10T08:00Z") == []


def test_the_sums_equal_a_count_of_every_hour(cast, settings):
    zone = settings.ACCOUNTING_TIME_ZONE = ZoneInfo("Europe/Berlin")
    dice, origin = Random(1), at("2025-02-20T00:00")
    products = [cast.product, cast.add_product(product_spec_of("cpu"))]
    prices = {(dice.choice(products), h): dice.randrange(999) for h in dice.sample(range(2000), 20)}
    for (product, hour), amount in prices.items():
        product.prices.create(amount=amount, starts_at=origin + hour * HOUR)
    expected = {}
    for _ in range(40):
        who, product = dice.choice(["tenant", "lead"]), dice.choice(products)
        first, hours, units = dice.randrange(2000), dice.randrange(400), dice.randrange(1, 9)
        held(cast, origin + first * HOUR, hours, who=who, product=product, units=units)
        for hour in range(max(first, 100), min(first + hours, 1900)):
            since = max((h for p, h in prices if p == product and h <= hour), default=None)
            key = (who, f"{(origin + hour * HOUR).astimezone(zone):%Y-%m}")
            used, cost = expected.get(key, (0, 0))
            expected[key] = (used + units, cost + units * prices.get((product, since), 0))

    by = [Grouping.MEMBER, Grouping.MONTH]
    lines = report(UsageFilter(), by, origin + 100 * HOUR, origin + 1900 * HOUR)
    assert {n.keys: (Fraction(n.unit_hours), Fraction(n.cost or 0)) for n in lines} == expected


def test_a_projects_page_has_a_table_for_each_grouping_and_names_the_products(cast):
    held(cast, "2025-01-31T23:00", hours=3)
    held(cast, "2025-02-10T08:00", hours=4, who="lead")
    days = {"from": "2025-01-01", "to": "2025-02-28"}
    page = cast.browser("tenant").get("/projects/lab/usage/", days)
    assert [[(*n.keys, n.unit_hours) for n in t.lines] for t in page.context["tables"]] == [
        [(cast.product.slug, 7)],
        [("lead", 4), ("tenant", 3)],
        [("2025-01", 1), ("2025-02", 6)],
    ]
    assert f"<td><span>{cast.product.name}</span></td>" in page.text


def test_people_see_their_own_projects_and_operators_all(cast):
    held(cast, "2025-01-10T08:00", hours=1)
    held(cast, "2025-01-10T08:00", hours=2, who="teammate")
    held(
        cast, "2025-01-10T08:00", hours=4, who="outsider", project=Project.objects.get(slug="rival")
    )
    assert usage(cast, "member", "unit_hours", who="viewer", group_by="member") == [
        *(("teammate", 2), ("tenant", 1))
    ]
    assert usage(cast, "project", "unit_hours", who="operator") == [("lab", 3), ("rival", 4)]
    assert usage(cast, "unit_hours", who="operator", project="lab", member="tenant") == [(1,)]
    assert usage(cast, "unit_hours", member="outsider") == []


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("from=2025-01-10T08:00", "from"),
        ("to=2025-01-10", "to"),
        ("from=0001-01-01T00:00%2B09:00", "from"),
        ("from=2025-02-01T00:00Z&to=2025-01-01T00:00Z", "to"),
        ("month=2025-13", "month"),
        ("month=2025-01&to=2025-01-10T08:00Z", "month"),
        ("group_by=project,colour", "group_by"),
        ("format=xml", "format"),
        ("product=none", "product"),
        ("member=%00", "member"),
        ("projcet=lab", "projcet"),
    ],
)
def test_an_invalid_query_is_refused(cast, query, field):
    response = cast.api().get(f"/api/v1/usage/?{query}")
    assert (response.status_code, list(response.json()["errors"])) == (400, [field])


@pytest.mark.parametrize(("query", "accept"), [("&format=csv", "*/*"), ("", "text/csv")])
def test_csv_has_the_same_lines_and_no_formula(cast, query, accept):
    User.objects.filter(username="teammate").update(username="@SUM+1")
    held(cast, "2025-01-10T08:00", hours=1.5, who="teammate", is_estimated=True)
    price(cast, "2", "2025-01-01T00:00")
    response = cast.api().get(f"/api/v1/usage/?group_by=member{query}", headers={"Accept": accept})
    (line,) = csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))
    assert list(line.values())[:4] == ["'@SUM+1", "1.500000", "3.0000", "USD"]
    assert (line["member"], line["estimated_hours"]) == ("'@SUM+1", "1.500000")


PAGES = ["/projects/lab/usage/", "/admin/gpu/hold/"]


@pytest.mark.parametrize("url", PAGES)
def test_a_page_shows_its_days_says_what_is_uncertain_and_links_the_same_csv(cast, url):
    price(cast, "2", "2025-01-10T00:00")
    held(cast, "2025-01-09T23:00", hours=3, is_sample=True)
    held(cast, "2025-01-10T23:00", hours=9, is_estimated=True)
    browser = cast.browser("operator")
    page = browser.get(url, {"from": "2025-01-09", "to": "2025-01-10"}).text
    for words in ["6.00 USD", "3.00 of these 4.00", "leave out 1.00", "1.00 unit-hours are estim"]:
        assert words in page
    link = next(unescape(part) for part in page.split('"') if part.startswith("/usage/download/"))
    assert ",4.000000,6.0000,USD," in browser.get(link, follow=True).text

    assert "Nothing was held" in browser.get(url).text
    assert "no such day as 2025-02-30" in browser.get(url, {"to": "2025-02-30"}).text


@pytest.mark.parametrize(
    "url",
    [
        *(*PAGES, "/admin/gpu/hold/intervals/", "/admin/gpu/budget/", "/admin/gpu/price/"),
        *(f"/api/v1/{name}/" for name in ("usage", "ledger", "budgets", "prices", "products")),
    ],
)
def test_more_usage_takes_no_more_queries(cast, url):
    browser, operator, counts = cast.browser("operator"), cast.api("operator"), []
    for project, who in [("lab", "tenant"), ("rival", "lead")]:
        held(cast, timezone.now() - HOUR, who=who)
        operator.post("/api/v1/budgets/", {"project": project, "gpu_hours": 50})
        operator.post("/api/v1/prices/", {"product": cast.product.slug, "amount": "1"})
        with CaptureQueriesContext(connection) as queries:
            assert browser.get(url).status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]

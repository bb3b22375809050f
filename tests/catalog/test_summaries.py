"""A cluster's summary says what a freshly rendered page would, and nothing about any project."""

import json

import pytest

from gpu.models import Cluster, ClusterStatus, Product
from gpu.web.catalog.summaries import summarise
from tests.support.data.bookings import period_as_text


def maintenance(cast):
    body = {"cluster": "main", "message": "New fans.", **period_as_text(1, 2)}
    assert cast.api("operator").post("/api/v1/maintenance-windows/", body).status_code == 201


CASES = {
    "3 free on the cluster": lambda cast: None,
    "All GPUs are busy": lambda cast: cast.count(4, 0),
    "No machine in service": lambda cast: cast.count(0, 0),
    "out of touch": lambda cast: ClusterStatus.objects.update(error="Timed out."),
    "Back at &lt;noon&gt;": lambda cast: Cluster.objects.update(pause_message="Back at <noon>"),
    "New fans.": maintenance,
}


def summary_of(cast):
    return summarise(cast.cluster.pk, ["Asia/Tokyo"])


@pytest.mark.parametrize("words", CASES)
def test_each_part_is_what_the_page_itself_renders(cast, words):
    cast.count(4, 3)
    CASES[words](cast)
    summary, browser = json.loads(summary_of(cast).texts["Asia/Tokyo"]), cast.browser()
    browser.cookies["timezone"] = "Asia/Tokyo"
    page = browser.get("/projects/lab/catalog/").text
    outlooks = summary["outlooks"][cast.product.slug]
    outlook = outlooks["hold"] or outlooks["availability"]
    assert f'data-outlook="{cast.product.slug}">\n  <div>{outlook["html"]}</div>' in page
    assert f">{outlook['button']}<span" in page
    for name, html in summary["parts"].items():
        assert f'data-part="{name}">{html}</' in page
    assert words in "".join([outlook["html"], *summary["parts"].values()])


def test_it_takes_two_queries_and_has_no_project_or_withdrawn_product(
    cast, django_assert_num_queries
):
    cast.count(4, 3)
    before = summary_of(cast)
    cast.launch()
    with django_assert_num_queries(2):
        assert summary_of(cast) == before
    Product.objects.update(enabled=False)
    assert cast.product.slug not in summary_of(cast).texts["Asia/Tokyo"]


def test_pages_refetch_for_an_outage_and_not_for_a_count(cast):
    cast.count(4, 3)
    before = summary_of(cast).rest
    cast.count(4, 0)
    assert summary_of(cast).rest == before
    ClusterStatus.objects.update(error="Timed out.")
    assert summary_of(cast).rest != before


def test_a_card_that_the_project_cannot_launch_does_not_follow_the_summary(cast):
    page = cast.browser("outsider").get("/projects/rival/catalog/").text
    assert "Not enabled for this project" in page
    assert "data-outlook" not in page


def test_only_pages_that_show_more_of_the_capacity_ask_for_it(cast):
    paths = ["", "catalog/", "workloads/", f"catalog/{cast.product.slug}/"]
    for name in ("one", "two"):
        cast.launch(name)
    urls = [f"/projects/lab/{path}" for path in paths]
    urls.append(cast.launch("three", queue=True).get_absolute_url())
    asks = ["data-needs-capacity" in cast.browser().get(url).text for url in urls]
    assert asks == [False, False, False, True, True]

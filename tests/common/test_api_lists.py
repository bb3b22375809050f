"""Paging through lists: those that are computed for each request, and those read from a table."""

import pytest

from gpu.models import Hold
from tests.support.data.arrays import launch_array
from tests.support.data.builders import product_spec_of
from tests.support.data.ledger import held

USAGE = "/api/v1/usage/?group_by=month&page_size=2"


def months(page):
    return [line["month"][-1] for line in page["results"]]


@pytest.fixture
def first(cast):
    for month in "13456":
        held(cast, f"2025-0{month}-09T00:00", hours=1)
    return cast.api().get(USAGE).json()


def test_the_links_lead_through_every_line_both_ways(cast, first):
    api = cast.api()
    second = api.get(first["next"]).json()
    last = api.get(second["next"]).json()

    assert [months(page) for page in (first, second, last)] == [["1", "3"], ["4", "5"], ["6"]]
    assert (first["previous"], last["next"]) == (None, None)
    assert api.get(last["previous"]).json() == second
    assert api.get(second["previous"]).json() == first


def test_a_line_that_appears_meanwhile_repeats_no_other(cast, first):
    held(cast, "2025-02-09T00:00", hours=1)
    assert months(cast.api().get(first["next"]).json()) == ["4", "5"]


def test_a_cursor_that_has_lost_its_line_or_is_made_up_is_refused(cast, first):
    Hold.objects.filter(started_at__month=3).delete()
    for url in (first["next"], f"{USAGE}&cursor=x", f"{USAGE}&cursor=bz14"):
        assert list(cast.api().get(url).json()["errors"]) == ["cursor"]


def test_entitlements_come_in_pages(cast):
    cast.add_product(product_spec_of("cpu"))
    page = cast.api().get("/api/v1/projects/lab/entitlements/?page_size=1").json()
    lines = page["results"] + cast.api().get(page["next"]).json()["results"]
    assert sorted(line["product"] for line in lines) == ["it", cast.product.slug]


def every_id(api, url, between_pages=lambda page: None):
    found = []
    while url:
        page = api.get(url).json()
        ids = [row["id"] for row in page["results"]]
        assert not {*ids} & {*found}
        found, url = found + ids, page["next"]
        between_pages(ids)
    return found


def test_rows_that_are_level_in_the_order_each_come_once(cast):
    array = launch_array(cast, count=1300)
    array.members.update(created_at=array.created_at)

    found = every_id(cast.api(), "/api/v1/workloads/?page_size=200")

    assert found == sorted(str(member.pk) for member in array.members.all())


def test_members_that_leave_a_filtered_list_hide_no_others(cast):
    array = launch_array(cast, count=9)
    queued = array.members.queued().order_by("-array_index")
    wanted = [str(member.pk) for member in queued]

    def release(ids):
        assert cast.api().post(f"/api/v1/workloads/{ids[0]}/release/").status_code == 202

    url = f"/api/v1/workloads/?array={array.pk}&state=queued&page_size=2"
    assert every_id(cast.api(), url, release) == wanted

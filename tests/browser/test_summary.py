"""A page follows its cluster from the event stream alone."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import ok
from tests.support.waiting import eventually


@pytest.mark.slow
def test_a_page_shows_free_gpus_and_a_pause_without_being_fetched_again(new_lab, sign_in):
    idle, full = new_lab(), new_lab(grant=1)
    product = f"products/{idle.product}/"

    def pause(message):
        ok(idle.operator.patch(product, json={"pause_message": message}))

    def open_page(lab):
        page = sign_in("tenant")
        page.goto(f"/projects/{lab.slug}/")
        page.route(page.url, lambda route: route.abort())
        return page.locator("#entitlement")

    with_room = open_page(idle)
    expect(with_room).to_contain_text("Can start now")
    before = with_room.inner_text()
    full.run()

    def shows_the_new_count():
        free, shown = ok(idle.api.get(product))["available"], with_room.inner_text()
        return shown != before and f"{free} free on the cluster" in shown

    eventually(shows_the_new_count)
    without_room = open_page(full)
    try:
        pause("New <b>drivers</b>.")
        for page in (with_room, without_room):
            expect(page).to_contain_text("paused for maintenance: New <b>drivers</b>.")
            expect(page.get_by_role("link", name="Queue a launch")).to_be_visible()
    finally:
        pause("")
    expect(with_room).to_contain_text("Can start now")
    expect(with_room.get_by_role("link", name="Queue a launch")).to_have_count(0)
    expect(without_room.locator(".state")).to_have_text("Your quota is used up")

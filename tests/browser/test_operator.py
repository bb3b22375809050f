"""An operator's day, in Chromium."""

import pytest
from playwright.sync_api import expect

from portal.sandbox.nodes.gpus.cards import GpuCard, plugin_labels
from portal.sandbox.nodes.hardware import add_plugin_node, remove_node
from tests.browser.axe import assert_accessible


@pytest.mark.slow
def test_from_a_grant_to_a_release(new_lab, sign_in):
    lab = new_lab(grant=0)
    waiting = lab.launch("waiting", queue=True)
    tenant = sign_in("tenant")
    tenant.goto(f"/workloads/{waiting['id']}/")
    expect(tenant.locator("#status")).to_contain_text("not enabled for this project")

    page = sign_in("operator")
    page.get_by_role("link", name="Operations").click()
    assert_accessible(page)
    page.goto(f"/admin/gpu/project/?q={lab.namespace}")
    assert_accessible(page)
    page.get_by_role("link", name=lab.slug, exact=True).click()
    page.wait_for_load_state()
    assert_accessible(page)
    page.locator("[name=grants-0-product]").select_option(label=lab.product)
    page.locator("[name=grants-0-count]").fill("1")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator(".impact")).to_contain_text("Would leave the queue and start")
    assert_accessible(page)
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".messagelist")).to_contain_text("changed successfully")
    expect(tenant.locator("#status")).to_contain_text("It is running.")

    page.goto(f"/admin/gpu/workload/?q={lab.slug}+waiting")
    page.get_by_role("checkbox", name="waiting").check()
    page.locator("select[name=action]").select_option("release")
    assert_accessible(page)
    page.get_by_role("button", name="Go").click()
    assert_accessible(page)
    page.get_by_role("button", name="Release").click()
    expect(tenant.locator("#status")).to_contain_text("Released by operator")


@pytest.mark.slow
def test_testing_a_clusters_connection_and_looking_at_a_product(sign_in):
    page = sign_in("operator")
    page.goto("/admin/gpu/cluster/")
    page.get_by_role("link", name="sandbox", exact=True).click()
    page.get_by_role("button", name="Save and test the connection").click()
    expect(page.locator(".messagelist")).to_contain_text("has every right that it needs")
    expect(page.get_by_label("Credentials:")).to_be_empty()
    assert_accessible(page)

    page.goto("/admin/gpu/product/")
    page.get_by_role("link", name="v100-shared-8g", exact=True).click()
    expect(page.get_by_label("DeviceClass")).to_have_value("kube-dc-nvidia-v100-shared-8g")
    assert_accessible(page)


@pytest.mark.slow
def test_a_new_card_is_discovered_and_confirmed(sign_in, kube):
    labels = plugin_labels(GpuCard("NVIDIA B200", 183359), 8)
    add_plugin_node(kube, "b200", resources={"nvidia.com/gpu": 8}, labels=labels)
    try:
        page = sign_in("operator")
        page.goto("/admin/gpu/product/discover/?cluster=sandbox")
        assert_accessible(page)
        page.get_by_role("link", name="Review b200").click()
        expect(page.get_by_label("GPUs on a node")).to_have_value("8")
        assert_accessible(page)
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.locator(".messagelist")).to_contain_text("added successfully")

        page.get_by_role("link", name="Discover products").click()
        page.goto(f"{page.url}?cluster=sandbox")
        expect(page.locator("#content")).not_to_contain_text("b200")
    finally:
        remove_node(kube, "b200")


@pytest.mark.slow
def test_a_price_is_saved_as_it_was_typed_or_not_at_all(new_lab, sign_in):
    lab, page = new_lab(), sign_in("operator")
    page.goto("/admin/gpu/price/add/")
    page.get_by_label("Product:").select_option(label=lab.product)
    for amount, start, refusal in [
        ("1.2.3e", "1 February 2099", "Enter a number."),
        ("1.25", "1 February", "is not a date"),
        ("1.25", "", "in force at once"),
        ("1.25", "1 February 2099", None),
    ]:
        for field, text in (("#id_amount", amount), ("#id_starts_at", start)):
            page.locator(field).clear()
            page.locator(field).press_sequentially(text)
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.locator("body")).to_contain_text(refusal or "added successfully")

    (price,) = (
        p for p in lab.operator.get("prices/").json()["results"] if "2099" in p["starts_at"]
    )
    lab.operator.delete(f"prices/{price['id']}/")
    assert (price["amount"], price["starts_at"]) == ("1.2500", "2099-02-01T00:00:00Z")

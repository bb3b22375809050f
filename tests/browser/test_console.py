"""The front page, the doctor and a cluster's configuration, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser.axe import assert_accessible
from tests.support.lab import ok
from tests.support.waiting import eventually


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_from_the_front_page_to_the_doctor_and_a_download(lab, sign_in, scheme, width):
    def is_sound():
        assert_accessible(page)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    lab.run("on-show")
    eventually(lambda: lab.namespace in str(ok(lab.operator.get("nodes/?name=roomy-node"))))
    page = sign_in("operator", color_scheme=scheme, viewport={"width": width, "height": 900})
    page.goto("/admin/")
    is_sound()
    page.get_by_label("Part of a node's name").fill("roomy")
    page.get_by_role("button", name="Find").click()
    expect(page.get_by_role("article", name="roomy-node").first).to_contain_text("on-show")

    tile = page.get_by_role("article").filter(has=page.get_by_role("link", name="Sandbox"))
    tile.get_by_role("link", name="Run the doctor").click()
    expect(page.locator("#content")).to_contain_text("kubectl taint nodes")
    is_sound()

    page.get_by_role("link", name="What to install").click()
    is_sound()
    page.get_by_label("The portal's rights").uncheck()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    text = download.value.path().read_text()
    assert ("kind: DeviceClass" in text, "kind: ClusterRole\nmetadata" in text) == (True, False)

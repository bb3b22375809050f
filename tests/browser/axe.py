from axe_playwright_python.sync_playwright import Axe


def assert_accessible(page):
    # A click returns before the next page's deferred scripts have run.
    page.wait_for_load_state()
    violations = Axe().run(page).response["violations"]
    found = [(v["id"], [node["html"][:150] for node in v["nodes"][:3]]) for v in violations]
    assert found == [], f"{page.url}: {found}"

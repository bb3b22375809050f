from axe_playwright_python.sync_playwright import Axe


def assert_accessible(page):
    violations = Axe().run(page).response["violations"]
    found = [(v["id"], [node["html"][:150] for node in v["nodes"][:3]]) for v in violations]
    assert found == [], page.url

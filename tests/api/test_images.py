from tests.support.builders import IMAGE


def test_an_app_is_described_as_a_ready_image_and_launched_from_the_form(cast):
    api = cast.api("operator")
    app = {"name": "Board", "kind": "notebook", "image": IMAGE, "port": 6006, "command": "board"}
    made = api.post("/api/v1/ready-images/", app | {"products": [cast.product.slug]}).json()
    changed = api.patch(f"/api/v1/ready-images/{made['id']}/", {"port": 7007}).json()
    assert changed["products"] == [cast.product.slug]

    form = {"name": "board", "ready_image": made["id"]}
    cast.browser().post("/projects/lab/catalog/v100-shared-8g/?kind=notebook", form)
    definition = cast.project.workloads.get().definition
    assert (definition.kind, definition.port, definition.command) == ("notebook", 7007, "board")

"""What an operator sets up once: a cluster's connection, and the ready images."""

import json

from gpu.models import Cluster
from gpu.models.encryption import decrypt
from tests.support.builders import IMAGE

NEW = {"slug": "new", "name": "New", "server": "https://new.invalid"}


def test_a_clusters_credentials_are_write_only_and_go_with_its_address(cast):
    api = cast.api("operator")
    assert "s3cret" not in api.post("/api/v1/clusters/", NEW | {"credentials": "s3cret"}).text
    stored = Cluster.objects.filter(slug="new").values_list("sealed_credentials", flat=True)
    assert json.loads(decrypt(stored.get())) == {"token": "s3cret"}
    api.patch("/api/v1/clusters/new/", {"server": "https://elsewhere.invalid"})
    assert stored.get() == ""


def test_a_credential_that_runs_a_program_is_a_field_error(cast):
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": NEW["server"]}}],
        "users": [{"name": "u", "user": {"exec": {"command": "get-token"}}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    body = NEW | {"credentials": json.dumps(kubeconfig)}
    errors = cast.api("operator").post("/api/v1/clusters/", body).json()["errors"]
    assert ("program" in errors["credentials"][0], Cluster.objects.count()) == (True, 1)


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

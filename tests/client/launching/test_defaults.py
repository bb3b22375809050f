"""The product and the image of a launch that names neither."""

import pytest

from gpu_portal import PortalError
from gpu_portal.launching.body import launch_body


def chosen(client, **fields):
    body = launch_body(client.api, fields)
    return [body.get(name) for name in ("product", "kind", "image", "command")]


def refusal(client, **fields):
    with pytest.raises(PortalError) as refused:
        launch_body(client.api, fields)
    return str(refused.value)


@pytest.mark.slow
def test_what_is_left_out_is_chosen_only_if_the_choice_is_clear(client, lab):
    offered = {"name": lab.slug, "image": "busybox:1", "kind": "job", "command": "echo ready"}
    lab.operator.post("ready-images/", json=offered | {"products": ["roomy"], "position": 0})
    (ready,) = (each for each in client.ready_images() if each["name"] == lab.slug)
    try:
        assert chosen(client) == ["roomy", "job", "busybox:1", "echo ready"]
        assert chosen(client, command=["mine"])[2:] == ["busybox:1", ["mine"]]
        assert chosen(client, args=["--help"])[2:] == ["busybox:1", None]
        assert chosen(client, image="mine") == ["roomy", "job", "mine", None]
        assert chosen(client, ready_image="jupyterlab")[1] == "notebook"
        assert "has no quota for a product that can run a vm" in refusal(client, kind="vm")

        lab.grant(1, "mi300x")
        assert "product: Choose one of" in refusal(client)
        assert chosen(client, ready_image=lab.slug)[0] == "roomy"
        assert "only on roomy" in refusal(client, ready_image=lab.slug, product="mi300x")
        assert f"“{lab.slug}”" in refusal(client, ready_image="absent")
    finally:
        lab.operator.delete(f"ready-images/{ready['id']}/")

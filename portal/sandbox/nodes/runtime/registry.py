"""A registry mirror in which every image exists, so that tags resolve without the internet.

The real node must be able to pull the digest that a tag resolves to. So while that node is ready,
the image's own registry is asked first, and a digest is made up only if that lookup fails.
"""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from gpu.rules.catalog.images import parse_image
from gpu.rules.refusals import BadValue
from portal.sandbox.nodes import hardware
from portal.sandbox.nodes.informer import Informer
from portal.sandbox.real_node import configuration
from portal.sandbox.services.kubeapi import KubeApi
from portal.sandbox.serving import RequestHandler

INDEX = "application/vnd.oci.image.index.v1+json"
JSON = {"Content-Type": "application/json"}
MANIFEST_BY_TAG = re.compile(r"/v2/(?P<path>.+)/manifests/(?P<tag>\w[\w.-]*)")


def watch_real_node(api: KubeApi) -> Informer:
    """The registry reads a cache, so that it still answers while the API server does not."""
    named = f"metadata.name={configuration.NAME}"
    nodes = Informer(api, hardware.NODES, lambda *_: None, fieldSelector=named)
    nodes.start()
    return nodes


class RegistryHandler(RequestHandler):
    def __init__(self, nodes: Informer, *arguments: Any) -> None:
        self._nodes = nodes
        super().__init__(*arguments)

    def respond(self) -> None:
        url = urlsplit(self.path)
        if self.command not in {"GET", "HEAD"}:
            self.send_error(405)
        elif url.path == "/v2/":
            self.reply(200, b"{}", JSON)
        elif wanted := MANIFEST_BY_TAG.fullmatch(url.path):
            registry = dict(parse_qsl(url.query)).get("ns", "")
            reference = f"{registry}/{wanted['path']}:{wanted['tag']}"
            body = _index(reference)
            digest = self._real_digest(reference) or f"sha256:{hashlib.sha256(body).hexdigest()}"
            self.reply(200, body, {"Content-Type": INDEX, "Docker-Content-Digest": digest})
        else:
            error = {"code": "UNSUPPORTED", "message": "this mirror only resolves tags"}
            self.reply(404, json.dumps({"errors": [error]}).encode(), JSON)

    def _real_digest(self, reference: str) -> str | None:
        with suppress(BadValue):
            node = self._nodes.get(configuration.NAME)
            if node and hardware.is_ready(node):
                # Imported late because it loads Django, which would slow the simulator's start.
                from gpu.integrations.registries import pin

                return pin(parse_image(reference)).digest
        return None


def _index(reference: str) -> bytes:
    annotations = {"org.opencontainers.image.ref.name": reference}
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": [], "annotations": annotations}
    return json.dumps(index).encode()

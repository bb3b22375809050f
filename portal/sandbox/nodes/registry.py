"""A registry mirror in which every image exists, so that tags resolve without the internet."""

import hashlib
import json
import re
from urllib.parse import parse_qsl, urlsplit

from portal.sandbox.serving import Handler

INDEX = "application/vnd.oci.image.index.v1+json"
JSON = {"Content-Type": "application/json"}
MANIFEST_BY_TAG = re.compile(r"/v2/(?P<path>.+)/manifests/(?P<tag>\w[\w.-]*)")


class RegistryHandler(Handler):
    def respond(self) -> None:
        url = urlsplit(self.path)
        if self.command not in {"GET", "HEAD"}:
            self.send_error(405)
        elif url.path == "/v2/":
            self.reply(200, b"{}", JSON)
        elif wanted := MANIFEST_BY_TAG.fullmatch(url.path):
            registry = dict(parse_qsl(url.query)).get("ns", "")
            body = _index(f"{registry}/{wanted['path']}:{wanted['tag']}")
            digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
            self.reply(200, body, {"Content-Type": INDEX, "Docker-Content-Digest": digest})
        else:
            error = {"code": "UNSUPPORTED", "message": "this mirror only resolves tags"}
            self.reply(404, json.dumps({"errors": [error]}).encode(), JSON)


def _index(reference: str) -> bytes:
    annotations = {"org.opencontainers.image.ref.name": reference}
    index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": [], "annotations": annotations}
    return json.dumps(index).encode()

"""A webhook's address, secret and signature, as Standard Webhooks defines the last two."""

import base64
import hmac
import re
import secrets
from collections.abc import Iterable

from gpu.rules.refusals import BadValue

MAX_URL = 1000
OFF = "Webhooks are off: the operator has listed no host in WEBHOOK_HOSTS."
_PREFIX = "whsec_"
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9.-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?:[/?][!\"$-~]*)?",
    re.IGNORECASE | re.ASCII,
)
_USUAL_PORT = {"http": 80, "https": 443}


def origin_of(url: str) -> str:
    """Empty if `url` is not a plain address: one with a user name or a fragment is not."""
    if len(url) > MAX_URL or not (parts := _URL.fullmatch(url)):
        return ""
    scheme, host = parts["scheme"].lower(), parts["host"].lower()
    port = int(parts["port"] or _USUAL_PORT[scheme])
    return f"{scheme}://{host}" + ("" if port == _USUAL_PORT[scheme] else f":{port}")


def allowed_origins(hosts: Iterable[str]) -> list[str]:
    """A host means HTTPS, unless it starts with `http://`."""
    urls = (host if "://" in host else f"https://{host}" for host in map(str.strip, hosts))
    return [origin for origin in map(origin_of, urls) if origin]


def check_url(url: str, allowed: list[str]) -> None:
    if not allowed:
        raise BadValue(OFF)
    if not (origin := origin_of(url)):
        raise BadValue(
            f"Give an address such as {allowed[0]}/gpu, with no space, user name or “#” in it."
        )
    if origin not in allowed:
        raise BadValue(
            f"Webhooks can go only to {', '.join(allowed)}. Ask the operator to allow {origin}."
        )


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(secret: str, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }

"""Filtering the headers that pass between a client and a container. Neither is trusted."""

import re

from django.conf import settings
from multidict import CIMultiDict

from gpu.gateway.calls import Call, RawHeaders
from gpu.rules.serving.endpoints import KEY

API_TOKEN = re.compile(r"gpup_[\w-]{43}")

_CREDENTIAL = re.compile(f"{API_TOKEN.pattern}|{KEY.pattern}")
_COOKIE_PREFIX = "gpu-portal-"
_HOP_BY_HOP = "connection|keep-alive|te|trailer|transfer-encoding|upgrade|(proxy|sec-websocket)-.*"
_DROP_FROM_REQUEST = re.compile(
    rf"{_HOP_BY_HOP}|cookie|expect|forwarded|x[-_]forwarded[-_].*|x-real-ip"
)
# `Clear-Site-Data` reaches sibling hosts, and a proxy in front of the portal obeys `X-Accel-`.
_DROP_FROM_RESPONSE = re.compile(rf"{_HOP_BY_HOP}|alt-svc|clear-site-data|date|server|x-accel-.*")


def _is_secure() -> bool:
    return str(settings.PORTAL_URL).startswith("https:")


def needs_https(call: Call) -> bool:
    """Return True if the portal's address is HTTPS, and the proxy got this call without TLS."""
    scheme = call.headers.get("x-forwarded-proto", "").partition(",")[0].strip()
    return _is_secure() and scheme in ("http", "ws")


def cookie_name(purpose: str) -> str:
    """Return the cookie's name. The `__Host-` prefix stops other hosts from setting the cookie."""
    return f"{'__Host-' if _is_secure() else ''}{_COOKIE_PREFIX}{purpose}"


def set_cookie(purpose: str, value: str, seconds: int) -> tuple[bytes, bytes]:
    cookie = f"{cookie_name(purpose)}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax"
    return b"set-cookie", f"{cookie}{'; Secure' if _is_secure() else ''}".encode()


def headers_for_app(call: Call) -> CIMultiDict[str]:
    headers = CIMultiDict(
        (name, value)
        for name, value in call.headers.items()
        if not (_DROP_FROM_REQUEST.fullmatch(name.lower()) or _CREDENTIAL.search(value))
    )
    if cookies := _cookies_of_the_app(call):
        headers["Cookie"] = "; ".join(cookies)
    headers["X-Forwarded-Proto"] = "https" if _is_secure() else "http"
    headers["X-Forwarded-Host"] = call.headers["host"]
    if address := _client_address(call):
        headers["X-Forwarded-For"] = address
    return headers


def _client_address(call: Call) -> str:
    """Return the address that the first trusted proxy saw. A client can forge earlier ones."""
    lines = call.headers.getall("x-forwarded-for", [])
    hops = [hop.strip() for line in lines for hop in line.split(",")]
    if 0 < (trusted := settings.ALLAUTH_TRUSTED_PROXY_COUNT) <= len(hops):
        return str(hops[-trusted])
    return str(peer[0]) if (peer := call.scope.get("client")) else ""


def through_route(headers: CIMultiDict[str], own: str, host: str) -> None:
    """Rewrite a request's headers for the route, which the cluster's gateway selects by `Host`.

    `Origin` is rewritten too, because an app compares it with `Host`. The portal has already
    checked it against `own`, the workload's origin.
    """
    headers["Host"] = headers["X-Forwarded-Host"] = host
    headers["X-Forwarded-Proto"] = "https"
    for name in {"origin", "referer"} & {name.lower() for name in headers}:
        headers[name] = replace_origin(headers[name], own, f"https://{host}")


def replace_origin(url: str, old_origin: str, new_origin: str) -> str:
    """Return `url` with `old_origin` replaced by `new_origin`. Other URLs are left unchanged."""
    rest = url.removeprefix(old_origin)
    return new_origin + rest if rest != url and rest[:1] in ("", "/", "?", "#") else url


def headers_for_client(
    headers: RawHeaders, *, with_length: bool = True
) -> list[tuple[bytes, bytes]]:
    passed = [(b"x-accel-buffering", b"no")]
    for name, value in headers:
        name = name.lower()
        if name == b"set-cookie":
            if cookie := _for_this_host(value):
                passed.append((name, cookie))
        elif name == b"content-length" and not with_length:
            continue
        elif not _DROP_FROM_RESPONSE.fullmatch(name.decode("latin-1")):
            passed.append((name, value))
    return passed


def _cookies_of_the_app(call: Call) -> list[str]:
    # A browser never sends the portal's cookies here, but a script with one cookie jar may. A CSRF
    # cookie without the session cookie belongs to a tenant's own Django site.
    portal = [settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME]
    withheld = portal if settings.SESSION_COOKIE_NAME in call.cookies else []
    pairs = (pair.strip() for line in call.headers.getall("cookie", []) for pair in line.split(";"))
    named = ((pair.partition("=")[0].strip(), pair) for pair in pairs if pair)
    return [pair for name, pair in named if name not in withheld and _COOKIE_PREFIX not in name]


def _for_this_host(cookie: bytes) -> bytes:
    pair, *attributes = cookie.split(b";")
    # A cookie with no name is sent back as its value alone, which can then pose as any cookie.
    name = pair.partition(b"=")[0].strip()
    if not name or _COOKIE_PREFIX.encode() in name.lower():
        return b""
    kept = (each for each in attributes if each.partition(b"=")[0].strip().lower() != b"domain")
    return b";".join([pair, *kept])

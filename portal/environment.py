"""Where settings come from: the environment, then `.env`, then a demo that is running."""

import base64
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from zoneinfo import available_timezones

import environ

from gpu.rules.text.origins import parse_origin

REQUIRED = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "ENCRYPTION_KEYS")

_SCHEMES = {
    "DATABASE_URL": ("postgresql", "postgres"),
    "REDIS_URL": ("redis", "rediss"),
    "PORTAL_URL": ("https", "http"),
}
#: URL schemes of the optional settings, which are checked only if they are not empty.
_OPTIONAL_SCHEMES = {
    "OIDC_ISSUER": ("https", "http"),
    "REGISTRY_MIRROR": ("https", "http"),
    "EMAIL_URL": tuple(environ.Env.EMAIL_SCHEMES),
}
#: Maps a regex for setting names to a regex for valid values and a description of those.
_FORMATS = {
    "KEEP_[A-Z]+_DAYS": ("[0-9]{1,5}", "a whole number of at most 5 digits. 0 turns it off"),
    "RATE_LIMIT_[A-Z_]+|HSTS_SECONDS|TRUSTED_PROXY_COUNT": (
        "[0-9]{1,9}",
        "a whole number of at most 9 digits. 0 turns it off",
    ),
    "DATABASE_POOL_SIZE|OIDC_SESSION_HOURS|OIDC_TOKEN_DAYS": (
        "[1-9][0-9]{0,3}",
        "a whole number above zero",
    ),
    "KEEP_LOGS_MIB": ("[1-9][0-9]{0,4}", "a whole number above zero, of at most 5 digits"),
    "KEEP_UPLOADS_MIB|UPLOADS_IN_USE_MIB": (
        "[1-9][0-9]{0,8}",
        "a whole number above zero, of at most 9 digits",
    ),
    "LOG_STORE": (
        r"|database|/.*|s3://[A-Za-z0-9][A-Za-z0-9._-]*(/[^?#]*)?",
        "a folder's absolute path, s3://BUCKET/PREFIX or the word database",
    ),
    "CLUSTER_TIMEOUT|WAKE_TIMEOUT": (
        r"(?=.*[1-9])[0-9]{1,4}(\.[0-9]+)?",
        "a number of seconds above zero",
    ),
    "LOG_FORMAT": ("json|text", "json or text"),
    "LOG_LEVEL": ("(?i)debug|info|warning|error|critical", "DEBUG, INFO, WARNING or ERROR"),
}
_FERNET_KEY = re.compile(r"[A-Za-z0-9_+/-]{43}=")
_KEYS_HINT = "`gpu-portal keys` makes one."


def demo_dir() -> Path:
    return Path(os.environ.get("DEMO_DIR", ".demo"))


def load() -> environ.Env:
    dotenv = Path(os.environ.get("ENV_FILE", ".env"))
    if dotenv.is_file():
        environ.Env.read_env(dotenv, encoding="utf-8-sig")
    demo = demo_dir() / "environment.json"
    if "DATABASE_URL" not in os.environ and demo.is_file():
        os.environ.update(json.loads(demo.read_text()))
    return environ.Env()


def names_a_database() -> bool:
    """Return True if `load` would find DATABASE_URL. This leaves the environment as it is."""
    before = dict(os.environ)
    try:
        load()
        return bool(os.environ.get("DATABASE_URL"))
    finally:
        os.environ.clear()
        os.environ.update(before)


def require() -> None:
    """Exit with an explanation if a setting is missing, malformed or too weak."""
    load()
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        sys.exit(
            f"Missing settings: {', '.join(missing)}. Set them in the environment or in .env "
            "(`gpu-portal keys` makes the secrets), or start `make demo` and run this again."
        )
    if found := list(setting_errors(os.environ)):
        sys.exit("\n".join(["The portal will not start with these settings.", *found]))


def setting_errors(values: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each invalid setting. None quotes a value, as most are secret."""
    for name, least in [("SECRET_KEY", 50), ("SECRET_KEY_FALLBACKS", 50), ("METRICS_TOKEN", 32)]:
        text = values.get(name, "")
        keys = filter(None, text.split(",") if name.endswith("S") else [text])
        if any(len(k) < least or len(set(k)) < 8 or k.startswith("django-insecure") for k in keys):
            yield f"{name} is too easy to guess: it takes {least} random characters. {_KEYS_HINT}"
    for number, key in enumerate(values["ENCRYPTION_KEYS"].split(","), start=1):
        if not _FERNET_KEY.fullmatch(key):
            yield f"Key {number} of ENCRYPTION_KEYS is not 32 bytes in base64. {_KEYS_HINT}"
        # Only the first key must be strong. A weak old key is still needed to decrypt for rotation.
        elif number == 1 and _is_low_entropy(base64.urlsafe_b64decode(key)):
            yield f"The first of ENCRYPTION_KEYS is not random. {_KEYS_HINT}"
    optional = {name: schemes for name, schemes in _OPTIONAL_SCHEMES.items() if values.get(name)}
    for name, schemes in (_SCHEMES | optional).items():
        if name in values and not _is_url(values[name], schemes, bare=name == "PORTAL_URL"):
            example = "https://gpu.example.org" if name == "PORTAL_URL" else f"{schemes[0]}://…"
            yield f"{name} is not an address such as {example}."
    debug = environ.Env.parse_value(values.get("DEBUG", ""), bool)
    local = re.match(r"https?://(127\.0\.0\.1|localhost)(:|/|$)", values.get("PORTAL_URL", ""))
    if debug and "PORTAL_URL" in values and not local:
        yield "DEBUG shows settings and code to visitors. It needs a PORTAL_URL on loopback."
    for names, (form, words) in _FORMATS.items():
        for name, value in values.items():
            if re.fullmatch(names, name) and not re.fullmatch(form, value):
                yield f"{name} is {words}."
    if values.get("LOG_STORE", "").startswith("s3://") and not find_spec("storages"):
        yield "LOG_STORE is a bucket, which needs `pip install --requirement requirements-s3.txt`."
    if values.get("OIDC_ISSUER") and not values.get("OIDC_CLIENT_ID"):
        yield "OIDC_ISSUER is set, so OIDC_CLIENT_ID is needed."
    if (zone := values.get("ACCOUNTING_TIME_ZONE")) and zone not in available_timezones():
        yield "ACCOUNTING_TIME_ZONE is not the name of a time zone, such as Europe/Berlin."


def _is_low_entropy(key: bytes) -> bool:
    return len(set(key)) < 16 or key.isascii()


def _is_url(text: str, schemes: tuple[str, ...], *, bare: bool) -> bool:
    try:
        url = urlsplit(text)
        is_origin = parse_origin(text) is not None and url.port != 0 if bare else True
    except ValueError:
        return False
    return url.scheme in schemes and is_origin and not (bare and (url.path.strip("/") or url.query))

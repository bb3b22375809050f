import json
import subprocess
import sys

import pytest

from portal.environment import setting_errors

KEY = "Ho_zaD_FSuKhCZMGooqXLCHPw8yHKRvhsT9p6c_2Xeo="
TYPED = "Y29ycmVjdCBob3JzZSBiYXR0ZXJ5IHN0YXBsZSAxMjM="
_VISIT = """
import json
from django.test import Client
visits = [("/readyz/x", "http"), ("/healthz", "http"), ("/api/v1/docs/", "https"), ("/no", "https")]
client = Client(headers={"Host": "localhost"})
replies = [client.get(path, headers={"X-Forwarded-Proto": scheme}) for path, scheme in visits]
print(json.dumps([{"status": r.status_code, **r.headers} for r in replies]))
"""


def portal(*arguments, settings, folder):
    argv = [sys.executable, "-m", "portal", *arguments]
    return subprocess.run(
        argv, env=settings, cwd=folder, capture_output=True, text=True, timeout=90
    )


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    keys = portal("keys", settings={}, folder=tmp_path_factory.getbasetemp()).stdout
    return dict(line.split("=", 1) for line in keys.split()) | {
        "PORTAL_URL": "https://gpu.example.org",
        "APPS_DOMAIN": "example-apps.org",
        "DATABASE_URL": "postgresql://portal@unstarted.invalid/portal",
        "REDIS_URL": "redis://unstarted.invalid",
    }


@pytest.mark.slow
def test_djangos_deployment_check_finds_no_issues(production, tmp_path):
    checked = portal("manage", "check", "--deploy", settings=production, folder=tmp_path)
    assert (checked.stderr, checked.stdout) == (
        "",
        "System check identified no issues (0 silenced).\n",
    )


@pytest.mark.slow
def test_https_is_enforced_except_for_probes_and_the_policy_is_strict(production, tmp_path):
    shown = portal("manage", "shell", "-v0", "-c", _VISIT, settings=production, folder=tmp_path)
    plain, probe, docs, page = json.loads(shown.stdout)

    assert (plain["Location"], probe["status"]) == ("https://gpu.example.org/readyz/x", 200)
    assert page["Strict-Transport-Security"].startswith("max-age=15552000")
    assert "default-src 'self'" in page["Content-Security-Policy"]
    assert "unsafe" not in page["Content-Security-Policy"]
    assert "script-src" not in docs["Content-Security-Policy"]


@pytest.mark.parametrize("process", ["web", "worker", "beat", "watcher"])
def test_no_process_starts_with_a_weak_key(production, tmp_path, process):
    refused = portal(process, settings=production | {"SECRET_KEY": "hunter2"}, folder=tmp_path)
    assert (refused.returncode, "SECRET_KEY is too easy" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECRET_KEY", "change-me"),
        ("SECRET_KEY", "ab" * 40),
        ("SECRET_KEY", f"django-insecure-{KEY}"),
        ("SECRET_KEY_FALLBACKS", f"{KEY * 2},short"),
        ("METRICS_TOKEN", "prometheus"),
        ("ENCRYPTION_KEYS", KEY[:-2]),
        ("ENCRYPTION_KEYS", f"{KEY}, {KEY}"),
        ("ENCRYPTION_KEYS", "A" * 43 + "="),
        ("ENCRYPTION_KEYS", TYPED),
        ("DATABASE_URL", "sqlite:///portal.db"),
        ("REDIS_URL", "cache:6379"),
        ("PORTAL_URL", "gpu.example.com"),
        ("PORTAL_URL", "https://example.com/gpu"),
        ("PORTAL_URL", "https://example.com:port"),
        ("DEBUG", "true"),
        ("KEEP_AUDIT_DAYS", "-1"),
        ("KEEP_LOGS_DAYS", "99999999"),
        ("RATE_LIMIT_READS", "100/m"),
        ("LOG_FORMAT", "xml"),
        ("LOG_LEVEL", "verbose"),
        ("CLUSTER_TIMEOUT", "0.0"),
        ("CLUSTER_TIMEOUT", "10s"),
        ("DATABASE_POOL_SIZE", "0"),
        ("TRUSTED_PROXY_COUNT", "yes"),
        ("ACCOUNTING_TIME_ZONE", "Berlin time"),
        ("EMAIL_URL", "mail.example.org:25"),
        ("REGISTRY_MIRROR", "mirror.example.org"),
        ("OIDC_ISSUER", "https://id.example.org"),
    ],
)
def test_a_malformed_or_weak_setting_is_named_and_not_quoted(production, name, value):
    (fault,) = setting_errors(production | {name: value})
    assert (name in fault, value in fault) == (True, False)


def test_a_weak_key_may_stay_behind_a_new_one_until_it_is_rotated_away(production):
    assert list(setting_errors(production | {"ENCRYPTION_KEYS": f"{KEY},{TYPED}"})) == []


def test_sound_settings_pass_and_an_empty_one_is_off(production):
    sound = {
        "CLUSTER_TIMEOUT": "0.5",
        "LOG_LEVEL": "warning",
        "ACCOUNTING_TIME_ZONE": "Asia/Tokyo",
        "EMAIL_URL": "smtp+tls://portal:secret@mail.example.org:587",
        "OIDC_ISSUER": "",
    }
    assert list(setting_errors(production | sound)) == []

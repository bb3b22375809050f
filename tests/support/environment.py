"""Loaded before Django is. Keeps a developer's `.env` and running demo out of the tests."""

import os

os.environ |= {
    "DJANGO_SETTINGS_MODULE": "portal.settings",
    "ENV_FILE": os.devnull,
    # Placeholders. The fixtures put the sandbox's addresses in, once a test asks for them.
    "DATABASE_URL": "postgres://unstarted.invalid/portal",
    "REDIS_URL": "unix:///unstarted",
    "CLUSTER_TIMEOUT": "5",
    # Playwright keeps an event loop in the thread that the tests run in.
    "DJANGO_ALLOW_ASYNC_UNSAFE": "1",
    "SECRET_KEY": "for tests",
    "ENCRYPTION_KEYS": "dGVzdHMtb25seS10ZXN0cy1vbmx5LXRlc3RzLW9ubHk=",
}

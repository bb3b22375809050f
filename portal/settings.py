"""The one settings module. docs/reference/settings.md lists the variables that it reads."""

import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import django_stubs_ext
from django.conf import global_settings

from portal import environment, logs, storage

django_stubs_ext.monkeypatch()
env = environment.load()

# An installed wheel has templates and static files inside the package; a checkout has them beside.
_PACKAGE = Path(__file__).resolve().parent
ASSETS_DIR = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

# The portal

PORTAL_URL = env.str("PORTAL_URL", "http://127.0.0.1:8000").rstrip("/")
APPS_DOMAIN = env.str("APPS_DOMAIN", "").lower()
ENCRYPTION_KEYS = env.list("ENCRYPTION_KEYS", default=[])
REDIS_URL = env.str("REDIS_URL", "")
CLUSTER_KUBECONFIG = env.str("CLUSTER_KUBECONFIG", "")
CLUSTER_TIMEOUT = env.float("CLUSTER_TIMEOUT", 10)
WAKE_TIMEOUT = env.float("WAKE_TIMEOUT", 55)
ALLOWED_REGISTRIES = env.list(
    "ALLOWED_REGISTRIES", default=["docker.io", "ghcr.io", "nvcr.io", "quay.io"]
)
PRELOADED_REGISTRIES = env.list("PRELOADED_REGISTRIES", default=[])
GIT_HTTP_HOSTS = env.list("GIT_HTTP_HOSTS", default=[])
REGISTRY_MIRROR = env.str("REGISTRY_MIRROR", "")
SIMULATED_NODES = env.bool("SIMULATED_NODES", False)
CURRENCY = env.str("CURRENCY", "") or "USD"
ACCOUNTING_TIME_ZONE = ZoneInfo(env.str("ACCOUNTING_TIME_ZONE", "") or "UTC")
WEBHOOK_HOSTS = env.list("WEBHOOK_HOSTS", default=[])
METRICS_TOKEN = env.str("METRICS_TOKEN", "")
ALIVE_FILE = env.str("ALIVE_FILE", "")
_rates = {"READS": 12_000, "WRITES": 1_200, "ANONYMOUS": 120, "SIGN_IN": 30}
RATE_LIMITS = {name: env.int(f"RATE_LIMIT_{name}", rate) for name, rate in _rates.items()}
_days = {"TIMELINE": 180, "LOGS": 90, "NOTIFICATIONS": 90, "AUDIT": 730, "UPLOADS": 30}
KEEP_DAYS = {name: env.int(f"KEEP_{name}_DAYS", days) for name, days in _days.items()}
KEEP_LOGS_MIB = env.int("KEEP_LOGS_MIB", 64)
KEEP_UPLOADS_MIB = env.int("KEEP_UPLOADS_MIB", 2048)
UPLOADS_IN_USE_MIB = env.int("UPLOADS_IN_USE_MIB", 256)
LOG_STORE = env.str("LOG_STORE", "") or storage.default_folder()

# Django

DEBUG = env.bool("DEBUG", False)
# Servers refuse to start without SECRET_KEY. The random fallback lets `manage.py check` run
# anywhere.
SECRET_KEY = env.str("SECRET_KEY", "") or secrets.token_urlsafe(48)
SECRET_KEY_FALLBACKS = env.list("SECRET_KEY_FALLBACKS", default=[])
_url = urlsplit(PORTAL_URL)
ALLOWED_HOSTS = [_url.hostname, "localhost", "127.0.0.1", *env.list("ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"{_url.scheme}://{_url.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _url.scheme == "https"
if _url.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = _url.netloc
    # Probes and scrapes reach a replica directly.
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$"]
    # Browsers' HSTS preload lists need at least a year, so preloading is the operator's choice.
    SECURE_HSTS_SECONDS = env.int("HSTS_SECONDS", 180 * 24 * 3600)
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# Browsers share cookies between ports, so two portals on one host need different names. Also, the
# gateway strips this cookie, which must not remove the `sessionid` of a tenant's Django app.
SESSION_COOKIE_NAME = f"sessionid_{_url.port or 'portal'}"
DATA_UPLOAD_MAX_MEMORY_SIZE = 512 * 1024

ROOT_URLCONF = "portal.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
FORMAT_MODULE_PATH = "portal.formats"

INSTALLED_APPS = [
    "gpu",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_filters",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "gpu.web.common.timezones.reader_timezone",
    "gpu.web.common.refreshes.track_refreshes",
    "gpu.web.common.submissions.submit_once",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "gpu.web.common.context.site",
            ],
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"

STORAGES = global_settings.STORAGES | storage.for_logs(LOG_STORE)

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static"]

# Signing in may end with a redirect to an app, which browsers count as the form's target.
_apps = [f"{_url.scheme}://*.{APPS_DOMAIN}:*"] if APPS_DOMAIN else []
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "base-uri": ["'none'"],
        "form-action": ["'self'", *_apps],
        "frame-ancestors": ["'none'"],
    }
}

DATABASE_POOL_SIZE = env.int("DATABASE_POOL_SIZE", 20)
DATABASES: dict[str, Any] = {}
if env.str("DATABASE_URL", ""):
    DATABASES["default"] = env.db_url("DATABASE_URL", engine="portal.database")
    DATABASES["default"].setdefault("OPTIONS", {}).update(
        connect_timeout=5,
        # Without these, a query to a server that has vanished would wait for hours.
        keepalives_idle=10,
        keepalives_interval=5,
        keepalives_count=3,
        tcp_user_timeout=25_000,
        pool={"min_size": 1, "max_size": DATABASE_POOL_SIZE, "timeout": 10, "reconnect_timeout": 3},
    )

# Timeouts in seconds for each use of Redis in a request, which then continues without Redis.
REDIS_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 1, "socket_timeout": 1}
CACHES = {
    "default": {
        "BACKEND": "portal.cache.ForgivingRedisCache",
        "LOCATION": REDIS_URL,
        "OPTIONS": {"serializer": "portal.cache.JsonSerializer", **REDIS_TIMEOUTS},
    }
}

LOGGING = logs.configuration(env.str("LOG_FORMAT", "json"), env.str("LOG_LEVEL", "INFO").upper())

# Mail

EMAIL_URL = env.str("EMAIL_URL", "")
if EMAIL_URL:
    vars().update(env.email_url_config(EMAIL_URL))
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.str("EMAIL_FROM", "") or f"GPU Portal <gpu-portal@{_url.hostname}>"

# Sign-in

AUTH_USER_MODEL = "gpu.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "home"
ACCOUNT_ADAPTER = "gpu.web.projects.sign_in.Accounts"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_RATE_LIMITS = {"login": f"{RATE_LIMITS['SIGN_IN']}/m/ip" if RATE_LIMITS["SIGN_IN"] else ""}
ALLAUTH_TRUSTED_PROXY_COUNT = env.int("TRUSTED_PROXY_COUNT", 0)
SOCIALACCOUNT_ADAPTER = "gpu.web.projects.sign_in.SingleSignOn"
OIDC_ISSUER = env.str("OIDC_ISSUER", "").rstrip("/")
OIDC_CLIENT_ID = env.str("OIDC_CLIENT_ID") if OIDC_ISSUER else ""
OIDC_CLIENT_SECRET = env.str("OIDC_CLIENT_SECRET", "")
OIDC_CLIENT_AUTH = env.str("OIDC_CLIENT_AUTH", "client_secret_basic")
OIDC_NAME = env.str("OIDC_NAME", "single sign-on")
OIDC_SCOPES = env.str("OIDC_SCOPES", "openid profile email").split()
OIDC_GROUPS_CLAIM = env.str("OIDC_GROUPS_CLAIM", "groups")
OIDC_OPERATOR_GROUPS = env.str("OIDC_OPERATOR_GROUPS", "")
# The portal learns a user's groups only at sign-in, so access expires this long after a sign-in.
OIDC_SESSION_HOURS = env.int("OIDC_SESSION_HOURS", 12)
OIDC_TOKEN_DAYS = env.int("OIDC_TOKEN_DAYS", 7)

# The API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "gpu.api.common.authentication.BearerToken",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["gpu.api.common.authentication.SignedIn"],
    "DEFAULT_THROTTLE_CLASSES": ["gpu.api.common.rate_limits.PerMinute"],
    "DEFAULT_PARSER_CLASSES": ["gpu.api.common.formats.JsonBody"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "gpu.api.common.formats.OneFormat",
    "DEFAULT_PAGINATION_CLASS": "gpu.api.common.lists.CursorPaging",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_SCHEMA_CLASS": "gpu.api.common.schema.Schema",
    "EXCEPTION_HANDLER": "gpu.api.common.problems.handle",
    "URL_FORMAT_OVERRIDE": None,
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "GPU Portal API",
    "DESCRIPTION": "Launch, follow and release GPU workloads. Errors follow RFC 9457.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {"Boundary": "gpu.api.catalog.products.BOUNDARIES"},
    # The page draws only the routes that are in view, so the browser's own search misses most.
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "filter": True},
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

# Celery. A message is only a hint that a row needs attention. The periodic resync re-sends lost
# work, so there are no late acknowledgements, retries or stored results.

CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "socket_connect_timeout": 2,
    "socket_timeout": 10,
    "socket_keepalive": True,
}
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_CONCURRENCY = 16
# A thread's acknowledgement waits for the main loop's next iteration, so a prefetch limit would
# stall a burst for a second at a time.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULE = {
    "resync": {"task": "gpu.resync", "schedule": 2, "options": {"expires": 10}},
    "check for restore": {
        "task": "gpu.check_for_restore",
        "schedule": 5,
        "options": {"expires": 10},
    },
    "sync log store": {"task": "gpu.sync_log_store", "schedule": 5, "options": {"expires": 10}},
    # A run's teardown removes its upload. This is for the copies that it had to leave.
    "remove upload copies": {
        "task": "gpu.remove_upload_copies",
        "schedule": 15,
        "options": {"expires": 15},
    },
    "close months": {"task": "gpu.close_months", "schedule": 60, "options": {"expires": 60}},
    "sum usage": {"task": "gpu.sum_usage", "schedule": 60, "options": {"expires": 60}},
    "prune": {"task": "gpu.prune", "schedule": 900, "options": {"expires": 600}},
}

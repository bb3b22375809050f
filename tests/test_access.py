"""Every route against every role. A route that is missing from the table fails the last test."""

from collections import defaultdict
from datetime import timedelta

import pytest
from django.db import transaction
from django.urls import URLResolver, get_resolver, resolve, reverse
from django.utils import timezone

from gpu.actions.notices import notify
from gpu.actions.robots import create_robot
from gpu.actions.tokens import create_robot_token, create_token
from gpu.actions.webhooks import create_webhook
from gpu.admin import site
from gpu.models import (
    Actor,
    AuditEvent,
    Budget,
    Delivery,
    Door,
    Exclusion,
    Grant,
    GroupRole,
    Notification,
    ReadyImage,
    Restore,
    Webhook,
)
from gpu.models.restores import standing
from gpu.rules.notices import Topic
from tests.support.holds import held

#: The workload and the token in the table are `tenant`'s. `lead` is the project's admin.
ROLES = ["anonymous", "outsider", "viewer", "teammate", "tenant", "lead", "operator"]

#: One letter for each role: . allowed, a asked to sign in, F forbidden, N not found.
PUBLIC, SIGNED_IN, PROJECT = ".......", "a......", "aN....."
LAUNCHERS, MANAGERS, ADMINS = "aNF....", "aNFF...", "aNFFF.."
OPERATORS, OPERATORS_ONLY_ROUTE, OWNER = "aNFFFF.", "aFFFFF.", "aNNN.NN"

SIGN_OUT = "POST /accounts/logout/"
W = "/workloads/{workload}"
ROBOT = "robots/robot.lab.ci"
PAGES = {
    "GET /": SIGNED_IN,
    "GET /projects/": SIGNED_IN,
    "GET /projects/lab/": PROJECT,
    "GET /projects/lab/catalog/": PROJECT,
    "GET /projects/lab/catalog/v100-shared-8g/": LAUNCHERS,
    "POST /projects/lab/catalog/v100-shared-8g/": LAUNCHERS,
    "GET /projects/lab/manifest/": LAUNCHERS,
    "POST /projects/lab/manifest/": LAUNCHERS,
    "GET /projects/lab/workloads/": PROJECT,
    "GET /projects/lab/quota/": PROJECT,
    "POST /projects/lab/quota/": ADMINS,
    "GET /projects/lab/quota/ask/v100-shared-8g/": LAUNCHERS,
    "POST /projects/lab/quota/ask/v100-shared-8g/": LAUNCHERS,
    "POST /projects/lab/grants/{grant}/renew/": LAUNCHERS,
    "POST /projects/lab/requests/{request}/withdraw/": MANAGERS,
    "POST /projects/lab/caps/{cap}/remove/": ADMINS,
    "GET /projects/lab/usage/": PROJECT,
    "GET /projects/lab/secrets/": PROJECT,
    "POST /projects/lab/secrets/": LAUNCHERS,
    "GET /projects/lab/secrets/mine/": MANAGERS,
    "POST /projects/lab/secrets/mine/": MANAGERS,
    "GET /projects/lab/volumes/": PROJECT,
    "POST /projects/lab/volumes/": LAUNCHERS,
    "GET /projects/lab/volumes/data/": PROJECT,
    "POST /projects/lab/volumes/data/": MANAGERS,
    f"GET {W}/again/": LAUNCHERS,
    f"POST {W}/again/": LAUNCHERS,
    "GET /projects/lab/stream/": PROJECT,
    **{f"GET /projects/lab/{part}/": PROJECT for part in ("members", "robots", "groups")},
    **{f"POST /projects/lab/{part}/": ADMINS for part in ("members", "robots", "groups")},
    **{
        f"{m} /projects/lab/{part}/": ADMINS
        for m in ("GET", "POST")
        for part in ("members/viewer", ROBOT, ROBOT + "/{robot_token}/revoke")
    },
    "GET /projects/lab/utilisation/": PROJECT,
    "GET /utilisation/": OPERATORS_ONLY_ROUTE,
    **{f"{m} {W}/switch/?product=v100-shared-8g": MANAGERS for m in ("GET", "POST")},
    f"GET {W}/": PROJECT,
    f"GET {W}/log/": PROJECT,
    f"GET {W}/manifest/": PROJECT,
    # This workload has no port. tests/gateway has the same table for those that do.
    f"GET {W}/open/": "aN" + 5 * "(409)",
    f"GET {W}/shell/": "aNFF.FF",
    **{
        f"{m} {W}/{verb}/": MANAGERS
        for m in ("GET", "POST")
        for verb in ("edit", "stop", "release")
    },
    f"POST {W}/start/": MANAGERS,
    **{f"{m} /projects/lab/webhooks/": ADMINS for m in ("GET", "POST")},
    **{f"{m} /projects/lab/webhooks/{{webhook}}/": ADMINS for m in ("GET", "POST")},
    **{f"GET /notifications/{part}": SIGNED_IN for part in ("", "count/", "settings/", "stream/")},
    **{f"POST /notifications/{part}": SIGNED_IN for part in ("", "settings/")},
    f"GET {W}/extend/": MANAGERS,
    f"POST {W}/snooze/": MANAGERS,
    "GET /tokens/": SIGNED_IN,
    "POST /tokens/": SIGNED_IN,
    "GET /tokens/{token}/revoke/": OWNER,
    "POST /tokens/{token}/revoke/": OWNER,
    "GET /accounts/login/": PUBLIC,
    SIGN_OUT: PUBLIC,
    "GET /accounts/inactive/": PUBLIC,
    "GET /accounts/password/": SIGNED_IN,
    "GET /accounts/password/set/": SIGNED_IN,
    # No provider is configured here.
    "POST /accounts/sso/": "NNNNNNN",
    "GET /accounts/sso/callback/": "NNNNNNN",
    "GET /healthz": PUBLIC,
    "GET /readyz": PUBLIC,
    "GET /metrics": "aaaaaaa",
}
API = {
    "GET /products/": SIGNED_IN,
    "GET /products/v100-shared-8g/": SIGNED_IN,
    "POST /products/": OPERATORS_ONLY_ROUTE,
    "PATCH /products/v100-shared-8g/": OPERATORS_ONLY_ROUTE,
    "GET /clusters/": OPERATORS_ONLY_ROUTE,
    # The cast's cluster cannot be reached, so whoever gets past the guard is told that.
    "GET /clusters/main/proposals/": "aFFFFF(503)",
    "GET /clusters/main/": OPERATORS_ONLY_ROUTE,
    "PATCH /clusters/main/": OPERATORS_ONLY_ROUTE,
    "GET /clusters/main/doctor/": OPERATORS_ONLY_ROUTE,
    "GET /clusters/main/config/": OPERATORS_ONLY_ROUTE,
    "GET /overview/": OPERATORS_ONLY_ROUTE,
    "GET /restore/": "aFFFFFN",
    "POST /restore/accept/": "aFFFFF(409)",
    "GET /nodes/": OPERATORS_ONLY_ROUTE,
    "GET /metrics-sources/": OPERATORS_ONLY_ROUTE,
    # The cast's one cluster has a source already.
    "POST /metrics-sources/": "aFFFFF(400)",
    **{f"{m} /metrics-sources/main/": OPERATORS_ONLY_ROUTE for m in ("GET", "PATCH", "DELETE")},
    "GET /utilisation/": OPERATORS_ONLY_ROUTE,
    "GET /projects/lab/utilisation/": PROJECT,
    f"GET {W}/utilisation/": PROJECT,
    "GET /right-sizing/": SIGNED_IN,
    "GET /right-sizing/?project=lab": PROJECT,
    f"POST {W}/switch/": MANAGERS,
    "POST /clusters/": OPERATORS_ONLY_ROUTE,
    "GET /ready-images/": SIGNED_IN,
    "POST /ready-images/": OPERATORS_ONLY_ROUTE,
    "PATCH /ready-images/{image}/": OPERATORS_ONLY_ROUTE,
    "DELETE /ready-images/{image}/": OPERATORS_ONLY_ROUTE,
    "GET /projects/": SIGNED_IN,
    "POST /projects/": OPERATORS_ONLY_ROUTE,
    "GET /projects/lab/": PROJECT,
    "PATCH /projects/lab/": OPERATORS,
    "GET /projects/lab/entitlements/": PROJECT,
    "GET /projects/lab/members/": PROJECT,
    "POST /projects/lab/members/": ADMINS,
    "GET /projects/lab/members/viewer/": PROJECT,
    "PATCH /projects/lab/members/viewer/": ADMINS,
    "DELETE /projects/lab/members/viewer/": ADMINS,
    "POST /projects/lab/members/viewer/follow-groups/": ADMINS,
    **{f"GET /projects/lab/{part}/": PROJECT for part in ("robots", "groups", "exclusions")},
    **{f"POST /projects/lab/{part}/": ADMINS for part in ("robots", "groups")},
    **{f"{m} /projects/lab/groups/{{group}}/": ADMINS for m in ("PATCH", "DELETE")},
    "DELETE /projects/lab/exclusions/outsider/": ADMINS,
    **{f"{m} /projects/lab/{ROBOT}/tokens/": ADMINS for m in ("GET", "POST")},
    f"DELETE /projects/lab/{ROBOT}/tokens/{{robot_token}}/": ADMINS,
    **{f"POST /projects/lab/{verb}/": OPERATORS for verb in ("archive", "restore")},
    **{f"{m} /users/": OPERATORS_ONLY_ROUTE for m in ("GET", "POST")},
    **{f"{m} /users/viewer/": OPERATORS_ONLY_ROUTE for m in ("GET", "PATCH")},
    **{f"POST /users/viewer/{v}/": OPERATORS_ONLY_ROUTE for v in ("disable", "enable", "remove")},
    "GET /projects/lab/secrets/": PROJECT,
    "POST /projects/lab/secrets/": LAUNCHERS,
    "PUT /projects/lab/secrets/mine/": MANAGERS,
    "DELETE /projects/lab/secrets/mine/": MANAGERS,
    f"POST {W}/again/": LAUNCHERS,
    "GET /projects/lab/volumes/": PROJECT,
    "POST /projects/lab/volumes/": LAUNCHERS,
    "GET /projects/lab/volumes/data/": PROJECT,
    "PATCH /projects/lab/volumes/data/": MANAGERS,
    "DELETE /projects/lab/volumes/data/?confirm=data": MANAGERS,
    "GET /grants/": SIGNED_IN,
    "POST /grants/": OPERATORS_ONLY_ROUTE,
    "GET /grants/{grant}/": PROJECT,
    "PATCH /grants/{grant}/": OPERATORS,
    "POST /grants/{grant}/revoke/": OPERATORS,
    "POST /grants/preview/": OPERATORS_ONLY_ROUTE,
    **{f"POST /grants/{{grant}}/{verb}/": OPERATORS for verb in ("impact", "renew")},
    "GET /grant-requests/": SIGNED_IN,
    "POST /grant-requests/": LAUNCHERS,
    "POST /grant-requests/renewal/": LAUNCHERS,
    "GET /grant-requests/{request}/": PROJECT,
    **{f"POST /grant-requests/{{request}}/{v}/": OPERATORS for v in ("approve", "deny", "impact")},
    "POST /grant-requests/{request}/withdraw/": MANAGERS,
    "GET /projects/lab/caps/": PROJECT,
    "POST /projects/lab/caps/": ADMINS,
    "DELETE /projects/lab/caps/{cap}/": ADMINS,
    **{f"GET /{name}/": SIGNED_IN for name in ("usage", "ledger", "prices", "budgets")},
    "GET /usage/?project=lab&format=csv": PROJECT,
    "POST /prices/": OPERATORS_ONLY_ROUTE,
    "DELETE /prices/{price}/": OPERATORS_ONLY_ROUTE,
    "POST /budgets/": OPERATORS_ONLY_ROUTE,
    "GET /budgets/lab/": PROJECT,
    "DELETE /budgets/lab/": OPERATORS,
    "GET /workloads/": SIGNED_IN,
    "POST /workloads/": LAUNCHERS,
    "POST /workloads/preview/": LAUNCHERS,
    "POST /manifests/check/": LAUNCHERS,
    f"GET {W}/": PROJECT,
    f"PATCH {W}/": MANAGERS,
    **{f"GET {W}/{part}/": PROJECT for part in ("events", "runs", "logs", "manifest")},
    f"GET {W}/logs/stream/": PROJECT,
    **{f"POST {W}/{verb}/": MANAGERS for verb in ("start", "stop", "release")},
    f"GET {W}/forecast/": PROJECT,
    # It is stopped, so whoever gets past the guard is told that there is nothing to put off.
    **{f"POST {W}/{verb}/": "aNFF" + "(409)" * 3 for verb in ("extend", "snooze")},
    "GET /tokens/": SIGNED_IN,
    "POST /tokens/": SIGNED_IN,
    "DELETE /tokens/{token}/": OWNER,
    "GET /notifications/": SIGNED_IN,
    "POST /notifications/{notification}/read/": OWNER,
    "POST /notifications/read-all/": SIGNED_IN,
    **{f"{m} /notifications/settings/": SIGNED_IN for m in ("GET", "PATCH")},
    "GET /webhooks/": SIGNED_IN,
    "POST /webhooks/": ADMINS,
    **{f"{m} /webhooks/{{webhook}}/": "aNNNN.." for m in ("GET", "PATCH", "DELETE")},
    **{f"POST /webhooks/{{webhook}}/{verb}/": "aNNNN.." for verb in ("test", "replace-secret")},
    "GET /deliveries/": OPERATORS_ONLY_ROUTE,
    "POST /deliveries/{delivery}/retry/": OPERATORS_ONLY_ROUTE,
    "GET /audit/": OPERATORS_ONLY_ROUTE,
    "GET /projects/lab/audit/": ADMINS,
    "GET /onboarding/export/": OPERATORS_ONLY_ROUTE,
    # It takes a form, and these requests are JSON.
    "POST /onboarding/import/": "aFFFFF(400)",
    "GET /schema/": PUBLIC,
    "GET /docs/": PUBLIC,
    "GET /nowhere/": "NNNNNNN",
}


@pytest.fixture
def ids(cast, settings):
    standing()  # As a worker does once, to record which database this is.
    settings.WEBHOOK_HOSTS = ["hooks.invalid"]
    webhook = Webhook(project=cast.project, url="https://hooks.invalid", topics=["budget"])
    create_webhook(actor=Actor.system(), webhook=webhook)
    words = {"title": "Spent", "body": "", "path": "/", "project": cast.project}
    notify(Topic.BUDGET, key="spent", to=[cast.users["tenant"]], **words)
    sent = {m._meta.model_name: m.objects.get().pk for m in (Webhook, Notification, Delivery)}
    token, _ = create_token(actor=Actor(cast.users["tenant"], Door.WEB), name="mine")
    cast.api().post("/api/v1/projects/lab/secrets/", {"name": "mine", "value": "x"})
    source = {"cluster": "main", "address": "http://prometheus.invalid"}
    cast.api("operator").post("/api/v1/metrics-sources/", source)
    cast.storage()
    cast.volume()
    lead = Actor(cast.users["lead"], Door.WEB)
    robot = create_robot(actor=lead, project=cast.project, name="ci", role="member").user
    Exclusion.objects.create(project=cast.project, user=cast.users["outsider"])
    cast.users["viewer"].identity = "https://id.example viewer"
    cast.users["viewer"].save()
    people = {
        "robot_token": create_robot_token(actor=lead, robot=robot, name="ci")[0].pk,
        "group": GroupRole.objects.create(project=cast.project, group="lab").pk,
    }
    Grant.objects.update(ends_at=timezone.now() + timedelta(days=30))
    held(cast, timezone.now() - timedelta(hours=1), hours=1)
    Budget.objects.create(project=cast.project, gpu_hours=100)
    return {
        "price": cast.product.prices.create(starts_at=timezone.now() + timedelta(days=1)).pk,
        "workload": cast.stopped().pk,
        "grant": cast.grant.pk,
        "token": token.pk,
        "request": cast.ask().pk,
        "image": ReadyImage.objects.create(name="CUDA", image="cuda").pk,
        "cap": cast.project.member_caps.create(product=cast.product, count=2).pk,
        **sent,
        **people,
    }


def body_for(cast, route):
    units = {"project": "lab", "product": cast.product.slug, "count": 1}
    return {
        "POST /grants/preview/": units,
        "POST /clusters/": {"slug": "new", "name": "New", "server": "https://new.invalid"},
        "POST /ready-images/": {"name": "New", "image": "new"},
        f"POST {W}/extend/": {"expires_at": "2099-01-01T00:00:00Z"},
        "POST /grant-requests/": units | {"reason": "Why not"},
        "POST /grant-requests/renewal/": {"grant": cast.grant.pk},
        "POST /grant-requests/{request}/deny/": {"note": "No"},
        "POST /projects/lab/caps/": {"product": cast.product.slug, "count": 1},
        "POST /projects/": {"slug": "new", "name": "New", "cluster": "main"},
        "POST /projects/lab/members/": {"user": "outsider"},
        "POST /grants/": units,
        "POST /workloads/": cast.body("new"),
        "POST /workloads/preview/": cast.body("new"),
        "POST /manifests/check/": {"project": "lab", "manifest": ""},
        "POST /products/": {
            "slug": "new",
            "name": "New",
            "cluster": "main",
            "backend": "whole",
            "gpu_model": "T4",
            "memory_mib": 1,
            "settings": {"node_labels": {"a": "b"}},
        },
        "POST /projects/lab/secrets/": {"name": "new", "value": "x"},
        "PUT /projects/lab/secrets/mine/": {"value": "x"},
        "POST /projects/lab/volumes/": {"name": "new", "size": "1Gi"},
        "POST /prices/": {"product": cast.product.slug, "amount": "1"},
        "POST /budgets/": {"project": "lab", "gpu_hours": 1},
        f"POST {W}/switch/": {"product": cast.product.slug},
        "POST /restore/accept/": {"digest": "0"},
        "POST /tokens/": {"name": "new"},
        "PATCH /notifications/settings/": {"topics": {}},
        "POST /webhooks/": {"project": "lab", "url": "https://hooks.invalid"},
        "POST /projects/lab/robots/": {"name": "new"},
        f"POST /projects/lab/{ROBOT}/tokens/": {"name": "new"},
        "POST /projects/lab/groups/": {"group": "new"},
        "POST /users/": {"username": "new"},
    }.get(route, {})


def verdict(client, method, url, **request):
    """What came of one request, which is then undone. A refusal must have changed nothing."""
    with transaction.atomic():
        audited = AuditEvent.objects.count()
        response = getattr(client, method.lower())(url, **request)
        to_sign_in = "login/?next=" in response.get("Location", "")
        status = 401 if to_sign_in else response.status_code
        assert status < 400 or AuditEvent.objects.count() == audited
        transaction.set_rollback(True)
    return "." if status < 400 else {401: "a", 403: "F", 404: "N"}.get(status, f"({status})")


def verdicts(cast, ids, routes, clients, root="/api/v1"):
    """The table as it comes out for these clients."""
    table = {}
    for route in routes:
        method, url = route.format(**ids).split()
        data = body_for(cast, route) if root else {}
        table[route] = "".join(verdict(client, method, root + url, data=data) for client in clients)
    return table


def test_pages(cast, ids):
    # Signing out ends a session in the client too, so that route has clients of its own.
    for routes in ([SIGN_OUT], PAGES.keys() - {SIGN_OUT}):
        found = verdicts(cast, ids, routes, [cast.browser(who) for who in ROLES], root="")
        assert found == {route: PAGES[route] for route in routes}


def test_api(cast, ids):
    assert verdicts(cast, ids, API, [cast.api(who) for who in ROLES]) == API


def test_a_read_only_token_changes_nothing(cast, ids):
    writes = [route for route in API if not route.startswith("GET")]
    client = cast.api("operator", read_only=True)
    assert verdicts(cast, ids, writes, [client]) == dict.fromkeys(writes, "F")


def test_a_token_for_another_project_finds_nothing_even_for_an_operator(cast, ids):
    private = [route for route in API if API[route].startswith("aN")]
    client = cast.api("operator", project=cast.cluster.projects.get(slug="rival"))
    assert verdicts(cast, ids, private, [client]) == dict.fromkeys(private, "N")


@pytest.mark.parametrize(
    "url",
    [
        *("projects/", "grants/", "grant-requests/", "workloads/", "workloads/?project=lab"),
        *("usage/", "ledger/", "budgets/"),
    ],
)
def test_an_outsiders_lists_hold_nothing_of_the_project(cast, ids, url):
    assert "lab" in cast.api("viewer").get(f"/api/v1/{url}").text
    assert '"lab"' not in cast.api("outsider").get(f"/api/v1/{url}").text


@pytest.mark.parametrize("model", site._registry, ids=lambda model: model.__name__)
def test_the_admin_is_for_operators_alone(cast, ids, model):
    Restore.objects.create(accepted_at=timezone.now())
    browsers = [cast.browser(who) for who in ROLES]
    name, pk = f"admin:gpu_{model._meta.model_name}", model.objects.first().pk
    urls = [
        reverse("admin:index"),
        reverse(f"{name}_changelist"),
        reverse(f"{name}_change", args=[pk]),
    ]
    for url in [*urls, reverse("admin:gpu_product_discover")]:
        assert "".join(verdict(browser, "GET", url) for browser in browsers) == "aaaaaa."
    for url in (reverse(f"{name}_add"), reverse(f"{name}_delete", args=[pk]), *urls):
        assert {verdict(browser, "POST", url) for browser in browsers[:-1]} == {"a"}


def every_view(patterns):
    for pattern in patterns:
        if not isinstance(pattern, URLResolver):
            yield pattern.callback
        elif pattern.namespace != "admin":
            yield from every_view(pattern.url_patterns)


def test_every_route_is_in_the_table():
    ids = defaultdict(int, workload="00000000-0000-0000-0000-000000000000")
    routes = [*PAGES, *(route.replace(" ", " /api/v1") for route in API)]
    tested = [
        (m.lower(), resolve(url.partition("?")[0]).func)
        for m, url in (r.format_map(ids).split() for r in routes)
    ]
    for view in every_view(get_resolver().url_patterns):
        methods = {method for method, tested_view in tested if tested_view is view}
        assert methods, view
        assert methods >= getattr(view, "actions", {}).keys() - {"head"}, view

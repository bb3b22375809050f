"""Every page and list that reads only the database, as a project's admin or an operator sees it.

They come from the table of routes and from the admin's own, so a new one cannot be left out.
"""

from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from gpu.actions.projects.tokens import create_token
from gpu.admin import site
from gpu.models import Actor, Allocation, Channel, Run, User
from tests.support.web.routes import API, PAGES, ROBOT, ROLES, SIGNED_IN, W

#: By a part of the route, or of the name of an admin page.
LEFT_OUT = {
    "reads the cluster": ["/log/", "/logs/", "proposals", "doctor", "discover"],
    "leads to a pod": ["/open/", "/shell/", "/files/"],
    "stays open": ["/stream/"],
    "is a download of every row": ["export", "download", "/api/v1/statements/"],
    "describes the code, not the data": ["/schema/", "/docs/", "jsi18n"],
    "needs a fresh count of the hardware": ["/availability/"],
    "exists only after a restore": ["restore"],
    "is a step of signing in or out": ["/sso/", "/password/set/", "login", "logout"],
    "only redirects or refuses": ["/nowhere/", "view_on_site", "admin:password_change"],
}
#: Beyond each route as it opens. `{past}` is a finished workload.
_TENANTS = [
    *(f"/projects/lab/workloads/?show={view}" for view in ("mine", "finished", "all")),
    "/projects/lab/workloads/?show=all&page=20",
    "/projects/lab/workloads/?show=all&q=past&sort=-running",
    "/projects/lab/usage/?from={a_year_ago}",
    "/projects/lab/utilisation/?period=30d",
    "/workloads/{past}/",
    *(f"/api/v1/workloads/?project=lab&state={state}" for state in ("running", "failed")),
    "/api/v1/workloads/?project=lab&name=absent",
]
_OPERATORS = [
    "/",
    "/projects/",
    *(f"/api/v1/workloads/?{query}" for query in ("state=running", "owner=tenant", "name=absent")),
    "/api/v1/workloads/?flagged=true",
    "/api/v1/ledger/?project=lab",
    "/api/v1/usage/?group_by=department,month",
    "/admin/gpu/hold/?from={a_year_ago}",
    "/utilisation/?period=30d",
    "/api/v1/audit/?search=launch",
    "/admin/gpu/workload/?state__exact=running",
    *(f"/admin/gpu/{name}/?q=absent" for name in ("workload", "hold/intervals", "auditevent")),
    *(f"/admin/gpu/project/{{project}}/{verb}/" for verb in ("change", "delete")),
]
_ADMIN_ARGUMENTS = {
    "app_list": ("gpu/", None),
    "autocomplete": ("autocomplete/", "app_label=gpu&model_name=membership&field_name=user&term=p"),
}


@dataclass(frozen=True)
class Page:
    #: The same at any size.
    name: str
    url: str
    headers: dict[str, str]

    def count_queries(self):
        client = Client(headers={"Host": "localhost"})
        client.cookies.load(self.headers.get("Cookie", ""))
        others = {name: value for name, value in self.headers.items() if name != "Cookie"}
        with CaptureQueriesContext(connection) as queries:
            status = client.get(self.url, headers=others).status_code
        assert status in (200, 302), f"{self.name} answered {status}"
        return len(queries)


def every_page(project):
    """For a project that has its belongings and a past."""
    users = {
        "tenant": project.memberships.filter(role="admin").earliest("pk").user,
        "operator": User.objects.get(username="operator"),
    }
    keys = {who: _credentials(user) for who, user in users.items()}
    fill = _filler(project, users["tenant"])
    found = [(who, route, fill(route)) for who, route in _routes()]
    found += [("operator", name, url) for name, url in _admin_pages()]
    return [
        Page(f"{name} ({who})", url, _headers(url, *keys[who]))
        for who, name, url in found
        if not any(part in name for parts in LEFT_OUT.values() for part in parts)
    ]


def _routes():
    for root, table in (("", PAGES), ("/api/v1", API)):
        for route, verdicts in table.items():
            method, path = route.split()
            if method == "GET":
                is_tenants = "." in verdicts[ROLES.index("tenant") : ROLES.index("operator")]
                yield "tenant" if is_tenants else "operator", root + path
                # The same list holds every project's rows when an operator asks.
                if root and verdicts == SIGNED_IN:
                    yield "operator", root + path
    yield from (("tenant", route) for route in _TENANTS)
    yield from (("operator", route) for route in _OPERATORS)


def _filler(project, admin):
    workloads, robot = project.workloads.order_by("created_at"), project.robots.earliest("pk")
    live = workloads.holding().earliest("name")
    endpoint = project.endpoints.earliest("pk")
    ids = {
        "project": project.pk,
        "workload": live.pk,
        "past": workloads.filter(state="succeeded").last().pk,
        "a_year_ago": Run.objects.earliest("admitted_at").admitted_at.date(),
        "month": f"{timezone.now() - timedelta(days=45):%Y-%m}",
        "array": project.arrays.earliest("created_at").pk,
        "upload": project.uploads.earliest("created_at").pk,
        "key": endpoint.keys.earliest("pk").pk,
        "grant": project.grants.earliest("pk").pk,
        "allocation": Allocation.objects.earliest("pk").pk,
        "request": project.requests.earliest("pk").pk,
        "booking": project.bookings.earliest("pk").pk,
        "window": project.cluster.maintenance_windows.earliest("pk").pk,
        "webhook": project.webhooks.earliest("pk").pk,
        "token": admin.tokens.earliest("pk").pk,
        "robot_token": robot.tokens.earliest("pk").pk,
    }
    names = {
        f"{W}/edit/": f"/workloads/{workloads.filter(state='stopped').last().pk}/edit/",
        ROBOT: f"robots/{robot}",
        "/lab/": f"/{project}/",
        "=lab": f"={project}",
        "/main/": f"/{project.cluster}/",
        "/viewer/": f"/{project.secrets.earliest('pk').owner}/",
        **dict.fromkeys(["/mine/", "/personal/"], f"/{project.secrets.earliest('pk').name}/"),
        "/chat/": f"/{endpoint}/",
        "/data/": f"/{project.volumes.earliest('created_at').name}/",
    }

    def fill(route):
        for theirs, ours in names.items():
            route = route.replace(theirs, ours)
        return route.format(**ids)

    return fill


def _admin_pages():
    for pattern in site.get_urls():
        if name := getattr(pattern, "name", None):
            if name in _ADMIN_ARGUMENTS:
                path, query = _ADMIN_ARGUMENTS[name]
                yield f"admin:{name}", f"/admin/{path}?{query or ''}"
            else:
                yield (
                    f"admin:{name}",
                    "" if pattern.pattern.regex.groups else reverse(f"admin:{name}"),
                )
    for model, admin in site._registry.items():
        rows = model.objects.order_by("pk")
        # The oldest of these may be deleted by retention while the pages are being timed.
        row = rows.last() if model.__name__ in ("Delivery", "AuditEvent") else rows.first()
        for pattern in admin.get_urls():
            verb = (pattern.name or "").rpartition("_")[2]
            can = {"add": admin.can_add, "delete": admin.can_remove, "": False}.get(verb, True)
            arguments = [row and row.pk] * pattern.pattern.regex.groups
            if can and None not in arguments:
                yield f"admin:{pattern.name}", reverse(f"admin:{pattern.name}", args=arguments)


def _credentials(user):
    return sign_in(user), create_token(actor=Actor(user, Channel.SYSTEM), name="pages", days=1)[1]


def sign_in(user):
    """The `Cookie` header of a new session."""
    (client := Client()).force_login(user)
    return f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"


def _headers(url, cookie, token):
    if url == "/metrics":
        return {"Authorization": f"Bearer {settings.METRICS_TOKEN}"}
    return {"Authorization": f"Bearer {token}"} if url.startswith("/api/") else {"Cookie": cookie}

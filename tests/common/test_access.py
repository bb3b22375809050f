"""Every route against every role."""

import re
from collections import defaultdict

import pytest
from django.urls import URLResolver, get_resolver, resolve, reverse
from django.utils import timezone

from gpu.admin import site
from gpu.models import (
    Project,
    Restore,
)
from tests.support.plugins.visits import body_for, request_result
from tests.support.web.routes import (
    API,
    FOR_A_MANAGER,
    FOR_A_MANAGER_ON_PAGES,
    PAGES,
    ROLES,
    SIGN_OUT,
)

DEPARTMENT_ROLES = ["manager", "other-manager"]


def with_managers(routes, exceptions):
    """Return the table with the outcomes of `DEPARTMENT_ROLES` after those of `ROLES`."""
    assert exceptions.keys() <= routes.keys()
    return {
        route: outcomes + exceptions.get(route, 2 * re.findall(r"\(\d+\)|.", outcomes)[1])
        for route, outcomes in routes.items()
    }


def access_table(cast, ids, routes, clients, root="/api/v1"):
    """Request each route with each client, and return the outcomes by route."""
    table = {}
    for route in routes:
        method, url = route.format(**ids).split()
        data = body_for(cast, route) if root else {}
        table[route] = "".join(
            request_result(client, method, root + url, data=data) for client in clients
        )
    return table


@pytest.mark.slow
def test_each_page_allows_only_the_expected_roles(cast, ids):
    expected = with_managers(PAGES, FOR_A_MANAGER_ON_PAGES)
    # Signing out ends a session in the client too, so that route has clients of its own.
    for routes in ([SIGN_OUT], PAGES.keys() - {SIGN_OUT}):
        browsers = [cast.browser(who) for who in (*ROLES, *DEPARTMENT_ROLES)]
        found = access_table(cast, ids, routes, browsers, root="")
        assert found == {route: expected[route] for route in routes}


@pytest.mark.slow
def test_each_api_route_allows_only_the_expected_roles(cast, ids):
    clients = [cast.api(who) for who in (*ROLES, *DEPARTMENT_ROLES)]
    assert access_table(cast, ids, API, clients) == with_managers(API, FOR_A_MANAGER)


@pytest.mark.slow
def test_a_private_project_hides_a_members_things_on_every_route(cast, ids):
    """A classmate finds nothing of `tenant`'s, and no page or list names it or them."""
    cast.project.workloads.standalone().filter(pk=ids["workload"]).update(name="thesis")
    cast.project.arrays.update(name="thesis")
    # Sharing a secret is its owner's own choice, and shows who they are.
    cast.project.secrets.filter(shared=True).update(owner=cast.users["lead"])
    cast.project.member_caps.create(product=cast.product, user=cast.users["tenant"], count=1)
    Project.objects.update(private=True)
    theirs = ("{workload}", "{array}", "{upload}", "/volumes/data/", "{request}", "/chat/")
    theirs += ("{booking}",)
    telltales = re.compile(rf"thesis|\btenant\b|A deadline|{ids['workload']}|{ids['array']}")
    for root, table, client in (("", PAGES, cast.browser), ("/api/v1", API, cast.api)):
        hidden = [route for route in table if any(part in route for part in theirs)]
        classmate = client("teammate")
        assert access_table(cast, ids, hidden, [classmate], root) == dict.fromkeys(hidden, "N")
        reads = [route for route in hidden if route.startswith("GET")]
        by_admin = {r: re.findall(r"\(\d+\)|.", table[r])[ROLES.index("lead")] for r in reads}
        assert access_table(cast, ids, reads, [client("lead")], root) == by_admin
        for route in table.keys() - hidden:
            method, url = route.format(**ids).split()
            if method == "GET" and not re.search("/(stream|schema|docs)/", url):
                assert not telltales.findall(classmate.get(root + url).text), route


def test_a_read_only_token_changes_nothing(cast, ids):
    writes = [route for route in API if not route.startswith("GET")]
    client = cast.api("operator", read_only=True)
    assert access_table(cast, ids, writes, [client]) == dict.fromkeys(writes, "F")


def test_a_token_for_another_project_finds_nothing_even_for_an_operator(cast, ids):
    private = [route for route in API if API[route].startswith("aN")]
    client = cast.api("operator", project=cast.cluster.projects.get(slug="rival"))
    assert access_table(cast, ids, private, [client]) == dict.fromkeys(private, "N")


def test_an_outsiders_lists_hold_nothing_of_the_project(cast, ids):
    viewer, outsider = cast.api("viewer"), cast.api("outsider")
    manager, other_manager = map(cast.api, DEPARTMENT_ROLES)
    for url in [
        *("projects/", "grants/", "grant-requests/", "workloads/", "workloads/?project=lab"),
        *("usage/", "ledger/", "budgets/", "arrays/", "bookings/"),
    ]:
        assert "lab" in viewer.get(f"/api/v1/{url}").text, url
        assert '"lab"' not in outsider.get(f"/api/v1/{url}").text, url
        is_work = url.startswith(("workloads", "arrays"))
        assert ('"lab"' in manager.get(f"/api/v1/{url}").text) != is_work, url
        assert '"lab"' not in other_manager.get(f"/api/v1/{url}").text, url


@pytest.mark.slow
def test_the_admin_is_for_operators_alone(cast, ids):
    Restore.objects.create(accepted_at=timezone.now())
    browsers = [cast.browser(who) for who in (*DEPARTMENT_ROLES, *ROLES)]
    names = ["index", "gpu_product_discover", "forecasts"]
    pages, forms = [reverse(f"admin:{name}") for name in names], []
    for model in site._registry:
        name, pk = f"admin:gpu_{model._meta.model_name}", model.objects.first().pk
        pages += [reverse(f"{name}_changelist"), reverse(f"{name}_change", args=[pk])]
        forms += [reverse(f"{name}_add"), reverse(f"{name}_delete", args=[pk])]
    for url in pages:
        assert (
            "".join(request_result(browser, "GET", url) for browser in browsers) == "aaaaaaaa."
        ), url
    for url in pages + forms:
        assert {request_result(browser, "POST", url) for browser in browsers[:-1]} == {"a"}, url


def every_view(patterns):
    for pattern in patterns:
        if not isinstance(pattern, URLResolver):
            yield pattern.callback
        elif pattern.namespace != "admin":
            yield from every_view(pattern.url_patterns)


def test_every_route_is_in_the_table():
    ids = defaultdict(int, workload="00000000-0000-0000-0000-000000000000")
    ids["array"] = ids["workload"]
    ids["upload"] = ids["workload"]
    routes = [*PAGES, *(route.replace(" ", " /api/v1") for route in API)]
    tested = [
        (m.lower(), resolve(url.partition("?")[0]).func)
        for m, url in (r.format_map(ids).split() for r in routes)
    ]
    for view in every_view(get_resolver().url_patterns):
        methods = {method for method, tested_view in tested if tested_view is view}
        assert methods, view
        assert methods >= getattr(view, "actions", {}).keys() - {"head"}, view

import re
from datetime import UTC, datetime

import pytest
from django.db import connection, transaction

from gpu.actions.catalog.clusters import save_cluster
from gpu.models import Actor, ApiToken, AuditEvent, Cluster, Secret, User, Webhook
from tests.support.plugins.visits import body_for
from tests.support.web.routes import API, PAGES, SIGN_OUT

ROUTE, ADMIN = "/api/v1/audit/", "/admin/gpu/auditevent/"
PASSWORD = "a-long-pass-phrase"
#: Reading a notification, and the time of a token's last use, are nobody else's business.
_WRITE = re.compile(
    r'(INSERT INTO|UPDATE|DELETE FROM) "gpu_(?!notification"|apitoken" SET "last_used_at")(\w+)"'
)


def events(client, url=ROUTE, **query):
    response = client.get(url, query)
    assert response.status_code == 200, response.text
    return response.json()["results"]


@pytest.mark.slow
def test_every_route_that_writes_leaves_an_event(cast, ids):
    changes = {"PATCH /grants/{grant}/": {"count": 3}, "PATCH /projects/lab/": {"name": "New"}}
    doors = [
        (API, "/api/v1", cast.api("operator")),
        (PAGES, "", cast.browser("root")),
    ]
    wrote, changed = {}, set()

    def note_changes(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        if (write := _WRITE.match(sql)) and context["cursor"].rowcount:
            changed.add(write[2])
        return result

    for table, root, client in doors:
        for route in table.keys() - {SIGN_OUT}:
            method, url = route.format(**ids).split()
            body = changes.get(route) or body_for(cast, route)
            if method == "GET" or (body and not root and "secrets" not in url):
                continue
            changed.clear()
            with transaction.atomic(), connection.execute_wrapper(note_changes):
                getattr(client, method.lower())(root + url, data=body)
                transaction.set_rollback(True)
            # Saving a row as it is changes nothing, though it asks for quotas to be checked.
            if body or method != "PATCH":
                wrote[root, route] = set(changed)
    assert sum(map(bool, wrote.values())) > 20
    assert [route for route, tables in wrote.items() if tables and "auditevent" not in tables] == []


def test_an_event_has_the_actor_action_channel_and_old_and_new_values(cast):
    operator = cast.api("operator")
    operator.patch(f"/api/v1/grants/{cast.grant.pk}/", {"count": 5, "note": "<b>Größe</b>"})
    cast.api("lead").delete("/api/v1/projects/lab/members/viewer/")
    (change,) = events(operator, action="grant.change")
    assert (change["actor"], change["door"], change["project"]) == ("operator", "api", "lab")
    assert change["before"] == {"count": 2, "note": ""}
    assert change["after"] == {"count": 5, "note": "<b>Größe</b>"}
    (removal,) = events(operator, action="membership.delete")
    assert removal["before"] == {
        "project": "lab",
        "user": "viewer",
        "role": "viewer",
        "from_group": False,
        "ends_at": None,
        "gpu_hours": None,
        "review_at": None,
    }
    admin = cast.browser("operator")
    assert "count: 2 → 5" in admin.get(ADMIN).text
    detail = admin.get(f"{ADMIN}{change['id']}/change/").text
    assert "<td>2</td><td>5</td>" in detail
    assert "&lt;b&gt;Größe" in detail


@pytest.mark.parametrize(
    ("query", "targets"),
    [
        ({"actor": "ann"}, "c a"),
        ({"actor": "ann", "action": "grant.revoke"}, "c"),
        ({"project": "old", "door": "web"}, "b"),
        ({"from": "2020-01-02T09:00:00+09:00", "to": "2020-01-03T00:00:00Z"}, "b"),
        ({"search": "REVOKE ann"}, "c"),
        ({"search": "llama-7b"}, "b"),
        ({"search": "größe"}, "b"),
        ({"search": "'); & !:* \\"}, ""),
    ],
)
def test_the_api_and_the_admin_filter_events_alike(cast, query, targets):
    rows = [
        ("a", "ann", "api", "grant.create", {}),
        ("b", "bob", "web", "workload.edit", {"name": "my-llama-7b", "note": "Größe"}),
        ("c", "ann", "admin", "grant.revoke", {}),
    ]
    for day, (target, actor, door, action, before) in enumerate(rows, 1):
        who = {"at": datetime(2020, 1, day, tzinfo=UTC), "actor": actor, "door": door}
        AuditEvent.objects.create(**who, action=action, project="old", target=target, before=before)
    assert [event["target"] for event in events(cast.api("operator"), **query)] == targets.split()
    in_admin = {"search": "q", "from": "since", "to": "until"}
    admin_query = {in_admin.get(name, name): value for name, value in query.items()}
    listed = cast.browser("operator").get(ADMIN, admin_query).context["cl"].result_list
    assert [event.target for event in listed] == targets.split()


@pytest.mark.parametrize("query", [{"from": "2027-03-04T10:00"}, {"door": "x"}, {"actor": "\0"}])
def test_a_bad_filter_is_a_field_error(cast, query):
    assert list(cast.api("operator").get(ROUTE, query).json()["errors"]) == list(query)


def test_the_admin_explains_an_ambiguous_date(cast):
    assert "year first" in cast.browser("operator").get(ADMIN, {"since": "03/04/2027"}).text


def test_a_projects_admin_reads_only_that_projects_events(cast):
    earlier = {"at": datetime(2020, 1, 1, tzinfo=UTC), "project": "lab"}
    AuditEvent.objects.create(**earlier, action="project.delete")
    found = events(cast.api("lead"), "/api/v1/projects/lab/audit/")
    assert [event["action"] for event in found] == ["grant.create", "project.create"]
    assert events(cast.api("lead"), "/api/v1/projects/lab/audit/", project="rival") == []


def test_sign_ins_are_recorded_and_no_password_is(cast):
    tenant, browser = cast.users["tenant"], cast.browser("anonymous")
    tenant.set_password(PASSWORD)
    tenant.save()
    for login, password in [(PASSWORD, "tenant"), ("tenant", "wrong"), ("tenant", PASSWORD)]:
        browser.post("/accounts/login/", {"login": login, "password": password})
    new = dict.fromkeys(["password1", "password2"], f"{PASSWORD}-2")
    browser.post("/accounts/password/", {"oldpassword": PASSWORD, **new})
    browser.post("/accounts/logout/")
    trail = AuditEvent.objects.filter(door="web").order_by("id")
    assert list(trail.values_list("actor", "action", "target")) == [
        ("not signed in", "user.sign_in_failed", "an unknown name"),
        ("not signed in", "user.sign_in_failed", "tenant"),
        ("tenant", "user.sign_in", "tenant"),
        ("tenant", "user.change_password", "tenant"),
        ("tenant", "user.sign_out", "tenant"),
    ]
    assert [event.data for event in trail] == [{"address": "127.0.0.1"}] * 5


def test_the_admins_password_and_sign_out_links_are_audited(cast):
    operator = cast.browser("operator")
    assert operator.get("/admin/password_change/").url == "/accounts/password/"
    operator.post("/admin/logout/")
    assert str(AuditEvent.objects.first()) == "operator: user.sign_out operator"


def test_no_secret_gets_into_an_event_in_the_clear_or_encrypted(cast, settings):
    settings.WEBHOOK_HOSTS = ["hooks.invalid"]
    api, root, secrets = cast.api("lead"), cast.browser("root"), {"hush"}

    def remember():
        for model, field in [
            *((Secret, "sealed_value"), (Cluster, "sealed_credentials"), (User, "password")),
            *((Webhook, "sealed_secret"), (ApiToken, "digest"), (ApiToken, "hint")),
        ]:
            secrets.update(filter(None, model.objects.values_list(field, flat=True)))

    api.post("/api/v1/projects/lab/secrets/", {"name": "key", "value": "hush"})
    hook = api.post("/api/v1/webhooks/", {"project": "lab", "url": "https://hooks.invalid/hush"})
    token = api.post("/api/v1/tokens/", {"name": "ci"}).json()
    workload = cast.stopped(env={"KEY": "hush"}, command="echo hush")
    for value in ("hush-one-long", "hush-two-long"):
        remember()
        api.put("/api/v1/projects/lab/secrets/key/", {"value": value})
        api.patch(f"/api/v1/workloads/{workload.pk}/", {"env": {"KEY": value}})
        api.post(f"/api/v1/webhooks/{hook.json()['id']}/replace-secret/")
        save_cluster(actor=Actor.system(), cluster=cast.cluster, credentials=value)
        passwords = dict.fromkeys(["password1", "password2"], value)
        root.post(f"/admin/gpu/user/{cast.users['viewer'].pk}/password/", passwords)
    remember()
    for url in (
        "projects/lab/secrets/key",
        f"webhooks/{hook.json()['id']}",
        f"tokens/{token['id']}",
    ):
        assert api.delete(f"/api/v1/{url}/").status_code == 204

    changed = {"secret.change", "workload.edit", "webhook.change", "cluster.change", "user.change"}
    assert changed <= set(AuditEvent.objects.values_list("action", flat=True))
    trail = str(list(AuditEvent.objects.values()))
    assert [each for each in (*secrets, "whsec_", token["token"]) if each in trail] == []

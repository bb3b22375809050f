import json
from datetime import timedelta

import pytest
from django.utils import timezone

from gpu.admin.projects.projects import MEMBER_ROWS
from gpu.backends import BACKENDS
from gpu.models import AuditEvent, Cluster, Grant, Membership, Product, Project, User
from gpu.models.encryption import decrypt
from tests.support.web.admin import agree, change_url, errors, filled, submit

SECRET = "a-very-secret-token"


@pytest.fixture
def operator(cast):
    return cast.browser("operator")


def test_credentials_are_encrypted_and_never_shown_again(cast, operator):
    url = change_url(cast.cluster)
    refused = submit(operator, url, credentials=SECRET, name="")
    assert list(errors(refused)) == ["name"]
    submit(operator, url, credentials=SECRET)
    submit(operator, url, name="Renamed")

    sealed = Cluster.objects.get().sealed_credentials
    assert json.loads(decrypt(sealed)) == {"token": SECRET}
    visible = refused.text + operator.get(url).text + str(list(AuditEvent.objects.values()))
    assert SECRET not in sealed + visible
    assert sealed not in visible


def test_credentials_are_cleared_when_their_address_changes(cast, operator):
    submit(operator, change_url(cast.cluster), credentials=SECRET)
    submit(operator, change_url(cast.cluster), server="https://elsewhere.invalid")
    assert Cluster.objects.get().sealed_credentials == ""


@pytest.mark.parametrize(
    "changes",
    [
        {"credentials": "not: a kubeconfig"},
        {"server": "http://plain.invalid"},
        {"server": ""},
        {"ca_certificate": "not PEM"},
        {"trouble_timeout": "0"},
        {"trouble_timeout": "2:30"},
    ],
    ids=str,
)
def test_a_bad_cluster_is_refused_on_its_field(cast, operator, changes):
    assert list(errors(submit(operator, change_url(cast.cluster), **changes))) == list(changes)


def test_the_connection_test_reports_on_the_form(cast, operator):
    response = submit(operator, change_url(cast.cluster), _test="1")
    assert "none are stored" in operator.get(response["Location"]).text


def test_a_project_is_made_with_its_grants_and_members_in_one_form(cast, operator):
    rows = {
        "grants-0-product": cast.product.pk,
        "grants-0-count": 3,
        "memberships-0-user": cast.users["tenant"].pk,
    }
    project = {"slug": "new", "name": "New", "cluster": cast.cluster.pk}
    agree(operator, submit(operator, "/admin/gpu/project/add/", **project, **rows))

    assert cast.launch(project="new").project.namespace == "gpu-new"
    events = AuditEvent.objects.filter(project="new", actor="operator").values_list(
        "action", "door"
    )
    assert set(events) == {(f"{row}.create", "admin") for row in ("project", "grant", "membership")}


def test_a_new_projects_form_has_the_only_cluster_chosen_and_derives_the_slug(cast, operator):
    form = operator.get("/admin/gpu/project/add/").context["adminform"]
    assert form.form["cluster"].value() == cast.cluster.pk
    assert [each["field"].name for each in form.prepopulated_fields] == ["slug"]


def test_a_large_projects_form_links_to_its_members_and_saves_without_them(cast, operator):
    url, link = change_url(cast.project), f'href="/projects/{cast.project}/members/"'
    assert "memberships-0-role" in operator.get(url).text
    crowd = User.objects.bulk_create(User(username=f"u{n}") for n in range(MEMBER_ROWS))
    Membership.objects.bulk_create(Membership(project=cast.project, user=u) for u in crowd)
    members = cast.project.memberships.count()

    page = operator.get(url).text
    assert "memberships-0-role" not in page
    assert link in page
    assert submit(operator, url, name="Crowded").status_code == 302
    assert Project.objects.get(name="Crowded").memberships.count() == members


def test_a_projects_form_leaves_out_grants_that_ended_long_ago_and_keeps_them(cast, operator):
    ago = [timezone.now() - timedelta(days=days) for days in (99, 40, 1)]
    _, recent = (
        cast.project.grants.create(product=cast.product, count=1, starts_at=ago[0], ends_at=end)
        for end in ago[1:]
    )
    grants = operator.get(change_url(cast.project)).context["inline_admin_formsets"][0].formset
    assert [form.instance for form in grants.initial_forms] == [cast.grant, recent]
    assert submit(operator, change_url(cast.project), name="Renamed").status_code == 302
    assert cast.project.grants.filter(revoked_at=None).count() == 3


def test_an_inline_grant_starts_what_is_queued_and_can_be_revoked(cast, operator):
    waiting = [cast.launch(f"w{n}", queue=True) for n in range(3)][-1]
    agree(operator, submit(operator, change_url(cast.project), **{"grants-0-count": 3}))
    waiting.refresh_from_db()
    assert waiting.state == "pending"

    agree(operator, submit(operator, change_url(cast.project), **{"grants-0-revoke": "on"}))
    assert Grant.objects.get().phase == "revoked"


def test_an_actions_refusal_is_shown_on_the_form_and_nothing_is_saved(cast, operator):
    form = {"slug": "new", "name": "New", "cluster": cast.cluster.pk, "quota_mode": "external"}
    response = submit(operator, "/admin/gpu/project/add/", **form)
    assert "name the namespace" in errors(response)["namespace"][0]
    assert not Project.objects.filter(slug="new").exists()


def test_a_product_has_its_back_ends_settings_as_fields_and_its_own_class(cast, operator):
    form = filled(operator.get(change_url(cast.product))) | {
        "slug": "two",
        "cluster": cast.cluster.pk,
    }
    url = "/admin/gpu/product/add/?backend=shared_slice"
    assert set(errors(operator.post(url, form))) == {"device_class", "profile"}
    assert list(errors(operator.post(url, form | {"device_class": "Bad Class"}))) == [
        "device_class"
    ]

    operator.post(url, form | {"device_class": "two", "profile": "two", "default_memory": "4 GB"})
    product = Product.objects.get(slug="two")
    assert (product.settings["device_class"], product.default_memory) == ("two", "4Gi")


def test_a_product_in_use_keeps_its_size_and_cannot_be_deleted(cast, operator):
    cast.launch()
    assert list(errors(submit(operator, change_url(cast.product), memory_mib=1))) == ["memory_mib"]
    assert submit(operator, change_url(cast.product), name="Renamed").status_code == 302
    operator.post(f"/admin/gpu/product/{cast.product.pk}/delete/", {"post": "yes"})
    assert Product.objects.exists()


def test_a_project_with_no_history_can_be_deleted(cast, operator):
    operator.post(
        f"/admin/gpu/project/{Project.objects.get(slug='rival').pk}/delete/", {"post": "yes"}
    )
    assert (Project.objects.count(), AuditEvent.objects.first().action) == (1, "project.delete")


def test_releasing_asks_first(cast, operator):
    workload = cast.launch()
    form = {"action": "release", "_selected_action": workload.pk}
    for extra, state in [({}, "pending"), ({"confirmed": "yes"}, "releasing")]:
        operator.post("/admin/gpu/workload/", form | extra)
        workload.refresh_from_db()
        assert workload.state == state


def test_only_a_superuser_makes_or_changes_an_operator(cast, operator):
    tenant, root = cast.users["tenant"], cast.users["root"]
    password = {
        "password1": "a new password",
        "password2": "a new password",
        "usable_password": "true",
    }
    submit(operator, change_url(tenant), is_staff="on")
    assert not User.objects.get(pk=tenant.pk).is_staff
    assert operator.post(f"/admin/gpu/user/{root.pk}/password/", password).status_code == 403

    operator.post(f"/admin/gpu/user/{tenant.pk}/password/", password)
    assert User.objects.get(pk=tenant.pk).check_password("a new password")
    assert AuditEvent.objects.first().data == {"password": "(hidden)"}

    submit(cast.browser("root"), change_url(tenant), is_staff="on")
    assert User.objects.get(pk=tenant.pk).is_staff


def test_an_operator_makes_an_account(operator):
    password = {"password1": "a new password", "password2": "a new password"}
    submit(operator, "/admin/gpu/user/add/", username="newcomer", **password)
    assert User.objects.get(username="newcomer").check_password("a new password")


def test_the_admin_has_no_sign_in_of_its_own(cast):
    assert cast.browser("anonymous").get("/admin/login/")["Location"].startswith("/accounts/login/")
    assert cast.browser("tenant").get("/admin/login/").status_code == 403


@pytest.mark.parametrize("key", BACKENDS)
def test_a_products_form_has_its_own_back_ends_settings_and_no_others(operator, key):
    assert f"?backend={key}" in operator.get("/admin/gpu/product/add/").text
    fields = operator.get(f"/admin/gpu/product/add/?backend={key}").context["adminform"].form.fields
    every_setting = {setting.name for backend in BACKENDS.values() for setting in backend.settings}
    assert every_setting & fields.keys() == {setting.name for setting in BACKENDS[key].settings}
    assert "settings" not in fields


def test_a_products_settings_are_checked_and_its_memory_worked_out(cast, operator):
    typed = {"slug": "a30", "name": "A30", "cluster": cast.cluster.pk, "gpu_model": "A30"}
    typed |= {"node_labels": "accelerator=nvidia-a30\r\n", "card_memory_mib": 24258}
    url = "/admin/gpu/product/add/?backend="
    refused = submit(operator, f"{url}cce", **typed, memory_mib=2048, compute_percent=12)
    assert errors(refused) == {"compute_percent": ["CCE gives compute in multiples of 5%."]}

    submit(operator, f"{url}cce_fraction", **typed, fraction="0.1")
    product = Product.objects.get(slug="a30")
    assert product.memory_mib == 2304
    assert submit(operator, change_url(product)).status_code == 302
    assert Product.objects.get(slug="a30").spec == product.spec

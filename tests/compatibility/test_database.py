"""Each release's dump is loaded into PostgreSQL and migrated, and has to be whole."""

from dataclasses import dataclass
from datetime import datetime

import pytest
from django.apps import apps
from django.conf import settings as configured
from django.core.management import call_command
from django.db import connection, migrations, models, transaction
from django.db.migrations.loader import MigrationLoader
from django.test import Client
from django.utils import timezone

from gpu.actions.catalog.encryption_keys import sealed_fields
from gpu.admin import site
from gpu.models import (
    Array,
    ClusterStatus,
    NamespaceStatus,
    NodeStatus,
    Notice,
    Product,
    Project,
    Run,
    Secret,
    Statement,
    User,
    Workload,
)
from gpu.models.encryption import decrypt
from gpu.rules.catalog.products import Capacity
from gpu.rules.kube.ownership import RunIdentity
from gpu.rules.states import State
from gpu.rules.workloads.logs import TailIndex
from tests.compatibility import dumps
from tests.compatibility.releases import HERE, RELEASES, read
from tests.fuzz.conftest import dialled  # noqa: F401

#: Django and allauth make these, and the portal has no way to put a row in one.
UNUSED = {
    *("auth_group", "auth_group_permissions", "gpu_user_groups", "gpu_user_user_permissions"),
    *("account_emailaddress", "account_emailconfirmation"),
    *("socialaccount_socialaccount", "socialaccount_socialapp", "socialaccount_socialtoken"),
}
#: The lists that 0.1.0 did not have, by the table that each one shows.
LATER_LISTS = {
    "gpu_allocation": "departments/science/allocations",
    "gpu_array": "arrays",
    "gpu_booking": "bookings",
    "gpu_codeupload": "projects/vision/uploads",
    "gpu_department": "departments",
    "gpu_endpoint": "projects/vision/endpoints",
    "gpu_endpointkey": "projects/vision/endpoints/model/keys",
    "gpu_launchlink": "projects/vision/links",
    "gpu_maintenancewindow": "maintenance-windows",
    "gpu_managerrole": "departments/science/managers",
}


@dataclass
class Release:
    keys: dict
    tables: set
    contents: dict
    migrations: set


@pytest.fixture(scope="module", params=RELEASES)
def migrated(request, sandbox, django_db_modify_db_settings, django_db_blocker):
    name, usual = f"release-{request.param}", connection.settings_dict["NAME"]
    dumps.load(sandbox, name, HERE / request.param / "database.sql")
    connection.close()
    connection.settings_dict["NAME"] = name
    try:
        with django_db_blocker.unblock():
            tables, contents = set(connection.introspection.table_names()), dumps.contents()
            applied = set(MigrationLoader(connection).applied_migrations)
            call_command("migrate", verbosity=0)
            yield Release(read(request.param, "keys.json"), tables, contents, applied)
    finally:
        connection.close()
        connection.settings_dict["NAME"] = usual


@pytest.fixture
def release(migrated, settings, monkeypatch, dialled):  # noqa: F811
    """With its keys, at the time of its dump, and in a transaction that is undone."""
    settings.SECRET_KEY = migrated.keys["SECRET_KEY"]
    settings.ENCRYPTION_KEYS = [migrated.keys["ENCRYPTION_KEY"]]
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromisoformat(migrated.keys["at"]))
    with transaction.atomic():
        yield migrated
        transaction.set_rollback(True)


def test_the_dump_has_a_row_in_every_table_and_a_workload_in_every_state(release):
    assert release.tables - {column.partition(".")[0] for column in release.contents} == UNUSED
    assert set(release.contents["gpu_workload.state"].values()) == set(State)


def test_no_value_is_lost(release):
    assert dumps.losses(release.contents) == []


def test_no_released_migration_is_forgotten(release):
    on_disk = MigrationLoader(None).disk_migrations
    replaced = {tuple(key) for migration in on_disk.values() for key in migration.replaces}
    assert release.migrations - on_disk.keys() - replaced == set()


def test_every_row_loads_with_values_that_are_still_known(release):
    for model in apps.get_models():
        chosen = [field for field in model._meta.concrete_fields if field.choices]
        for row in model._base_manager.all():
            for field in chosen:
                assert getattr(row, field.attname) in {"", None, *dict(field.flatchoices)}, field


def test_stored_json_loads_into_todays_classes(release):
    for workload in Workload.objects.all():
        assert workload.definition.image
        assert workload.ending is None or workload.ending_status.message
    for run in Run.objects.all():
        assert run.manifest(RunIdentity(run.workload.name, "vision"))
        assert (
            "".join(p.text for p in TailIndex(**run.log_marks).pieces(run.log_tail)) == run.log_tail
        )
    assert all(product.spec and product.kinds for product in Product.objects.all())
    assert all(node.use.pools for node in NodeStatus.objects.all())
    assert all(status.snapshot for status in NamespaceStatus.objects.all())
    capacities = ClusterStatus.objects.get().capacity.values()
    assert sum(Capacity(*figures).total for figures in capacities if figures)


def test_every_credential_opens(release):
    columns = [model.objects.values_list(name, flat=True) for model, name in sealed_fields()]
    opened = [decrypt(sealed) for column in columns for sealed in column if sealed]
    assert sorted(opened) == release.keys["credentials"]
    assert User.objects.get(username="operator").check_password(release.keys["password"])


def test_secrets_that_every_member_could_use_stay_shared(release):
    old = Secret.objects.filter(pk__in=release.contents["gpu_secret.id"])
    was_shared = release.contents.get("gpu_secret.shared", {})
    assert {secret.shared == was_shared.get(secret.pk, True) for secret in old} == {True}


def test_projects_from_before_fair_queues_keep_first_in_first_out(release):
    chosen = release.contents.get("gpu_project.queue_order", {})
    assert {p.queue_order == chosen.get(p.pk, "fifo") for p in Project.objects.all()} == {True}


def test_the_old_token_reads_every_list(release):
    api = Client(headers={"Authorization": f"Bearer {release.keys['token']}"})
    routes = [
        *("audit", "budgets", "clusters", "deliveries", "grant-requests", "grants", "ledger"),
        *("metrics-sources", "nodes", "notifications", "prices", "products", "projects"),
        *("ready-images", "tokens", "usage", "users", "webhooks", "workloads"),
        *(f"projects/vision/{part}" for part in ("caps", "entitlements", "exclusions", "groups")),
        *(f"projects/vision/{part}" for part in ("members", "robots", "secrets", "volumes")),
        *(f"workloads/{pk}/events" for pk in release.contents["gpu_workload.id"]),
        *(f"workloads/{pk}/runs" for pk in release.contents["gpu_run.workload_id"].values()),
        *(route for table, route in LATER_LISTS.items() if table in release.tables),
    ]
    assert [route for route in routes if not api.get(f"/api/v1/{route}/").json()["results"]] == []
    assert api.get("/api/v1/utilisation/").json()["total"]["gpu_hours_measured"]
    job = Workload.objects.get(name="succeeded")
    assert "Größe" in api.get(f"/api/v1/workloads/{job.pk}/logs/").text


def test_the_old_session_opens_every_page(release):
    browser = Client()
    browser.cookies[configured.SESSION_COOKIE_NAME] = release.keys["session"]
    parts = ("", "catalog/", "workloads/", "quota/", "usage/", "volumes/", "members/", "secrets/")
    pages = {
        *("/admin/", "/notifications/", "/tokens/", "/utilisation/"),
        *(f"/projects/vision/{part}" for part in parts),
        *(f"/admin/gpu/{model._meta.model_name}/" for model in site._registry),
        *(workload.get_absolute_url() for workload in Workload.objects.all()),
        *(row.get_absolute_url() for model in (Array, Statement) for row in model.objects.all()),
        # Mails that have been sent have these links too. The front page only redirects.
        *Notice.objects.exclude(path="/").values_list("path", flat=True),
    }
    assert [page for page in pages if browser.get(page).status_code != 200] == []


RENAME = migrations.RenameField("grant", "note", "remark")


@pytest.mark.parametrize(
    ("operation", "moved", "lost"),
    [
        (migrations.RemoveField("grant", "note"), {}, "gpu_grant.note"),
        (migrations.DeleteModel("Exclusion"), {}, "gpu_exclusion.user_id"),
        (migrations.RunSQL("DELETE FROM gpu_hold WHERE ended_at < now()"), {}, "gpu_hold.id"),
        (migrations.RunSQL("UPDATE gpu_run SET spec = spec - 'env'"), {}, "gpu_run.spec"),
        (migrations.AlterField("price", "amount", models.IntegerField()), {}, "gpu_price.amount"),
        (RENAME, {}, "gpu_grant.note"),
        (RENAME, {"gpu_grant.note": "SELECT id, '' FROM gpu_grant"}, "gpu_grant.note"),
        (RENAME, {"gpu_grant.note": "SELECT id, remark FROM gpu_grant"}, None),
        (migrations.AddField("grant", "new", models.IntegerField(default=0)), {}, None),
        (migrations.RunSQL("""UPDATE gpu_run SET spec = spec || '{"new": 1}'"""), {}, None),
    ],
)
def test_a_migration_that_loses_something_is_caught(release, operation, moved, lost):
    before, migration = dumps.contents(), migrations.Migration("trial", "gpu")
    migration.operations = [operation]
    with connection.schema_editor() as editor:
        migration.apply(migrations.state.ProjectState.from_apps(apps), editor)
    found = dumps.losses(before, moved)
    assert lost in found if lost else found == []

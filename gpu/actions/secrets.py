from django.db import transaction

from gpu.actions import records
from gpu.actions.permissions import require_launcher
from gpu.models import Actor, Secret
from gpu.models.encryption import encrypt
from gpu.rules.definitions import is_broken
from gpu.rules.refusals import Forbidden, Invalid, InvalidState

MAX_VALUE_BYTES = 32 * 1024
MAX_SECRETS = 200


@transaction.atomic
def save_secret(*, actor: Actor, secret: Secret, value: str) -> Secret:
    """Store a new secret, or replace a value. A workload gets the new one at its next start."""
    project = records.lock_project(secret.project_id)
    require_launcher(actor, project)
    if secret.pk:
        require_secret_manager(actor, secret)
        why = "This cannot change. Delete the secret and add a new one."
        records.refuse_changes(secret, ["project", "name", "registry"], why)
    elif project.secrets.count() >= MAX_SECRETS:
        raise InvalidState(f"A project has at most {MAX_SECRETS} secrets. Delete one first.")
    else:
        assert actor.user is not None
        secret.owner = actor.user
    secret.sealed_value = encrypt(_checked(value))
    records.save(actor, secret, project)
    return secret


@transaction.atomic
def delete_secret(*, actor: Actor, secret: Secret) -> None:
    project = records.lock_project(secret.project_id)
    require_secret_manager(actor, secret)
    if users := [workload.name for workload in secret.users()[:5]]:
        raise InvalidState(f"It is used by {', '.join(users)}. Release or edit those first.")
    records.delete(actor, secret, project)


def require_secret_manager(actor: Actor, secret: Secret) -> None:
    if not secret.is_managed_by(actor, secret.project.role_of(actor)):
        raise Forbidden(f"Only {secret.owner}, who added it, or a project admin can do this.")


def _checked(value: str) -> str:
    if not value:
        raise Invalid({"value": "Give the secret's value."})
    if is_broken(value) or len(value.encode()) > MAX_VALUE_BYTES:
        raise Invalid({"value": f"A value is up to {MAX_VALUE_BYTES // 1024} KiB of text."})
    return value

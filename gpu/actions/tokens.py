import secrets
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from gpu.actions import records
from gpu.models import Actor, ApiToken, Project
from gpu.rules.refusals import Forbidden, Invalid

DEFAULT_DAYS = 90
MAX_DAYS = 366
_PREFIX = "gpup_"


@transaction.atomic
def create_token(
    *,
    actor: Actor,
    name: str,
    days: int = DEFAULT_DAYS,
    read_only: bool = False,
    project: Project | None = None,
    not_after: datetime | None = None,
) -> tuple[ApiToken, str]:
    """The token and its secret, which cannot be had again.

    A token that is made with another is given that one's expiry as `not_after`.
    """
    if actor.user is None or (project and project.role_of(actor) is None):
        raise Forbidden("A token can be limited only to a project that you are in.")
    if actor.only_project and project is None:
        raise Forbidden("A token for one project can make tokens only for that project.")
    if not 1 <= days <= MAX_DAYS:
        raise Invalid({"days": f"A token lasts from 1 to {MAX_DAYS} days."})
    secret = _PREFIX + secrets.token_urlsafe(32)
    expires_at = timezone.now() + timedelta(days=days)
    token = ApiToken(
        user=actor.user,
        name=name,
        digest=ApiToken.digest_of(secret),
        hint=secret[: len(_PREFIX) + 4],
        read_only=read_only,
        project=project,
        expires_at=min(expires_at, not_after or expires_at),
    )
    records.save(actor, token, project)
    return token, secret


@transaction.atomic
def revoke_token(*, actor: Actor, token: ApiToken) -> None:
    if token.user != actor.user and not actor.is_operator:
        raise Forbidden("Only its owner or an operator can revoke a token.")
    records.delete(actor, token, token.project)

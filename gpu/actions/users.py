from django.db import transaction

from gpu.actions import records
from gpu.actions.permissions import require_operator
from gpu.models import Actor, User
from gpu.rules.refusals import Forbidden


@transaction.atomic
def save_user(*, actor: Actor, user: User) -> User:
    require_operator(actor)
    if actor.user and not actor.user.is_superuser:
        stored = User.objects.filter(pk=user.pk)
        if any(each.is_staff or each.is_superuser for each in [user, *stored]):
            raise Forbidden("Only a superuser can make or change an operator.")
    records.save(actor, user)
    return user

from dataclasses import dataclass
from enum import StrEnum

from django.contrib.auth.models import AbstractUser

from gpu.rules.states import Role


class User(AbstractUser):
    """Staff are the operators."""


class Door(StrEnum):
    WEB = "web"
    API = "api"
    ADMIN = "admin"
    SYSTEM = "system"


@dataclass(frozen=True)
class Actor:
    """Who is asking, and through which door. The portal's own background work has no user."""

    user: User | None
    door: Door
    #: Set by a token that is for one project. It binds an operator too.
    only_project: int | None = None

    @classmethod
    def system(cls) -> "Actor":
        return cls(None, Door.SYSTEM)

    @property
    def is_staff(self) -> bool:
        return self.user is None or self.user.is_staff

    @property
    def is_operator(self) -> bool:
        return self.is_staff and self.only_project is None

    def manages(self, owner_id: int, role: Role | None) -> bool:
        """A member manages what is their own in a project, and an admin all of it."""
        owns = self.user is not None and self.user.pk == owner_id
        return role is Role.ADMIN or (role is Role.MEMBER and owns)

    def __str__(self) -> str:
        return self.user.username if self.user else "the portal"

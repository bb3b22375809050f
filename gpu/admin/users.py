import copy
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import AdminPasswordChangeForm
from django.http import HttpRequest

from gpu.actions.users import save_user
from gpu.admin.base import ActionAdmin, actor_of
from gpu.admin.site import site
from gpu.models import Actor, User


class PasswordForm(AdminPasswordChangeForm):  # type: ignore[type-arg]
    """Django's view saves this form by itself, so the action is called from here."""

    actor: Actor

    def save(self, commit: bool = True) -> User:
        return save_user(actor=self.actor, user=super().save(commit=False))


@admin.register(User, site=site)
class UserAdmin(ActionAdmin[User], auth_admin.UserAdmin[User]):
    """People are switched off and never deleted, because workloads name their owners."""

    list_display = ["username", "email", "is_active", "is_staff", "last_login"]
    list_filter = ["is_active", "is_staff"]
    filter_horizontal = ()
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Access", {"fields": ["is_active", "is_staff", "is_superuser"]}),
    ]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        is_operator = obj is not None and (obj.is_staff or obj.is_superuser)
        return request.user.is_superuser if is_operator else request.user.is_staff

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        return [] if request.user.is_superuser else ["is_staff", "is_superuser"]

    def user_change_password(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        view = copy.copy(self)
        view.change_password_form = type("Form", (PasswordForm,), {"actor": actor_of(request)})
        return super(UserAdmin, view).user_change_password(request, *args, **kwargs)

    def save(self, actor: Actor, row: User, form: forms.ModelForm[User]) -> None:
        save_user(actor=actor, user=row)

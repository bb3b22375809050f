from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from gpu.actions.grants import grant_gpus, revoke_grant
from gpu.admin.base import ActionAdmin
from gpu.admin.site import site
from gpu.models import Actor, Grant


@admin.register(Grant, site=site)
class GrantAdmin(ActionAdmin[Grant]):
    set_once = ("project", "product")
    fields = [
        "project",
        "product",
        "count",
        "starts_at",
        "ends_at",
        "note",
        "borrow",
        "priority_class",
    ]
    list_display = ["__str__", "phase", "starts_at", "ends_at", "note"]
    list_filter = ["product"]
    list_select_related = ["project", "product"]
    search_fields = ["project__slug", "project__name", "note"]
    actions = ["revoke"]

    def save(self, actor: Actor, row: Grant, form: forms.ModelForm[Grant]) -> None:
        grant_gpus(actor=actor, grant=row)

    @admin.action(description="Revoke (running workloads go on)")
    def revoke(self, request: HttpRequest, grants: QuerySet[Grant]) -> None:
        self.for_each(request, grants, lambda a, g: revoke_grant(actor=a, grant=g), "Revoked")

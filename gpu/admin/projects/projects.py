from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from gpu.actions.projects.members import remove_member, save_member
from gpu.actions.projects.projects import delete_project, save_project
from gpu.actions.quota.grants import grant_gpus, revoke_grant
from gpu.admin.common.base import ForOperators, actor_of
from gpu.admin.common.fields import freeze_field
from gpu.admin.projects.archiving import Archiving
from gpu.admin.quota.impact import PreviewingAdmin, confirm
from gpu.admin.site import site
from gpu.models import Actor, Grant, Membership, Project
from gpu.models.projects.member_settings import MEMBER_SETTINGS
from gpu.models.scheduling.time_limits import TIME_LIMITS
from gpu.rules.refusals import InvalidState, Refusal
from gpu.selectors.quota.allocations import balances_of
from gpu.selectors.quota.impact import revoked_copies
from gpu.selectors.quota.snapshots import entitlements_of

#: The most members to show as inline rows. A hundred rows take almost a second to render.
MEMBER_ROWS = 20
#: Older grants are only in the list of grants, or a project's form would grow with its age.
ENDED_GRANTS_SHOWN_FOR = timedelta(days=30)


class MemberRow(forms.ModelForm[Membership]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            freeze_field(self, "user")


class MemberInline(ForOperators, admin.TabularInline[Membership, Project]):
    model = Membership
    form = MemberRow
    can_remove = True
    readonly_fields = ["source"]
    extra = 1

    @admin.display(description="added")
    def source(self, membership: Membership) -> str:
        return "By a group" if membership.from_group else "By hand"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return super().get_queryset(request).select_related("user", "project")


class GrantRow(forms.ModelForm[Grant]):
    revoke = forms.BooleanField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            freeze_field(self, "product")
        else:
            self.fields["revoke"].disabled = True


class GrantInline(ForOperators, admin.TabularInline[Grant, Project]):
    model = Grant
    form = GrantRow
    fields = ["product", "count", "borrow", "starts_at", "ends_at", "revoke"]
    show_change_link = True
    extra = 1

    def get_queryset(self, request: HttpRequest) -> QuerySet[Grant]:
        grants = super().get_queryset(request).select_related("project", "product")
        # A form that is sent back may have a row that has grown too old since it was shown.
        if request.method != "POST":
            grants = grants.exclude(ends_at__lt=timezone.now() - ENDED_GRANTS_SHOWN_FOR)
        return grants.filter(revoked_at=None).order_by("pk")


@admin.register(Project, site=site)
class ProjectAdmin(Archiving, PreviewingAdmin[Project]):
    can_remove = True
    set_once = ("slug", "cluster", "namespace")
    list_display = ["slug", "name", "department", "cluster", "namespace", "mode", "archived_at"]
    list_filter = ["cluster", "department"]
    list_select_related = ["cluster", "department"]
    search_fields = ["slug", "name", "namespace", "cost_centre"]
    readonly_fields = ["entitlement", "people"]

    def get_inlines(self, request: HttpRequest, obj: Project | None) -> list[Any]:
        if request.method == "POST":
            has_rows = "memberships-TOTAL_FORMS" in request.POST
        else:
            has_rows = obj is None or obj.memberships.count() <= MEMBER_ROWS
        return [GrantInline, MemberInline] if has_rows else [GrantInline]

    def get_fieldsets(self, request: HttpRequest, obj: Project | None = None) -> list[Any]:
        summary = ["entitlement", "people"] if obj else []
        return [
            (None, {"fields": ["name", "slug", "department", "cluster", "namespace", *summary]}),
            (
                "Quota",
                {
                    "fields": ["quota_mode", "cpu_cap", "memory_cap", "grant_grace"],
                    "classes": ["collapse"],
                },
            ),
            (
                "Storage",
                {"fields": ["storage_allowance", "uid", "groups"], "classes": ["collapse"]},
            ),
            ("Privacy and members' limits", {"fields": MEMBER_SETTINGS, "classes": ["collapse"]}),
            ("Billing", {"fields": ["cost_centre"], "classes": ["collapse"]}),
            ("Root", {"fields": ["allow_root"], "classes": ["collapse"]}),
            ("Leases and idle GPUs", {"fields": TIME_LIMITS, "classes": ["collapse"]}),
            (
                "Queues",
                {
                    "fields": ["queue_order", "share_weight", "local_queue", "volcano_queue"],
                    "classes": ["collapse"],
                },
            ),
        ]

    def shown_values(self, request: HttpRequest, row: Project) -> dict[str, object]:
        grants = row.grants.filter(revoked_at=None).order_by("pk")
        return super().shown_values(request, row) | {
            "grants": list(grants.values_list("pk", "count", "borrow", "starts_at", "ends_at")),
            "members": list(row.memberships.order_by("pk").values_list("pk", "role")),
        }

    def save(self, actor: Actor, row: Project, form: forms.ModelForm[Project]) -> None:
        save_project(actor=actor, project=row)

    def remove(self, actor: Actor, row: Project) -> None:
        delete_project(actor=actor, project=row)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if change and "department" in form.changed_data and form.instance.department:
            for each in balances_of([form.instance.department]):
                if each.balance.excess:
                    messages.warning(request, str(each))

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        actor = actor_of(request)
        rows = formset.save(commit=False)
        to_revoke = [row.instance for row in formset.forms if row.cleaned_data.get("revoke")]
        try:
            if formset.model is Grant:
                confirm(
                    request,
                    [row for row in rows if row not in to_revoke] + revoked_copies(to_revoke),
                )
            for membership in formset.deleted_objects:
                remove_member(actor=actor, membership=membership)
            for row in rows:
                if isinstance(row, Membership):
                    save_member(actor=actor, membership=row)
                elif row in to_revoke:
                    revoke_grant(actor=actor, grant=row)
                else:
                    grant_gpus(actor=actor, grant=row)
        except Refusal as refusal:
            # The errors name an inline row's fields. Drop the names, or they would be shown on the
            # project's own fields.
            raise InvalidState(refusal.detail) from refusal

    @admin.display(description="members")
    def people(self, project: Project) -> str:
        page = reverse("members", args=[project.slug])
        return format_html('<a href="{}">See and change them</a>', page)

    @admin.display(description="entitlement now")
    def entitlement(self, project: Project) -> str:
        lines = [
            line for _, line in entitlements_of(project) if line.limit or line.used or line.queued
        ]
        return render_to_string(
            "admin/quota/entitlement.html", {"lines": lines, "project": project}
        )

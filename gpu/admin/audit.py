from django.contrib import admin

from gpu.admin.base import ActionAdmin
from gpu.admin.site import site
from gpu.models import AuditEvent


@admin.register(AuditEvent, site=site)
class AuditEventAdmin(ActionAdmin[AuditEvent]):
    can_add = can_change = False
    list_display = ["at", "actor", "door", "action", "project", "target"]
    list_filter = ["door"]
    search_fields = ["actor", "action", "project", "target"]
    show_full_result_count = False

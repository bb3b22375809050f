from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.utils import timezone

from gpu.models.fields import choices
from gpu.models.users import Door


class AuditEvent(models.Model):
    """Who changed what. Names are kept as text, so that the record outlives what it is about."""

    at = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=150)
    door = models.CharField(max_length=20, choices=choices(Door))
    action = models.CharField(max_length=60)
    project = models.CharField(max_length=40, blank=True)
    target = models.CharField(max_length=300)
    data = models.JSONField(default=dict, encoder=DjangoJSONEncoder)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.target}"

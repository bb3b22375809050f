from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest

from gpu.actions.prices import set_price, withdraw_price
from gpu.admin.base import ActionAdmin
from gpu.admin.site import site
from gpu.models import Actor, Price


@admin.register(Price, site=site)
class PriceAdmin(ActionAdmin[Price]):
    can_change = False
    fields = ["product", "amount", "starts_at"]
    list_display = ["product", "per_unit_hour", "starts_at", "phase"]
    list_filter = ["product"]
    list_select_related = ["product"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Price]:
        later = Price.objects.begun().filter(
            product=OuterRef("product"), starts_at__gt=OuterRef("starts_at")
        )
        return super().get_queryset(request).annotate(is_replaced=Exists(later))

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "amount":
            kwargs["label"] = f"{settings.CURRENCY} a unit-hour"
        return super().formfield_for_dbfield(db_field, request, **kwargs)

    def has_delete_permission(self, request: HttpRequest, obj: Price | None = None) -> bool:
        return request.user.is_staff and not (obj and obj.has_begun)

    def save(self, actor: Actor, row: Price, form: forms.ModelForm[Price]) -> None:
        set_price(actor=actor, price=row)

    def remove(self, actor: Actor, row: Price) -> None:
        withdraw_price(actor=actor, price=row)

    @admin.display(description="a unit-hour")
    def per_unit_hour(self, price: Price) -> str:
        return "No price" if price.amount is None else f"{price.amount} {settings.CURRENCY}"

    @admin.display(description="phase")
    def phase(self, price: Any) -> str:
        return "Past" if price.is_replaced else "In force" if price.has_begun else "Coming"

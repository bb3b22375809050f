from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminTextInputWidget
from django.http import HttpRequest

from gpu.actions.products import delete_product, save_product
from gpu.admin.base import ActionAdmin
from gpu.admin.site import site
from gpu.backends import BACKENDS, Backend
from gpu.models import Actor, Product


class ProductForm(forms.ModelForm[Product]):
    """A subclass for each back end adds that one's settings as ordinary fields."""

    backend: Backend

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.instance.backend = self.backend.key
        self.initial = {**self.instance.settings, **self.initial}

    def clean(self) -> None:
        super().clean()
        names = [setting.name for setting in self.backend.settings]
        self.instance.settings = {name: self.cleaned_data.get(name, "") for name in names}


def form_for(backend: Backend) -> type[ProductForm]:
    fields = {
        setting.name: forms.CharField(
            label=setting.label,
            help_text=setting.help,
            initial=setting.default,
            required=setting.required,
            widget=AdminTextInputWidget,
        )
        for setting in backend.settings
    }
    return type("ProductForm", (ProductForm,), {"backend": backend, **fields})


@admin.register(Product, site=site)
class ProductAdmin(ActionAdmin[Product]):
    can_remove = True
    set_once = ("slug", "cluster")
    list_display = ["slug", "name", "cluster", "backend", "enabled", "units"]
    list_filter = ["cluster", "enabled"]
    list_select_related = ["cluster__status"]
    search_fields = ["slug", "name"]
    readonly_fields = ["quota_key", "units"]

    def get_form(
        self, request: HttpRequest, obj: Product | None = None, change: bool = False, **kwargs: Any
    ) -> type[forms.ModelForm[Product]]:
        return super().get_form(
            request, obj, change, form=form_for(_backend(request, obj)), **kwargs
        )

    def get_fieldsets(self, request: HttpRequest, obj: Product | None = None) -> list[Any]:
        backend = _backend(request, obj)
        settings = [setting.name for setting in backend.settings]
        sizes = [("default_cpu", "max_cpu"), ("default_memory", "max_memory")]
        return [
            (None, {"fields": ["slug", "name", "cluster", "good_for", "enabled"]}),
            ("GPU", {"fields": ["gpu_model", "memory_mib", "compute_percent"]}),
            (backend.label, {"fields": settings + (["quota_key", "units"] if obj else [])}),
            ("CPU and RAM", {"fields": sizes}),
        ]

    def save(self, actor: Actor, row: Product, form: forms.ModelForm[Product]) -> None:
        save_product(actor=actor, product=row)

    def remove(self, actor: Actor, row: Product) -> None:
        delete_product(actor=actor, product=row)

    @admin.display(description="on the cluster")
    def units(self, product: Product) -> str:
        capacity = product.cluster.status.capacity_of(product.slug)
        return f"{capacity.free} of {capacity.total} free" if capacity else "Unknown"


def _backend(request: HttpRequest, product: Product | None) -> Backend:
    key = product.backend if product else request.GET.get("backend", "")
    return BACKENDS.get(key) or next(iter(BACKENDS.values()))

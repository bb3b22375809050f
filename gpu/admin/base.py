"""Admin classes whose writes are actions, and whose forms show an action's refusal."""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from django import forms
from django.contrib import admin, messages
from django.db import models
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.text import capfirst

from gpu.models import Actor, Cluster, Door, Project, User
from gpu.rules.durations import in_words, typed_duration
from gpu.rules.refusals import BadValue, Refusal

M = TypeVar("M", bound=models.Model)

_REFUSAL = "gpu_portal.refusal"


def actor_of(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return Actor(request.user, Door.ADMIN)


class MomentField(forms.DateTimeField):
    """The browser's own picker, in the operator's zone. `03/04/2027` is refused, not guessed."""

    widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S")
    input_formats = ["%Y-%m-%dT%H:%M"]
    default_error_messages = {"invalid": "Give the year first, as in 2027-03-04 17:00."}


class SpanField(forms.DurationField):
    """Typed as `2h 30m` or `02:30:00`. Django's own would read `2:30` as two and a half minutes."""

    def prepare_value(self, value: Any) -> Any:
        return in_words(round(value.total_seconds())) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        if value in self.empty_values or isinstance(value, timedelta):
            return value if isinstance(value, timedelta) else None
        if re.fullmatch(r"0|[0-9]{1,6}:[0-5][0-9]:[0-5][0-9]", value.strip()):
            return super().to_python(value.strip())
        try:
            return timedelta(seconds=typed_duration(value))
        except (BadValue, OverflowError):
            raise forms.ValidationError("Give a time with its unit, such as 45m or 3d.") from None


class ForOperators:
    """Being staff is what makes an operator. There are no finer permissions to hand out."""

    can_add = can_change = True
    can_remove = False

    formfield_overrides: Any = {
        models.DateTimeField: {"form_class": MomentField, "widget": MomentField.widget},
        models.DurationField: {"form_class": SpanField},
        models.ManyToManyField: {"widget": forms.CheckboxSelectMultiple},
    }

    def get_autocomplete_fields(self, request: HttpRequest) -> Any:
        """A plain select would list every project or person."""
        fields = self.opts.fields  # type: ignore[attr-defined]
        return [field.name for field in fields if field.related_model in (Project, User)]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return request.user.is_staff

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_staff

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_staff and self.can_add

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_staff and self.can_change

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_staff and self.can_remove


class ActionAdmin(ForOperators, admin.ModelAdmin[M]):
    #: Fields that are given when the row is made, and only shown from then on.
    set_once: tuple[str, ...] = ()
    list_per_page = 50

    def save(self, actor: Actor, row: M, form: forms.ModelForm[M]) -> None:
        raise NotImplementedError

    def remove(self, actor: Actor, row: M) -> None:
        raise NotImplementedError

    def save_model(self, request: HttpRequest, obj: M, form: Any, change: bool) -> None:
        self.save(actor_of(request), obj, form)

    def delete_model(self, request: HttpRequest, obj: M) -> None:
        self.remove(actor_of(request), obj)

    def get_readonly_fields(self, request: HttpRequest, obj: M | None = None) -> list[str]:
        return [*super().get_readonly_fields(request, obj), *(self.set_once if obj else ())]

    def get_prepopulated_fields(self, request: HttpRequest, obj: M | None = None) -> dict[str, Any]:
        return {"slug": ["name"]} if "slug" in self.set_once and obj is None else {}

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        clusters = Cluster.objects.values_list("pk", flat=True)[:2]
        only = {"cluster": clusters[0]} if len(clusters) == 1 else {}
        return only | super().get_changeform_initial_data(request)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refusal as refusal:
            # All that was saved has been rolled back. Bind the form again, now with the refusal.
            request.META[_REFUSAL] = refusal
            return super().changeform_view(request, *args, **kwargs)

    def get_form(
        self, request: HttpRequest, obj: M | None = None, change: bool = False, **kwargs: Any
    ) -> type[forms.ModelForm[M]]:
        form: Any = super().get_form(request, obj, change=change, **kwargs)
        refusal = request.META.get(_REFUSAL)

        class Refused(form):  # type: ignore[misc]
            def full_clean(self) -> None:
                super().full_clean()
                assert refusal is not None
                for field, texts in (refusal.errors or {"": [refusal.detail]}).items():
                    self.add_error(field if field in self.fields else None, texts)

        return Refused if refusal else form

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().delete_view(request, *args, **kwargs)
        except Refusal as refusal:
            messages.error(request, refusal.detail)
            return HttpResponseRedirect(request.path)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Django would read and list every row that is in the way: a project's whole history.
        if kinds := _protectors(self.model, objs):
            return [], {}, set(), kinds
        deleted, counts, _, protected = super().get_deleted_objects(objs, request)
        # Rows that go with this one need no permission of their own.
        return deleted, counts, set(), protected

    def page(
        self, request: HttpRequest, template: str, title: str, **context: Any
    ) -> TemplateResponse:
        frame = self.admin_site.each_context(request) | {"title": title, "opts": self.opts}
        return TemplateResponse(request, template, frame | context)

    def for_each(
        self, request: HttpRequest, rows: Iterable[M], act: Callable[[Actor, M], object], done: str
    ) -> None:
        """Run an action on each selected row. One refusal does not stop the rest."""
        succeeded = []
        for row in rows:
            try:
                act(actor_of(request), row)
            except Refusal as refusal:
                messages.error(request, f"{row}: {refusal.detail}")
            else:
                succeeded.append(str(row))
        if succeeded:
            messages.success(request, f"{done}: {', '.join(succeeded)}.")


def _protectors(model: type[M], rows: Iterable[M]) -> list[str]:
    """The kinds of row that keep these from being deleted."""
    relations: Any = model._meta.get_fields(include_hidden=True)
    return [
        str(capfirst(relation.related_model._meta.verbose_name_plural))
        for relation in relations
        if getattr(relation, "on_delete", None) is models.PROTECT
        and relation.related_model.objects.filter(**{f"{relation.field.name}__in": rows}).exists()
    ]

"""Asking for GPUs, or for more budget."""

from typing import Any, Self
from uuid import UUID

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from gpu.actions.quota.requests import request_gpus
from gpu.models import GrantRequest, Product, Project, Workload
from gpu.rules.quota.entitlement import GRANTS
from gpu.rules.refusals import Refusal
from gpu.rules.usage.budgets import BudgetExceeded
from gpu.rules.workloads.definitions import WHOLE_NUMBER
from gpu.selectors.permissions import require_launcher
from gpu.web.catalog.cards import ProductCard, card_of
from gpu.web.common.context import actor_of, find_project, in_project
from gpu.web.common.forms import DayField, PortalForm
from gpu.web.common.refusals import forbidden_as_403

ASKED = "Your request has been sent. You will be told when it is decided."


class RequestForm(PortalForm):
    prefix = "ask"

    count = forms.IntegerField(
        label="How many more",
        error_messages={"invalid": WHOLE_NUMBER},
        help_text="They go to the whole project, so whoever is first in its queue gets them.",
    )
    starts_at = DayField(label="From", help_text="Empty asks for as soon as possible.")
    ends_at = DayField(
        label="Until",
        end=True,
        help_text="That day included, in your time zone. Empty asks for no end.",
    )
    gpu_hours = forms.DecimalField(
        label="How many more GPU-hours",
        help_text="The project's budget is used up, so nothing starts on a GPU until it is raised.",
    )
    amount = forms.DecimalField(
        decimal_places=2,
        help_text="The project's budget is used up, so nothing starts until it is raised.",
    )
    reason = forms.CharField(label="What for", widget=forms.Textarea({"rows": 2, "class": "prose"}))

    def __init__(
        self, *args: Any, card: ProductCard, for_launch: bool = True, **kwargs: Any
    ) -> None:
        """Show fields only for what keeps `card.units` from starting: GPUs, budget or both.

        A request for a launch has no start date, because the launch is to start on approval.
        """
        super().__init__(*args, **kwargs)
        lacking = card.lacks(card.units)
        self.initial.setdefault("count", lacking or 1)
        currency = card.budget.currency if card.budget else ""
        self.fields["amount"].label = f"How much more, in {currency}"
        del self.fields["gpu_hours" if currency else "amount"]
        if not card.entitlement.over_budget:
            del self.fields["amount" if currency else "gpu_hours"]
        elif not lacking:
            del self.fields["count"], self.fields["ends_at"]
        if for_launch or "count" not in self.fields:
            del self.fields["starts_at"]

    def request(
        self, project: Project, product: Product, workload: Workload | None
    ) -> GrantRequest:
        given = self.cleaned_data.keys() & RequestForm.base_fields.keys()
        terms = {"count": 0} | {name: self.cleaned_data[name] for name in given}
        return GrantRequest(project=project, product=product, workload=workload, **terms)


class RequestWithLaunchForm(RequestForm):
    queue = forms.BooleanField(
        label="Keep this launch in the queue, to start on approval", required=False, initial=True
    )

    #: True if the submitted page included this form.
    was_shown = False

    @classmethod
    def for_launch_page(cls, request: HttpRequest, card: ProductCard) -> Self:
        """Return the request form for a submitted launch page.

        Pressing Enter in any field submits the launch, so what was typed into the request is kept
        as the form's initial values.
        """
        sent = cls(request.POST, card=card)
        if "ask" in request.POST:
            return sent
        was_shown = sent.add_prefix("reason") in request.POST
        form = cls(card=card, initial={field.name: field.data for field in sent if was_shown})
        form.was_shown = was_shown
        return form


def request_would_help(refusal: Refusal) -> bool:
    figures = refusal.figures
    lacks_grant = figures.get("limited_by") == GRANTS and figures["resource"] == figures["product"]
    return lacks_grant or isinstance(refusal, BudgetExceeded)


@login_required
@forbidden_as_403
def ask(request: HttpRequest, slug: str, product: str) -> HttpResponse:
    actor, project = actor_of(request), find_project(request, slug)
    require_launcher(actor, project)
    card, workload = card_of(project, product, actor.user), _waiting(request, project)
    units = 1 if workload is None else 0 if workload.queue_position else workload.units
    form = RequestForm(request.POST or None, card=card.for_units(units), for_launch=bool(workload))
    if form.is_valid():
        with form.showing_refusal():
            request_gpus(actor=actor, request=form.request(project, card.product, workload))
            messages.success(request, ASKED)
            return redirect(workload) if workload else redirect("quota", slug)
    context = {"form": form, "card": card, "workload": workload}
    return render(request, "quota/ask.html", in_project(request, project, "quota") | context)


def _waiting(request: HttpRequest, project: Project) -> Workload | None:
    try:
        workloads = project.workloads.visible_to(actor_of(request))
        return get_object_or_404(workloads, pk=UUID(request.GET["for"]))
    except (KeyError, ValueError):
        return None

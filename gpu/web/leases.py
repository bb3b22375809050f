from datetime import timedelta
from uuid import UUID

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from gpu.actions.leases import extend_lease, latest_expiry, snooze_workload
from gpu.actions.permissions import require_manager
from gpu.rules.definitions import MAX_LEASE
from gpu.rules.durations import in_words, typed_duration
from gpu.rules.refusals import BadValue, Refusal
from gpu.web.context import actor_of, find_workload, in_project
from gpu.web.forms import PortalForm, line
from gpu.web.refusals import flashing, forbidding


class ExtendForm(PortalForm):
    by = line("Extend it by", "Such as 4h or 2d.")


@login_required
@forbidding
def extend(request: HttpRequest, pk: UUID) -> HttpResponse:
    actor, workload = actor_of(request), find_workload(request, pk)
    require_manager(actor, workload)
    end, latest = workload.expires_at, latest_expiry(workload)
    if end is None:
        return redirect(workload)
    room = int((latest - end).total_seconds()) if latest else MAX_LEASE
    usual = in_words(min(workload.present_run.lease or room, room)) if room > 0 else ""
    form = ExtendForm(request.POST or None, initial={"by": usual})
    if request.POST.get("end", end.isoformat()) != end.isoformat():
        messages.error(request, "It has been extended already.")
        return redirect(workload)
    if form.is_valid():
        try:
            by = timedelta(seconds=min(typed_duration(form.cleaned_data["by"]), MAX_LEASE))
            return redirect(extend_lease(actor=actor, workload=workload, expires_at=end + by))
        except (BadValue, Refusal) as error:
            form.add_error("by", str(error))
    context = {"workload": workload, "form": form, "latest": latest, "has_room": room > 0}
    frame = in_project(request, workload.project, "workloads")
    return render(request, "workloads/extend.html", frame | context)


@login_required
@require_POST
@forbidding
def snooze(request: HttpRequest, pk: UUID) -> HttpResponse:
    workload = find_workload(request, pk)
    with flashing(request):
        snooze_workload(actor=actor_of(request), workload=workload)
    return redirect(workload)

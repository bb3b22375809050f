import json
from uuid import UUID

from django.contrib.auth.decorators import login_required
from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from gpu.rules.refusals import Refusal, Unavailable
from gpu.selectors.workloads.logs import read_log, read_whole_log
from gpu.selectors.workloads.privacy import require_log_reader
from gpu.web.common.context import actor_of, find_workload
from gpu.web.common.refreshes import is_refresh
from gpu.web.common.refusals import forbidden_as_403

_TEXT = "text/plain; charset=utf-8"


@login_required
@forbidden_as_403
def log(request: HttpRequest, pk: UUID) -> HttpResponseBase:
    """Return the log as an HTML fragment for htmx, and otherwise as plain text."""
    workload, raw_worker = find_workload(request, pk), request.GET.get("worker", "")[:4]
    require_log_reader(actor_of(request), workload)
    worker, previous = (
        int(raw_worker) if raw_worker.isdecimal() else None,
        "previous" in request.GET,
    )
    text, problem, status = "", "", 200
    try:
        if "download" in request.GET:
            whole = read_whole_log(workload, worker, previous)
            disposition = content_disposition_header(True, f"{workload.name}.log")
            if not connection.in_atomic_block:
                # Django would hold the database connection until the response ends.
                connection.close()
            kind = HttpResponse if isinstance(whole, str) else StreamingHttpResponse
            return kind(whole, _TEXT, headers={"Content-Disposition": disposition})
        text = read_log(workload, worker=worker, previous=previous)
    except Refusal as refusal:
        problem, status = refusal.detail, 503 if isinstance(refusal, Unavailable) else 404
    if is_refresh(request):
        context = {"workload": workload, "text": text and json.dumps(text), "problem": problem}
        return render(request, "workloads/logs/_log.html", context)
    return HttpResponse(problem or text, _TEXT, status)

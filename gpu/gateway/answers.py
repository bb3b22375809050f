"""The gateway's own responses: an HTML page for a browser, a problem document for a script."""

from uuid import UUID

from django.conf import settings
from django.template.loader import render_to_string
from django.urls import reverse

from gpu.gateway.calls import Call, RawHeaders
from gpu.rules.problem_documents import MEDIA_TYPE, problem_document
from gpu.rules.refusals import Refusal

_ANSWERS = {
    "invalid": (400, "Not understood"),
    "not_authenticated": (401, "Not signed in"),
    "bad_ticket": (403, "This link does not work"),
    "forbidden": (403, "Not allowed"),
    "not_found": (404, "Not found"),
    "invalid_state": (409, "Nothing to open"),
    "not_running": (409, "It is not running"),
    "no_such_file": (404, "No such file"),
    "copy_failed": (409, "The copy failed"),
    "exec_denied": (409, "The cluster does not allow this"),
    "exec_failed": (409, "The files cannot be reached"),
    "volume_in_use": (409, "The volume is in use"),
    "volume_opening": (503, "The volume is not open yet"),
    "paused": (409, "Paused for maintenance"),
    "project_archived": (409, "The project is archived"),
    "route_unavailable": (502, "Its route does not work"),
    "not_answering": (502, "It does not answer"),
    "port_forward_denied": (502, "The portal may not reach it"),
    "cluster_unavailable": (503, "The cluster cannot be reached"),
    "database_unavailable": (503, "The portal is in trouble"),
    "starting": (503, "It is not running yet"),
    "service_stopped": (503, "It is not running"),
}
#: These errors clear up by themselves, so their page reloads automatically.
_TRANSIENT = (
    *("starting", "not_answering", "route_unavailable"),
    *("cluster_unavailable", "database_unavailable"),
)
_PRIVATE = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class AppUnavailable(Refusal):
    """The caller is authorised, but the app cannot be reached."""

    def __init__(self, code: str, detail: str, retry_after: int = 0, **figures: str) -> None:
        super().__init__(detail, **figures)
        self.code, self.retry_after = code, retry_after


async def refuse(
    call: Call, refusal: Refusal, workload_id: UUID | None = None, files_page: str = ""
) -> None:
    """`files_page` is the page of a volume whose link or form has made the request."""
    status, title = _ANSWERS[refusal.code]
    headers = [*_PRIVATE, *([(b"www-authenticate", b"Bearer")] if status == 401 else [])]
    figures = {}
    if isinstance(refusal, AppUnavailable) and refusal.retry_after:
        figures = refusal.figures
        headers.append((b"retry-after", b"%d" % refusal.retry_after))
    if not (call.wants_page or (files_page and call.is_navigation)):
        headers.append((b"content-type", MEDIA_TYPE.encode()))
        body = problem_document(status, refusal.code, refusal.detail, figures)
        return await call.answer(status, headers, body)
    portal = settings.PORTAL_URL
    context = {
        "title": title,
        "detail": refusal.detail,
        "is_passing": refusal.code in _TRANSIENT and not files_page,
        "files_page": files_page,
        "portal_url": portal,
        "workload_path": workload_id and reverse("workload", args=[workload_id]),
    }
    policy = f"default-src 'none'; style-src {portal}; img-src {portal}; frame-ancestors 'none'"
    headers += [
        (b"content-type", b"text/html; charset=utf-8"),
        (b"content-security-policy", policy.encode()),
    ]
    page = render_to_string("workloads/apps/notice.html", context)
    return await call.answer(status, headers, page.encode())


async def redirect(call: Call, url: str, headers: RawHeaders = (), status: int = 302) -> None:
    await call.answer(status, [*_PRIVATE, (b"location", url.encode()), *headers])

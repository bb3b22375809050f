"""Template context and lookups that all pages share."""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from gpu.models import Actor, Channel, Project, Restore, User, Workload
from gpu.models.projects.projects import visible_project
from gpu.rules.states import Role
from gpu.selectors.permissions import require_project_admin
from gpu.web.common.refreshes import is_refresh
from gpu.web.common.tabs import tab_links


def site(request: HttpRequest) -> dict[str, Any]:
    return {
        "simulated_nodes": settings.SIMULATED_NODES,
        "portal_url": settings.PORTAL_URL,
        "provider_name": settings.OIDC_NAME if settings.OIDC_ISSUER else "",
        "on_hold": Restore.objects.open().exists,
        "is_refresh": is_refresh(request),
    }


def actor_of(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return Actor(request.user, Channel.WEB)


def find_project(request: HttpRequest, slug: str) -> Project:
    if project := visible_project(actor_of(request), slug):
        return project
    raise Http404


def find_administered_project(request: HttpRequest, slug: str) -> Project:
    project = find_project(request, slug)
    require_project_admin(actor_of(request), project)
    return project


def find_workload(request: HttpRequest, pk: UUID) -> Workload:
    return get_object_or_404(Workload.objects.visible_to(actor_of(request)).in_full(), pk=pk)


def in_project(request: HttpRequest, project: Project, page: str) -> dict[str, Any]:
    """Return the context for a project's page. `page` is its route's name, or its parent's."""
    role = project.role_of(actor_of(request))
    context = {"project": project, "role": role, "can_launch": role is not Role.VIEWER}
    # A live refresh does not replace the tabs.
    return context if is_refresh(request) else context | tab_links(page, project, role)

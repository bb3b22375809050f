from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse

from gpu.actions.clusters import delete_cluster, save_cluster, try_connection
from gpu.admin.base import ActionAdmin, actor_of
from gpu.admin.site import site
from gpu.models import Actor, Cluster
from gpu.models.fields import WriteOnly


class ClusterForm(forms.ModelForm[Cluster]):
    credentials = forms.CharField(
        required=False,
        strip=False,
        widget=WriteOnly({"rows": 4, "cols": 80}),
        help_text="A service account's token, or a kubeconfig, which also sets the address and "
        "the CA. It is stored encrypted and never shown again. Empty keeps what is stored.",
    )


@admin.register(Cluster, site=site)
class ClusterAdmin(ActionAdmin[Cluster]):
    form = ClusterForm
    can_remove = True
    set_once = ("slug",)
    change_form_template = "admin/cluster_form.html"
    list_display = ["slug", "name", "quota_mode", "health"]
    list_select_related = ["status"]
    actions = ["test_connection"]
    readonly_fields = ["health", "has_credentials"]
    fieldsets = [
        (None, {"fields": ["slug", "name", "contact", "health"]}),
        (
            "Connection",
            {
                "fields": [
                    *("access", "server", "ca_certificate"),
                    *("has_credentials", "credentials", "context"),
                ]
            },
        ),
        ("Policy", {"fields": ["quota_mode", "namespace_prefix", "trouble_timeout"]}),
    ]

    def save(self, actor: Actor, row: Cluster, form: forms.ModelForm[Cluster]) -> None:
        save_cluster(actor=actor, cluster=row, credentials=form.cleaned_data["credentials"])

    def remove(self, actor: Actor, row: Cluster) -> None:
        delete_cluster(actor=actor, cluster=row)

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        response = super().changeform_view(request, object_id, *args, **kwargs)
        if "_test" not in request.POST or not isinstance(response, HttpResponseRedirect):
            return response
        # Here, and not while saving: the save's transaction must not wait on the network.
        saved = {"pk": object_id} if object_id else {"slug": request.POST["slug"].strip()}
        clusters = Cluster.objects.filter(**saved)
        self.test_connection(request, clusters)
        return HttpResponseRedirect(reverse("admin:gpu_cluster_change", args=[clusters.get().pk]))

    @admin.action(description="Test the connection")
    def test_connection(self, request: HttpRequest, clusters: QuerySet[Cluster]) -> None:
        for cluster in clusters:
            report = try_connection(actor=actor_of(request), cluster=cluster)
            level = messages.SUCCESS if report.ok else messages.ERROR
            messages.add_message(request, level, f"{cluster}: {report.message}")

    @admin.display(description="health")
    def health(self, cluster: Cluster) -> str:
        if cluster.pk is None:
            return "Not connected yet."
        if cluster.status.is_stale:
            return cluster.status.error or "No watcher is reporting on it."
        return "In touch."

    @admin.display(description="credentials stored", boolean=True)
    def has_credentials(self, cluster: Cluster) -> bool:
        return bool(cluster.sealed_credentials)

from allauth.account import views as account
from django.urls import path

from gpu.web import health, launch, manifests, projects, secrets, streams, tokens, workloads

urlpatterns = [
    path("", projects.home, name="home"),
    path("projects/", projects.index, name="projects"),
    path("projects/<slug:slug>/", projects.overview, name="project"),
    path("projects/<slug:slug>/catalog/", projects.catalog, name="catalog"),
    path("projects/<slug:slug>/catalog/<slug:product>/", launch.launch, name="launch"),
    path("projects/<slug:slug>/manifest/", manifests.bring, name="bring-manifest"),
    path("projects/<slug:slug>/workloads/", workloads.index, name="workloads"),
    path("projects/<slug:slug>/secrets/", secrets.index, name="secrets"),
    path("projects/<slug:slug>/secrets/<slug:name>/", secrets.change, name="secret"),
    path("projects/<slug:slug>/stream/", streams.stream, name="stream"),
    path("workloads/<uuid:pk>/", workloads.detail, name="workload"),
    path("workloads/<uuid:pk>/log/", workloads.log, name="workload-log"),
    path("workloads/<uuid:pk>/manifest/", workloads.manifest, name="workload-manifest"),
    path("workloads/<uuid:pk>/again/", launch.again, name="workload-again"),
    path("workloads/<uuid:pk>/edit/", launch.edit, name="workload-edit"),
    path("workloads/<uuid:pk>/start/", workloads.start, name="workload-start"),
    path("workloads/<uuid:pk>/stop/", workloads.stop, name="workload-stop"),
    path("workloads/<uuid:pk>/release/", workloads.release, name="workload-release"),
    path("tokens/", tokens.index, name="tokens"),
    path("tokens/<int:pk>/revoke/", tokens.revoke, name="token-revoke"),
    path("accounts/login/", account.login, name="account_login"),
    path("accounts/logout/", account.logout, name="account_logout"),
    path("accounts/inactive/", account.account_inactive, name="account_inactive"),
    path("accounts/password/", account.password_change, name="account_change_password"),
    path("accounts/password/set/", account.password_set, name="account_set_password"),
    path("healthz", health.alive, name="healthz"),
    path("readyz", health.ready, name="readyz"),
]

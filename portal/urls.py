from django.urls import include, path

from gpu import admin

urlpatterns = [
    path("", include("gpu.web.urls")),
    path("api/v1/", include("gpu.api.urls")),
    path("admin/", admin.site.urls),
]

handler429 = "gpu.web.common.error_pages.too_many_attempts"
handler500 = "gpu.web.common.error_pages.server_error"

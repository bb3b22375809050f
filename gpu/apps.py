from django.apps import AppConfig


class GpuConfig(AppConfig):
    name = "gpu"
    verbose_name = "GPU Portal"

    def ready(self) -> None:
        import gpu.web.audit  # noqa: F401

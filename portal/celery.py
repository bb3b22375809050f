import logging
import os
from typing import Any

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

app = Celery("gpu-portal")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(["gpu"])


@signals.setup_logging.connect
def keep_djangos_logging(**_: Any) -> None:
    """Celery's own set-up would log three lines for every sweep."""
    logging.getLogger("celery.apps").setLevel(logging.INFO)

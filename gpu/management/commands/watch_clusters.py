import gc
import signal
import threading
from typing import Any

from django.core.management.base import BaseCommand

from gpu.controllers.watcher.main import watch_clusters


class Command(BaseCommand):
    help = "Watch every cluster, and record what happens to the portal's workloads there."
    requires_system_checks = ()

    def handle(self, *args: Any, **options: Any) -> None:
        # Listing a cluster makes millions of objects, and none is in a cycle. By default Python
        # would look for cycles after every 700, and now and then among all the loaded modules too.
        gc.set_threshold(50_000)
        gc.freeze()
        stop = threading.Event()
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, lambda *_: stop.set())
        watch_clusters(stop)

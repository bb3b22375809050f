"""The hub's configuration. It runs in the peer's environment, and `hub.py` gives its settings."""

import asyncio
import json
import os
from functools import cached_property
from pathlib import Path

from kubespawner import KubeSpawner

settings = json.loads(os.environ["BENCH_SETTINGS"])
pod, (container,) = settings["pod"], settings["pod"]["containers"]
c = get_config()  # noqa: F821


class TimedSpawner(KubeSpawner):
    """Reports that the pod is ready, and puts off the rest until the clock has stopped.

    The rest is a request to the server and a route in the proxy. The portal needs neither.
    """

    @cached_property
    def pod_is_ready(self):
        return asyncio.Event()

    async def start(self):
        url = await super().start()
        self.pod_is_ready.set()
        while Path(settings["clock_file"]).exists():
            await asyncio.sleep(0.5)
        self.pod_is_ready.clear()
        return url

    async def progress(self):
        await self.pod_is_ready.wait()
        yield {"message": "The pod is ready", "pod_ready": True}


def pick(source, *keys):
    return {key: source[key] for key in keys if key in source}


c.JupyterHub.hub_bind_url = settings["hub_url"]
c.JupyterHub.bind_url = settings["proxy_url"]
c.JupyterHub.db_url = f"sqlite:///{settings['database']}"
c.JupyterHub.authenticator_class = "null"
c.Authenticator.allow_all = True
c.JupyterHub.services = [{"name": "bench", "api_token": settings["token"]}]
c.JupyterHub.load_roles = [{"name": "admin", "services": ["bench"]}]
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = settings["proxy_api_url"]

# Tuning: no limit on launches at once, an answer without waiting, and no work that is optional.
c.JupyterHub.concurrent_spawn_limit = 0
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.JupyterHub.log_level = "WARN"
c.KubeSpawner.events_enabled = False

c.JupyterHub.spawner_class = TimedSpawner
c.KubeSpawner.start_timeout = 300
# A simulated pod's address leads nowhere, or to someone else's machine. The hub's own stands in
# for it, so neither the hub nor the proxy is ever given an address other than loopback.
c.KubeSpawner.get_pod_url = lambda spawner, pod: settings["hub_url"]

c.KubeSpawner.namespace = settings["namespace"]
c.KubeSpawner.image = container["image"]
c.KubeSpawner.extra_container_config = pick(
    container, "command", "args", "resources", "securityContext"
)
c.KubeSpawner.extra_pod_config = pick(
    pod, "affinity", "nodeSelector", "schedulerName", "securityContext", "tolerations"
)

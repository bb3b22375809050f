"""The watcher process: a thread for each cluster, and one that collects logs.

Several watchers may run. An advisory lock elects one leader for each cluster, and one for the logs.
"""

import logging
import resource
import threading
from contextlib import suppress

from django.db import Error, connection

from gpu.controllers.locks import leadership
from gpu.controllers.logs.closing import COLLECTOR_LOCK
from gpu.controllers.logs.collector import collect_logs
from gpu.controllers.watcher.cluster_watcher import ClusterWatcher
from gpu.controllers.watcher.liveness import touch_alive_file
from gpu.models import Cluster

logger = logging.getLogger(__name__)


def watch_clusters(stop: threading.Event) -> None:
    _raise_open_file_limit()
    threads: dict[int, threading.Thread] = {}
    collector = threading.Thread(target=_lead_log_collector, args=(stop,), daemon=True)
    collector.start()
    while not stop.is_set():
        try:
            for cluster_id in Cluster.objects.values_list("pk", flat=True):
                if cluster_id not in threads or not threads[cluster_id].is_alive():
                    thread = threading.Thread(target=_lead, args=(cluster_id, stop), daemon=True)
                    threads[cluster_id] = thread
                    thread.start()
            touch_alive_file()
        except Error as error:
            logger.warning("The database is not answering: %s", error)
            connection.close()
        stop.wait(1)
    # Let it save the lines that it has read. Its threads take no more work once Python is exiting.
    collector.join(timeout=2)


def _raise_open_file_limit() -> None:
    """Each watch and each streamed log takes a connection, and the soft limit is often 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _lead(cluster_id: int, stop: threading.Event) -> None:
    """Watch the cluster unless another watcher does. The main loop restarts this when it ends.

    Every write goes through the connection that holds the lock, so a watcher that has lost the
    lock cannot write.
    """
    try:
        with leadership(f"watcher {cluster_id}") as leading:
            if leading and (cluster := Cluster.objects.filter(pk=cluster_id).first()):
                logger.info("Following cluster %s", cluster)
                ClusterWatcher(cluster).run(stop)
    except Error as error:
        logger.warning("Lost the database while following cluster %s: %s", cluster_id, error)
    except Exception:
        logger.exception("Stopped following cluster %s", cluster_id)
    finally:
        connection.close()


def _lead_log_collector(stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            with leadership(COLLECTOR_LOCK) as leading:
                if leading:
                    collect_logs(stop)
        except Error as error:
            logger.warning("Lost the database while collecting logs: %s", error)
        except Exception:
            logger.exception("Stopped collecting logs")
        finally:
            connection.close()
        stop.wait(1)

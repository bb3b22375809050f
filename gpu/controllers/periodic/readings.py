"""Recording one cluster's GPU readings from Prometheus. Nothing here stops a workload."""

import logging
import math
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from gpu.controllers.locks import exclusive
from gpu.integrations import prometheus
from gpu.models import MetricsSource, MetricsStatus, Run, ScheduledStop
from gpu.models.usage.reading_packs import add_readings, prune_readings, unpack_readings
from gpu.models.usage.readings import forget_quiet, save_quiet
from gpu.rules.states import Reason
from gpu.rules.usage.buckets import tally
from gpu.rules.usage.gauges import Gauge
from gpu.rules.usage.readings import MeasuredRun, SeriesIndex, metrics_for
from gpu.rules.usage.utilisation import QuietPeriod, apply_spans, needs_saving, resume

logger = logging.getLogger(__name__)

#: After a longer outage, the missed period is left unknown, so that queries stay bounded.
CATCH_UP = timedelta(minutes=10)
#: Half the resync interval, so that a resync that comes slightly early still starts a collection.
_SLACK = timedelta(seconds=1)
_RUN_FIELDS = [
    *("project", "spec", "terms", "pods", "is_sample"),
    *("held_from", "held_until", "measured_at", "quiet_since"),
]


def collect(cluster_id: int) -> None:
    with exclusive(f"readings {cluster_id}") as held:
        now = timezone.now()
        due = MetricsSource.objects.filter(pk=cluster_id, status__due_at__lte=now)
        if not held or not (source := due.select_related("cluster", "status").first()):
            return
        status = MetricsStatus.objects.filter(source=source)
        status.update(due_at=now + timedelta(seconds=source.interval) - _SLACK)
        try:
            _collect(source)
        except prometheus.PrometheusError as error:
            if str(error) != source.status.error:
                logger.warning("%s: %s", source, error)
            _record_failure(source, str(error))
        except Exception:
            _record_failure(source, "The collection failed. The worker's log has the cause.")
            raise
    with exclusive("old readings") as held:
        if held:
            unpack_readings(now)
            prune_readings(now)


def _collect(source: MetricsSource) -> None:
    # Use the earlier clock. If the portal's is ahead, samples could still arrive for a period that
    # has already been collected.
    prometheus_now = datetime.fromtimestamp(prometheus.read_clock(source), UTC)
    until, gap = min(prometheus_now, timezone.now()), timedelta(seconds=source.longest_gap)
    if abs(prometheus_now - timezone.now()) > CATCH_UP:
        raise prometheus.PrometheusError("Prometheus's clock is far from the portal's.")
    since = source.status.collected_until
    if since is None or until - since > CATCH_UP:
        since = until - timedelta(seconds=source.interval)
    if until <= since:
        return

    held = Q(held_until=None, ended_at=None) | Q(held_until__gt=since)
    runs = Run.objects.filter(held, project__cluster=source.pk).order_by().only(*_RUN_FIELDS)
    located: Any = runs.annotate(namespace=F("project__namespace"))
    holders: dict[Run, MeasuredRun] = {
        run: holder for run in located if (holder := _measured_pod(run, run.namespace, source))
    }
    window = (since - gap).timestamp(), until.timestamp()
    metrics = metrics_for(holder.gauge for holder in holders.values())
    series = [s for metric in metrics for s in prometheus.read_series(source, metric, *window)]
    survey = SeriesIndex(series, since.timestamp(), until.timestamp(), source.longest_gap)

    idle_stops = ScheduledStop.objects.filter(reason=Reason.IDLE.value)
    reclaim_at = dict(idle_stops.values_list("run", "at"))
    tallies, changed, known = [], [], []
    for run, holder in holders.items():
        spans, saved = survey.spans(holder), QuietPeriod(run.measured_at, run.quiet_since)
        tallies.append((run, tally(spans)))
        if spans and not run.held_until:
            known.append(spans[-1].load is not None)
        before = resume(saved, since) if since == source.status.collected_until else saved
        quiet = apply_spans(before, spans, source.idle_percent, gap)
        if needs_saving(saved, quiet, run.pk.int, reclaim_at.get(run.pk)):
            run.measured_at, run.quiet_since = quiet.measured_at, quiet.quiet_since
            changed.append(run)
    with transaction.atomic():
        # Discard the readings if the source's settings changed while they were being collected.
        as_read = MetricsStatus.objects.filter(source=source, revision=source.status.revision)
        counts = {"runs_sought": len(known), "runs_found": sum(known)}
        if as_read.update(collected_until=until, succeeded_at=timezone.now(), error="", **counts):
            add_readings(tallies)
            save_quiet(changed)


def _measured_pod(run: Run, namespace: str, source: MetricsSource) -> MeasuredRun | None:
    product_spec, definition = run.product_spec, run.definition
    gauge = run.backend_instance.gauge(product_spec)
    if gauge is None or run.held_from is None or run.is_sample:
        return None
    if gauge is Gauge.TIME_SLICE and not source.time_slices_have_series:
        gauge = Gauge.CARD
    return MeasuredRun(
        gauge,
        namespace,
        run.pods,
        definition.workers,
        definition.gpus,
        product_spec.compute_percent,
        run.held_from.timestamp(),
        run.held_until.timestamp() if run.held_until else math.inf,
    )


@transaction.atomic
def _record_failure(source: MetricsSource, error: str) -> None:
    MetricsStatus.objects.filter(source=source).update(error=error)
    forget_quiet(source.pk)

"""Builders of workloads that have a history of readings, for tests that run no watcher."""

from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from gpu.actions.usage.metrics_sources import save_source
from gpu.models import Actor, MetricsSource, Run, Workload
from gpu.models.usage.reading_packs import add_readings, unpack_readings
from gpu.rules.usage.buckets import HOUR, SIX_HOURS, tally
from gpu.rules.usage.readings import GpuValues, MeasuredSpan
from tests.support.data.builders import product_spec_of


def card(slug, memory_mib, backend="whole", percent=100, **settings):
    product_spec = product_spec_of(
        backend, memory_mib, percent, node_labels={"card": slug}, **settings
    )
    return replace(product_spec, slug=slug, name=slug.upper())


A100, L4 = card("a100", 81920, per_node=4), card("l4", 24576)
TURNS = card("t4", 0, "time_slicing", card_memory_mib=15360)


def source_for(cast, address="http://prometheus.invalid", token=None, **fields):
    MetricsSource.objects.all().delete()
    source = MetricsSource(cluster=cast.cluster, address=address, **fields)
    return save_source(actor=Actor.system(), source=source, token=token)


def running(cast, name="demo", product="a100", ago=timedelta(days=4), **fields):
    workload, now = cast.launch(name, product=product, **fields), timezone.now()
    Workload.objects.filter(pk=workload.pk).update(state="running", reason="ready")
    Run.objects.filter(workload=workload).update(
        held_from=now - ago, measured_at=now, pods={f"{name}-pod": "node"}
    )
    return Workload.objects.get(pk=workload.pk)


def measured(workload, percent=5, mib=4000, hours=(96, 0), of_card=False):
    """Store readings for each of the workload's GPUs, from `hours[0]` to `hours[1]` hours ago."""
    start, end = (timezone.now().timestamp() - ago * HOUR for ago in hours)
    gpus = workload.definition.gpus
    load, memory = (None if v is None else GpuValues([[v] * gpus], end) for v in (percent, mib))
    spans = [MeasuredSpan(start, end, load, memory, of_card)]
    add_readings([(workload.run, tally(spans, [HOUR, SIX_HOURS]))])
    unpack_readings(timezone.now())
    return workload

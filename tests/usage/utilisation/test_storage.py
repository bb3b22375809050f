"""How readings are stored: few rows are written, and no reading is lost or counted twice."""

from collections import Counter
from dataclasses import asdict
from datetime import timedelta
from random import Random

import pytest
from django.db import connection
from django.utils import timezone

from gpu.controllers.periodic import readings
from gpu.integrations import prometheus
from gpu.models import MetricsStatus, Project, Reading, ReadingPack, Run, ScheduledStop
from gpu.models.usage.reading_packs import add_readings, prune_readings, unpack_readings
from gpu.rules.states import Reason
from gpu.rules.usage.buckets import tally
from gpu.rules.usage.readings import GpuValues, MeasuredSpan, Metric, Series
from gpu.selectors.usage.utilisation import PERIODS, history_of, history_of_clusters
from tests.support.data.ledger import at
from tests.usage.utilisation.scenes import running, source_for

MINUTE = timedelta(minutes=1)
KINDS = ("own", "card")


class Collector:
    """Collects once a minute on a clock of its own, from GPUs that are scraped every 30 s."""

    def __init__(self, cast, monkeypatch):
        self.cast, self.now, self.loads = cast, at("2031-03-04T05:41:10Z"), {}
        monkeypatch.setattr(timezone, "now", lambda: self.now)
        monkeypatch.setattr(prometheus, "read_clock", lambda _: self.now.timestamp())
        monkeypatch.setattr(prometheus, "read_series", self._series)
        source_for(cast)
        MetricsStatus.objects.update(due_at=self.now)

    def _series(self, source, metric, since, until):
        times = range(int(since // 30 + 1) * 30, int(until) + 1, 30)
        return [
            Series(metric, "gpu-lab", f"{name}-pod", "", name, [(t, load(t)) for t in times])
            for name, load in self.loads.items()
            if metric is Metric.CARD_LOAD
        ]

    def start(self, name, percent):
        self.loads[name] = lambda _: percent
        return running(self.cast, name, ago=5 * MINUTE).run

    def collect(self, times=1, after=MINUTE):
        for _ in range(times):
            self.now += after
            readings.collect(self.cast.cluster.pk)


@pytest.fixture
def collector(gpus, monkeypatch):
    return Collector(gpus, monkeypatch)


def rows_written():
    """In this transaction, by table."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT relname, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_xact_user_tables"
        )
        return Counter(dict(cursor.fetchall()))


def figures(history):
    steps = {(step.start, kind): getattr(step, kind) for step in history.steps for kind in KINDS}
    every = steps | history.parts
    return {(key, name): x for key, sums in every.items() for name, x in asdict(sums).items()}


def test_the_sums_of_clusters_equal_the_readings_packed_or_not(gpus, collector):
    dice, now = Random(0), collector.now
    runs = [collector.start(f"w{n}", 0) for n in range(6)]
    Run.objects.update(held_from=now - timedelta(days=40))
    Run.objects.filter(pk__in=[run.pk for run in runs[:2]]).update(
        project=Project.objects.get(slug="rival")
    )
    used = 0
    for _ in range(6):
        batch = []
        for run in Run.objects.all():
            start = now.timestamp() - dice.choice([1, 6, 24, 168, 720]) * dice.uniform(2000, 4000)
            end = min(start + dice.uniform(0, 20_000), now.timestamp())
            load, of_card = GpuValues([[dice.uniform(0, 100)]], end), dice.random() < 0.2
            span = MeasuredSpan(start, end, load, dice.choice([None, load]), of_card)
            batch.append((run, tally([span])))
            used += (end - start) * load.mean / 100
        add_readings(batch)
        unpack_readings(now - timedelta(days=dice.uniform(0, 8)))

    def of_runs():
        return [figures(history_of(Run.objects.all(), p, "project")) for p in PERIODS.values()]

    def of_sums():
        return [figures(history_of_clusters([gpus.cluster.pk], p)) for p in PERIODS.values()]

    expected = [pytest.approx(each) for each in of_runs()]
    assert of_sums() == expected
    unpack_readings(now + timedelta(days=1))
    stored = Reading.objects.filter(width=3600).values_list("busy_seconds", flat=True)
    assert sum(stored) == pytest.approx(used)
    prune_readings(now)
    assert set(ReadingPack.objects.values_list("width", flat=True)) == {300}
    assert (of_runs(), of_sums()) == (expected, expected)


def test_at_rest_a_run_is_saved_once_in_eight_minutes_and_stays_idle(collector):
    idle, _ = collector.start("idle", 0), collector.start("busy", 80)
    collector.collect()
    before, quiet_since = rows_written(), Run.objects.get(pk=idle.pk).quiet_since
    collector.collect(16)
    written = rows_written() - before
    assert (written["gpu_run"], written["gpu_reading"]) == (4, 0)
    idle.refresh_from_db()
    assert idle.quiet_since == quiet_since is not None
    assert collector.now - idle.measured_at < 9 * MINUTE
    total = history_of(Run.objects.all(), PERIODS["1h"], "project").total
    assert (total.measured, total.percent) == pytest.approx((2 * 17 * 60, 40))


def test_a_burst_and_the_end_of_a_warning_are_saved_at_once(collector):
    run = collector.start("idle", 0)
    collector.collect()
    for _ in range(2):
        stop = ScheduledStop.objects.create(run=run, reason=Reason.IDLE, at=collector.now)
        collector.collect()
        assert Run.objects.get().measured_at >= stop.at
        stop.delete()
    burst = collector.now.timestamp()
    collector.loads["idle"] = lambda time: 90 if burst < time <= burst + 30 else 0
    collector.collect()
    assert Run.objects.get().quiet_since.timestamp() > burst


def test_an_outage_too_long_to_catch_up_on_ends_the_quiet_period(collector):
    collector.start("idle", 0)
    collector.collect(2)
    outage = collector.now
    collector.collect(after=11 * MINUTE)
    assert Run.objects.get().quiet_since > outage


def test_a_worker_that_dies_while_saving_loses_nothing(collector, monkeypatch):
    def die(_):
        raise SystemExit

    collector.start("busy", 50)
    collector.collect()
    with monkeypatch.context() as dying:
        dying.setattr(readings, "save_quiet", die)
        with pytest.raises(SystemExit):
            collector.collect()
    collector.collect()
    total = history_of_clusters([collector.cast.cluster.pk], PERIODS["1h"]).total
    assert (total.measured, total.used) == pytest.approx((180, 90))

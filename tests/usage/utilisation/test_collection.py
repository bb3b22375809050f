"""The collector, against a real Prometheus that scrapes what the test publishes."""

import math
import threading
from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gpu.controllers.locks import exclusive
from gpu.controllers.periodic.readings import collect
from gpu.integrations import outbound
from gpu.models import MetricsSource, MetricsStatus, Reading, Run
from gpu.models.usage.reading_packs import prune_readings, select_readings
from gpu.rules.usage.buckets import HOUR, SIX_HOURS
from gpu.selectors.catalog.attention import needs_attention
from portal.sandbox.nodes.gpus.exporters import exposition
from portal.sandbox.packages import PROMETHEUS
from portal.sandbox.services.prometheus import start_prometheus
from portal.sandbox.serving import LoopbackServer, RequestHandler
from tests.support.programs import need
from tests.support.waiting import eventually
from tests.usage.utilisation.scenes import TURNS, card, measured, running, source_for

LOAD, MEMORY = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"


class Answering(RequestHandler):
    def __init__(self, answer, *request):
        self.answer = answer
        super().__init__(*request)

    def respond(self):
        self.reply(*self.answer(self))


def serve(answer):
    server = LoopbackServer(0, partial(Answering, answer))
    server.serve_in_background(0.02)
    return server


class Exporters:
    def __init__(self):
        self.samples, self.scrapes = {"/dcgm": [], "/hami": []}, 0

    def answer(self, request):
        self.scrapes += request.path == "/dcgm"
        return 200, exposition(self.samples[request.path]), {}

    def dcgm(self, *samples):
        """Each is a metric, a workload's name, a value, and maybe more labels."""
        self.samples["/dcgm"] = [
            (metric, {"namespace": "gpu-lab", "pod": f"{name}-pod", "UUID": name} | dict(*more), v)
            for metric, name, v, *more in samples
        ]

    def wait_for_a_scrape(self):
        seen = self.scrapes
        eventually(lambda: self.scrapes > seen + 1)


@pytest.fixture(scope="module")
def scraped(sandbox):
    need(sandbox.context.programs.can_provide(PROMETHEUS), f"Install {PROMETHEUS.advice}.")
    exporters = Exporters()
    with serve(exporters.answer) as server:
        exporters.address = start_prometheus(sandbox.context, server.port, "test-prometheus")
        yield exporters
        sandbox.children["test-prometheus"].ask_to_stop()
        server.shutdown()


@pytest.fixture
def exporters(gpus, scraped):
    source_for(gpus, scraped.address, interval=1, longest_gap=5)
    return scraped


def fresh(cast, name, product="a100", **fields):
    workload = running(cast, name, product, timedelta(), **fields)
    Run.objects.filter(workload=workload).update(measured_at=None)
    return workload


def collected(workload):
    MetricsStatus.objects.update(due_at=timezone.now())
    collect(workload.project.cluster_id)
    return Run.objects.get(workload=workload)


def peaks(workload):
    select = "SELECT peak_percent, peak_mib, of_card FROM readings"
    return set(select_readings(select, workload.runs.values("id"), SIX_HOURS))


def test_each_kind_of_product_is_read_from_its_own_metric(gpus, exporters):
    gpus.add_product(card("mig", 9728, "mig", 14, profile="1g.10gb"))
    gpus.add_product(TURNS)
    products = {"a": "a100", "a-b": "a100", "nan": "a100", "mig": "mig", "turns": "t4"}
    made = {name: fresh(gpus, name, product) for name, product in products.items()}
    made["slice"] = fresh(gpus, "slice", gpus.product.slug)
    exporters.dcgm(
        *[(LOAD, "a", 0), (MEMORY, "a", 500), (LOAD, "a-b", 90), (LOAD, "nan", math.nan)],
        ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "mig", 0.5, {"GPU_I_ID": "7"}),
        (LOAD, "turns", 70, {"Hostname": "node"}),
    )
    owner = {"namespace": "gpu-lab", "pod": "slice-pod", "device_uuid": "x"}
    exporters.samples["/hami"] = [
        ("hami_container_device_utilization_ratio", owner, 10),
        ("hami_vgpu_memory_used_bytes", owner, 2**30),
    ]

    def arrived():
        collected(made["a"])
        # The slice shares a node with the busy card, and uses that card's values until its own
        # series arrives.
        found = {name: peaks(w) - {(70, 0, name == "slice")} for name, w in made.items()}
        assert found == {
            "a": {(0, 500, False)},
            "a-b": {(90, 0, False)},
            "nan": set(),
            "mig": {(50, 0, False)},
            "turns": {(70, 0, True)},
            "slice": {(40, 1024, False)},
        }
        return True

    eventually(arrived)
    runs = Run.objects.values_list("workload__name", flat=True)
    assert set(runs.exclude(quiet_since=None)) == {"a"}
    assert set(runs.exclude(measured_at=None)) == {"a", "a-b", "mig", "slice"}
    assert "figures for 5 of 6 workloads" in MetricsStatus.objects.get().remark


@pytest.mark.slow
def test_a_burst_between_two_collections_ends_the_quiet_period(gpus, exporters):
    workload = fresh(gpus, "bursty")
    exporters.dcgm((LOAD, "bursty", 0))
    eventually(lambda: collected(workload).quiet_since)
    burst = timezone.now()
    for load in (80, 0):
        exporters.dcgm((LOAD, "bursty", load))
        exporters.wait_for_a_scrape()
    assert collected(workload).quiet_since > burst
    assert max(peaks(workload))[0] == 80

    exporters.dcgm()
    eventually(lambda: not collected(workload).quiet_since)


@pytest.mark.slow
def test_old_metric_names_and_a_cluster_label_filter_work(gpus, exporters):
    gpus.add_product(TURNS)
    labels = {"pod_label": "pod_name", "namespace_label": "pod_namespace", "hami_names": "old"}
    more = {"match_labels": "cluster=east", "time_slices_have_series": True, "interval": 1}
    source_for(gpus, exporters.address, **labels, **more)
    turns, sliced = fresh(gpus, "old", "t4"), fresh(gpus, "older", gpus.product.slug)
    old = {"pod_namespace": "gpu-lab", "pod_name": "old-pod"}
    exporters.dcgm(
        (LOAD, "east", 5, old | {"cluster": "east"}), (LOAD, "west", 25, old | {"cluster": "west"})
    )
    owner = {"podnamespace": "gpu-lab", "podname": "older-pod", "cluster": "east"}
    exporters.samples["/hami"] = [("Device_utilization_desc_of_container", owner, 25)]
    eventually(lambda: collected(turns) and peaks(turns) and peaks(sliced))
    assert (peaks(turns), peaks(sliced)) == ({(20, 0, False)}, {(100, 0, False)})


@pytest.mark.slow
def test_the_queries_do_not_grow_with_the_workloads(gpus, exporters):
    def queries(names):
        made = [fresh(gpus, name) for name in names]
        exporters.dcgm(*((LOAD, name, 0) for name in names))
        eventually(lambda: collected(made[-1]).quiet_since)
        exporters.dcgm(*((LOAD, name, 1) for name in names))
        Run.objects.update(quiet_since=None)
        with CaptureQueriesContext(connection) as captured:
            collected(made[-1])
        return len(captured)

    assert queries(["one"]) == queries([f"many-{n}" for n in range(6)])


def never(request):
    threading.Event().wait(2)
    return 200, b"", {}


FAULTS = {
    "Check the token": lambda _: (401, b"", {}),
    "answered 502": lambda _: (502, b"<html>", {}),
    "not Prometheus's": lambda _: (200, b"<html>", {}),
    "not Prometheus's. Check": lambda _: (200, b'{"data": {"result": [1, "NaN"]}}', {}),
    "no full answer: too much": lambda _: (422, b'{"errorType": "x", "error": "too much"}', {}),
    "no full answer: a store": lambda _: (200, b'{"warnings": ["a store\\u0000"]}', {}),
    "clock is far": lambda _: (200, b'{"data": {"result": [1, "1"]}}', {}),
    "not an allowed host": lambda _: (302, b"", {"Location": "http://elsewhere.invalid/"}),
    "ReadTimeout": never,
}


@pytest.mark.slow
@pytest.mark.parametrize("words", FAULTS)
def test_a_failing_prometheus_stops_no_workload_and_breaks_no_page(gpus, words, monkeypatch):
    if words == "ReadTimeout":
        monkeypatch.setattr(outbound._client(), "timeout", 0.1)
    workload = measured(running(gpus))
    with serve(FAULTS[words]) as server:
        source_for(gpus, f"http://127.0.0.1:{server.port}")
        Run.objects.update(quiet_since=timezone.now() - timedelta(hours=5))
        assert collected(workload).quiet_since is None
        server.shutdown()

    assert words in gpus.api("operator").get("/api/v1/metrics-sources/main/").json()["error"]
    assert any(words in concern.text for concern in needs_attention())
    assert gpus.states() == {"demo": "running"}
    for url in (workload.get_absolute_url(), "/projects/lab/utilisation/", "/utilisation/"):
        assert "No measurements are coming" in gpus.browser("operator").get(url).text
    assert "Prometheus of main" in gpus.browser("operator").get("/admin/").text


def test_the_token_is_sent_and_a_collection_is_neither_early_nor_doubled(gpus):
    asked = []

    def answer(request):
        asked.append(request.headers["Authorization"])
        return 500, b"", {}

    def hold_the_lock():
        with exclusive(f"readings {gpus.cluster.pk}"):
            locked.set()
            done.wait(30)
        connection.close()

    locked, done = threading.Event(), threading.Event()
    with serve(answer) as server:
        source_for(gpus, f"http://127.0.0.1:{server.port}", token="s3cret")
        other_worker = threading.Thread(target=hold_the_lock)
        other_worker.start()
        assert locked.wait(30)
        collect(gpus.cluster.pk)
        done.set()
        other_worker.join()
        assert asked == []
        collect(gpus.cluster.pk)
        collect(gpus.cluster.pk)
        server.shutdown()
    assert asked == ["Bearer s3cret"]


def test_a_source_that_nobody_collects_from_is_failing(gpus):
    assert MetricsSource.objects.get().problem == ""
    MetricsStatus.objects.update(due_at=timezone.now() - timedelta(minutes=2))
    assert "No worker" in MetricsSource.objects.get().problem


def test_narrow_buckets_are_pruned_first(gpus):
    measured(running(gpus))
    prune_readings(timezone.now() + timedelta(days=20))
    assert set(Reading.objects.values_list("width", flat=True)) == {HOUR, SIX_HOURS}
    prune_readings(timezone.now() + timedelta(days=40))
    assert set(Reading.objects.values_list("width", flat=True)) == {SIX_HOURS}


@pytest.mark.slow
def test_labels_are_found_whether_or_not_the_scrape_renamed_them(gpus, exporters):
    """Only the first path is scraped as a ServiceMonitor would, with a pod label of its own."""
    exporters.dcgm(
        ("hami_container_device_utilization_ratio", "renamed", 10),
        ("hami_vgpu_memory_used_bytes", "renamed", 300 * 2**20),
    )
    labels = {"namespace": "gpu-lab", "pod": "plain-pod", "UUID": "card"}
    exporters.samples["/hami"] = [(LOAD, labels, 55), (MEMORY, labels, 700)]
    # The workloads start only now, or they would be given the samples of an earlier test.
    exporters.wait_for_a_scrape()
    sliced, whole = fresh(gpus, "renamed", gpus.product.slug), fresh(gpus, "plain")

    def both_measured():
        collected(whole)
        assert (peaks(sliced), peaks(whole)) == ({(40, 300, False)}, {(55, 700, False)})
        return True

    eventually(both_measured)

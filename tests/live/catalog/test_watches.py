"""The informer cache by itself, against the real API server."""

import threading
from contextlib import closing

import pytest

from gpu.kube.client import Kube
from gpu.kube.watch.informer_cache import InformerCache
from gpu.models import Cluster
from portal.sandbox.services.kubeconfig import read_kubeconfig, write_kubeconfig
from tests.support.servers.proxy import FaultProxy
from tests.support.waiting import eventually


@pytest.fixture
def cache_of(control_plane, settings, tmp_path):
    def make(server, authority):
        token = read_kubeconfig(control_plane.kubeconfig).token
        file = write_kubeconfig(
            tmp_path / "config", server=server, authority=authority, token=token
        )
        settings.CLUSTER_KUBECONFIG = str(file)
        return closing(InformerCache(Kube(Cluster(access=Cluster.Access.KUBECONFIG))))

    return make


def test_threads_do_not_grow_with_namespaces_and_end_with_the_cache(control_plane, cache_of):
    others = set(threading.enumerate())

    def threads_for(cache, count):
        names = [f"empty-{number}" for number in range(count)]
        cache.follow(names)
        eventually(lambda: all(map(cache.is_current, names)))
        return set(threading.enumerate()) - others

    with cache_of(control_plane.server, control_plane.ca_file) as cache:
        # Twenty namespaces need more connections than aiohttp allows by default.
        few, many = threads_for(cache, 1), threads_for(cache, 20)
    assert (len(few), many) == (2, few)
    eventually(lambda: not any(thread.is_alive() for thread in many))


@pytest.mark.slow
def test_a_namespace_that_hangs_stalls_no_other_and_every_fault_heals(
    control_plane, kube, cache_of
):
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "watched"}})
    hanging = [f"hanging-{number}" for number in range(5)]

    def is_seen(name):
        metadata = {"name": name, "namespace": "watched"}
        kube.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {}})
        return eventually(lambda: f"'{name}'" in str(cache.snapshot("watched")))

    with FaultProxy(control_plane) as proxy, cache_of(proxy.url, proxy.ca_file) as cache:
        proxy.hang("GET", "/hanging-", times=None)
        faults = [proxy.answer("GET", r"/watched/limitranges\?watch", s) for s in (401, 410, 429)]
        cache.follow(hanging)
        cache.follow([*hanging, "watched"])
        eventually(lambda: all(fault.hits for fault in faults))
        assert is_seen("first")
        assert not any(map(cache.is_current, hanging))

        denied = proxy.answer("GET", "/watched/pods", 403, "No pods for you.", times=None)
        cache.relist()
        eventually(lambda: denied.hits and cache.error("watched", ["Pod"]) == "No pods for you.")
        assert cache.snapshot("watched") is None

        proxy.clear()
        assert is_seen("second")
        eventually(lambda: all(map(cache.is_current, hanging)))

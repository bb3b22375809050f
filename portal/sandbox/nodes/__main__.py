import argparse
import logging
from functools import partial
from pathlib import Path

from portal.sandbox.nodes.fleet import register_demo_hardware
from portal.sandbox.nodes.gpus.devices import Devices
from portal.sandbox.nodes.gpus.exporters import ExporterHandler
from portal.sandbox.nodes.heartbeat import NodeHeartbeat
from portal.sandbox.nodes.kubelet import Kubelet
from portal.sandbox.nodes.kubelet_api import KubeletHandler
from portal.sandbox.nodes.kubevirt.controller import KubeVirt
from portal.sandbox.nodes.runtime.registry import RegistryHandler, watch_real_node
from portal.sandbox.nodes.storage import Provisioner
from portal.sandbox.services.certificates import Certificates
from portal.sandbox.services.kubeapi import KubeApi
from portal.sandbox.serving import LoopbackServer


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m portal.sandbox.nodes")
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--certificates", type=Path, required=True)
    parser.add_argument("--state", type=Path, required=True)
    parser.add_argument("--volumes", type=Path, required=True)
    parser.add_argument("--kubelet-port", type=int, required=True)
    parser.add_argument("--registry-port", type=int, required=True)
    parser.add_argument("--exporter-port", type=int, required=True)
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    api = KubeApi.from_kubeconfig(options.kubeconfig)
    devices = Devices(api, options.state)
    tls = Certificates.load_or_create(options.certificates).server_context(require_client=True)
    register_demo_hardware(api)
    # It has connections of its own, so that requests for many logs do not hold up the heartbeats.
    kubelet_api = partial(KubeletHandler, KubeApi.from_kubeconfig(options.kubeconfig), devices)
    LoopbackServer(options.kubelet_port, kubelet_api, tls).serve_in_background()
    NodeHeartbeat(api, options.kubelet_port).start()
    kubelet = Kubelet(api, devices)
    kubelet.start()
    exporters = partial(ExporterHandler, kubelet.placed, devices)
    LoopbackServer(options.exporter_port, exporters).serve_in_background()
    KubeVirt(api).start()
    Provisioner(api, options.volumes).start()
    # Started last, because the supervisor probes the registry to see that the simulator is up.
    registry = partial(RegistryHandler, watch_real_node(api))
    LoopbackServer(options.registry_port, registry).serve_forever(poll_interval=5)


if __name__ == "__main__":
    main()

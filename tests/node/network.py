"""These tests' isolated network namespace, in which one address stands in for the internet."""

import socket
import subprocess
from contextlib import contextmanager

from portal.sandbox.real_node.configuration import BRIDGE

#: What a test serves on this address is, to a pod, a server on the internet.
INTERNET = "198.51.100.1"
#: On the pods' network, and past the addresses that pods get.
AMONG_THE_PODS = "10.200.0.250"

_LINK = "internet"
# Chromium drops its requests whenever an address comes or goes, so no link gets an IPv6 one.
_SET_UP = f"""
    [ ! -d /proc/sys/net/ipv6 ] || echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link set lo up
    ip link add {_LINK} up type veth peer name nowhere
    ip link set nowhere up
    ip address add {INTERNET}/32 dev {_LINK}
    exec "$@"
"""
#: Put this before a command to run it in a new namespace.
ENTER = ["unshare", "--net", "sh", "-ec", _SET_UP, "sh"]


def is_entered():
    return _LINK in dict(socket.if_nameindex()).values()


@contextmanager
def address(ip):
    """Give this namespace one more address, at which pods can reach a test's server."""
    assert is_entered()
    subprocess.run(["ip", "address", "add", f"{ip}/32", "dev", _LINK], check=True)
    try:
        yield
    finally:
        subprocess.run(["ip", "address", "delete", f"{ip}/32", "dev", _LINK], check=True)


def join_the_pods(node):
    """Let the tests connect straight to a pod's address, which the demo's host cannot."""
    assert is_entered()
    inside = f"nsenter --target {node.pid} --net"
    for line in (
        f"ip link add to-pods up type veth peer name to-tests netns {node.pid}",
        f"ip address add {AMONG_THE_PODS}/24 dev to-pods",
        f"{inside} ip link add {BRIDGE} address 02:00:00:00:00:01 up type bridge",
        f"{inside} ip link set to-tests master {BRIDGE} up",
    ):
        subprocess.run(line.split(), check=True)

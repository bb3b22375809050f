"""A private machine, made of namespaces, in which a kubelet can change nothing of the host's.

All that it writes is in memory that goes with its last process, so there is nothing to clear away.
"""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

NODE_ADDRESS = "10.200.0.1"
POD_NETWORK = "10.200.0.0/24"
BRIDGE = "pods"

EMPTIED = ("/run", "/var/lib", "/var/log", "/dev/shm")
SCRATCH = Path("/run/gpu-portal-node")

CLONE_FLAGS = {
    "mount": 0x00020000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "network": 0x40000000,
}
ID_MAP = "0 0 65536"


def are_entered():
    return SCRATCH.is_mount()


def enter():
    """Move this process to new namespaces. Its next child is the first of the pid namespace."""
    pid, (waiting, ready) = os.getpid(), os.pipe()
    # Only a process that stays outside may map more than one id.
    if (mapper := os.fork()) == 0:
        status = 1
        try:
            os.close(ready)
            os.read(waiting, 1)
            for kind in ("uid", "gid"):
                Path(f"/proc/{pid}/{kind}_map").write_text(ID_MAP)
            status = 0
        finally:
            os._exit(status)
    refused = ctypes.CDLL(None, use_errno=True).unshare(sum(CLONE_FLAGS.values()))
    os.close(ready)
    os.close(waiting)
    _, unmapped = os.waitpid(mapper, 0)
    if refused or unmapped:
        raise OSError(0, os.strerror(ctypes.get_errno()) if refused else "ids cannot be mapped")


def shell_status(returncode):
    return 128 - returncode if returncode < 0 else returncode


def _run(*lines):
    for line in lines:
        subprocess.run(line.split(), check=True)


def _mount(*lines):
    # Without the option, it keeps notes in the host's /run.
    _run(*(f"mount --no-mtab {line}" for line in lines))


def _mount_file_systems():
    _mount(
        "--make-rprivate /",
        "-t proc proc /proc",
        *(f"-t tmpfs tmpfs {folder}" for folder in EMPTIED),
        f"--mkdir -t tmpfs tmpfs {SCRATCH}",
    )


def _make_network():
    # Chromium drops its requests whenever an address comes or goes, or the last link does. So
    # pods get no IPv6 and join a bridge, which a spare link keeps up.
    if (no_ipv6 := Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")).exists():
        no_ipv6.write_text("1")
    _run(
        "ip link set lo up",
        f"ip link add {BRIDGE} address 02:00:00:00:00:01 up type bridge",
        f"ip address add {NODE_ADDRESS}/24 dev {BRIDGE}",
        f"ip link add spare master {BRIDGE} up type veth peer name spare-end",
        "ip link set spare-end up",
    )


def _protect_the_kernel():
    """Root here is root outside, and could still write the host's settings and cgroups."""
    _mount("--bind /proc/sys /proc/sys", "--bind /proc/sys/net /proc/sys/net")
    mounted = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    cgroups = [path for path in mounted if path.startswith("/sys/fs/cgroup")]
    _mount(*(f"-o remount,bind,ro {path}" for path in ["/proc/sys", "/sys", *cgroups]))


def _be_init(command):
    """Furnish the namespaces, run the command, and collect orphans until it ends."""
    if os.getpid() != 1 or Path("/proc/self/uid_map").read_text().split() != ID_MAP.split():
        sys.exit("Run this as: python -m tests.node")
    _mount_file_systems()
    _make_network()
    _protect_the_kernel()
    _mount("--make-rshared /")
    # A proxy would be out of reach, and would be asked for the pods' addresses.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    child = os.posix_spawn(command[0], command, environment | {"TMPDIR": str(SCRATCH)})
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != child:
        pass
    sys.exit(shell_status(os.waitstatus_to_exitcode(ended[1])))


if __name__ == "__main__":
    _be_init(sys.argv[1:])

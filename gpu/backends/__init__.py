"""One pure module for each way of asking Kubernetes for a GPU."""

from gpu.backends.base import Backend
from gpu.backends.cce import CceBlocks, CceFraction
from gpu.backends.cpu import CpuOnly
from gpu.backends.dra import Dra
from gpu.backends.mig import Mig
from gpu.backends.shared_slice import SharedSlice
from gpu.backends.sharing import Mps, TimeSlicing
from gpu.backends.vm import VirtualMachine
from gpu.backends.whole import WholeGpus

__all__ = ["BACKENDS", "Backend"]

BACKENDS: dict[str, Backend] = {
    backend.key: backend
    for backend in [
        SharedSlice(),
        WholeGpus(),
        Mig(),
        TimeSlicing(),
        Mps(),
        Dra(),
        CceBlocks(),
        CceFraction(),
        VirtualMachine(),
        CpuOnly(),
    ]
}

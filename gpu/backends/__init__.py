"""One pure module for each way of asking Kubernetes for a GPU."""

from gpu.backends.base import Backend
from gpu.backends.shared_slice import SharedSlice

__all__ = ["BACKENDS", "Backend"]

BACKENDS: dict[str, Backend] = {backend.key: backend for backend in [SharedSlice()]}

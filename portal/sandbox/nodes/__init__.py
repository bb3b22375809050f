"""Simulated GPU nodes: one process that plays their kubelets, storage, KubeVirt and a registry.

It remembers almost nothing. A container's whole life follows from its command and the moment it
started, and that moment is in the pod's status, so a restarted simulator simply carries on.
"""

"""A stand-in for KubeVirt, which turns a VirtualMachine into an instance and that into a pod.

No guest boots. The pod is real to Kubernetes, so its quota and its scheduler decide what runs.
"""

"""Outside systems other than Kubernetes."""

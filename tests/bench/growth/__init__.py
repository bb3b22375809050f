"""How the watcher's cost grows with the number of workloads, and of namespaces."""

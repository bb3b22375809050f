"""JupyterHub with KubeSpawner, which `--peer` adds to the launch measures."""

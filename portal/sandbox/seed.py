"""Fill the sandbox's database: accounts, the cluster, its catalog and a few samples.

It runs at every start, and adds samples only at the first, so that what people did is kept.
"""

import os
import sys
from pathlib import Path

import django


def main(directory: Path) -> None:
    django.setup()
    from portal.sandbox.contents import accounts, cluster, samples

    accounts.ensure(directory / "accounts.json")
    sandbox = cluster.register(Path(os.environ["SANDBOX_KUBECONFIG"]))
    if os.environ.get("SANDBOX_SAMPLES") == "1":
        samples.add(sandbox)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

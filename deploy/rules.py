"""Write the chart's copy of the portal's rights. Run it with `make chart`."""

from pathlib import Path

import yaml

from gpu.clusterconfig import rbac

FILE = Path(__file__).parent / "helm/gpu-portal/files/rules.yaml"

if __name__ == "__main__":
    modes = {"managed": rbac.managed_rbac(), "external": rbac.external_rbac(["any"])}
    rules = {
        mode: [
            {key: list(rule[key]) for key in rule} for o in objects for rule in o.get("rules", [])
        ]
        for mode, objects in modes.items()
    }
    listed = yaml.safe_dump(rules, default_flow_style=None, sort_keys=False, width=100)
    FILE.write_text(f"# `make chart` writes this from gpu/clusterconfig/rbac.py.\n{listed}")

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from gpu.clusterconfig import catalog_objects, rbac
from gpu.clusterconfig.scheduler import scheduler_configuration
from gpu.models import Cluster
from gpu.rules.states import QuotaMode
from gpu.rules.yamltext import to_yaml


class Command(BaseCommand):
    help = "Print what a cluster needs for the portal, as YAML for `kubectl apply`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("cluster", help="the cluster's slug")
        parser.add_argument(
            "--scheduler",
            action="store_true",
            help="print the configuration file of a kube-scheduler that packs GPUs instead",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        cluster = Cluster.objects.filter(slug=options["cluster"]).first()
        if cluster is None:
            known = ", ".join(Cluster.objects.values_list("slug", flat=True)) or "none yet"
            raise CommandError(f"There is no cluster {options['cluster']}. Clusters: {known}.")
        if options["scheduler"]:
            keys = {product.quota_key for product in cluster.products.all()}
            resources = [
                key.removeprefix("requests.") for key in keys if key.startswith("requests.")
            ]
            objects = [scheduler_configuration(sorted(resources))]
        elif cluster.quota_mode == QuotaMode.MANAGED:
            offers = [product.offer for product in cluster.products.all()]
            objects = rbac.managed_rbac() + catalog_objects(offers)
        elif namespaces := list(
            cluster.projects.order_by("pk").values_list("namespace", flat=True)
        ):
            # The platform that owns the quota also owns the DeviceClasses and the policy.
            objects = rbac.external_rbac(namespaces)
        else:
            raise CommandError("In external mode, rights are given by project. Add one first.")
        self.stdout.write(to_yaml(objects), ending="")

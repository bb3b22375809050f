import ssl
import uuid
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.utils import timezone
from publicsuffixlist import PublicSuffixList

from gpu.backends import BACKENDS
from gpu.backends.settings import PairsSetting
from gpu.models.fields import (
    checking,
    choices,
    normalise_sizes,
    pause_field,
    validate_object_name,
    validate_slug,
)
from gpu.rules.catalog.images import MAX_REFERENCE, parse_image
from gpu.rules.catalog.networks import clean_ranges
from gpu.rules.catalog.products import Capacity
from gpu.rules.kube.api_types import TYPES
from gpu.rules.refusals import BadValue, Problems
from gpu.rules.states import QuotaMode
from gpu.rules.text.quantities import parse_storage
from gpu.rules.workloads import routes
from gpu.rules.workloads.definitions import Definition
from gpu.rules.workloads.routes import RouteKind, RouteSettings

#: The watcher reports every few seconds. After this long without a report, the status is stale.
STALE_AFTER = timedelta(seconds=20)

GRACE_LIMITS = [MinValueValidator(timedelta()), MaxValueValidator(timedelta(days=90))]
_FILES_NODE_LABELS = PairsSetting(
    "files_node_labels", "Node labels", "Give the labels of nodes.", required=False
)


class Installation(models.Model):
    """A single row, made by a migration. Its id tells this portal's objects from other portals'."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)

    def __str__(self) -> str:
        return str(self.id)

    @classmethod
    def label(cls) -> str:
        return str(cls.objects.get())


class Cluster(models.Model):
    class Access(models.TextChoices):
        STORED = "stored", "The address and credentials below"
        KUBECONFIG = "kubeconfig", "The file that CLUSTER_KUBECONFIG names"
        IN_CLUSTER = "in_cluster", "The service account that the portal runs as"

    slug = models.CharField(max_length=40, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=100)
    contact = models.CharField(
        max_length=200,
        default="your operator",
        help_text="Whom tenants should ask. It completes “Ask … for a grant”.",
    )

    access = models.CharField("connect with", max_length=20, choices=Access, default=Access.STORED)
    server = models.CharField(
        "address",
        max_length=300,
        blank=True,
        validators=[
            RegexValidator(
                r"\Ahttps://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?\Z",
                "Give the API server's address, such as https://k8s.example.org:6443.",
            )
        ],
        help_text="Changing the address or the CA clears the stored credentials.",
    )
    ca_certificate = models.TextField(
        "CA certificate", blank=True, help_text="PEM. Leave it empty for a public authority."
    )
    sealed_credentials = models.TextField(blank=True, editable=False)
    context = models.CharField(
        max_length=200, blank=True, help_text="For a kubeconfig file. Empty means its current one."
    )
    direct_pods = models.BooleanField(
        "reach pods directly",
        default=False,
        help_text="For a portal that runs in this cluster. Otherwise notebooks and services are "
        "reached by port-forward, through the API server.",
    )
    app_routes = models.CharField(
        "open apps through routes",
        max_length=20,
        choices=[
            (RouteKind.NONE.value, "No"),
            (RouteKind.KUBE_DC.value, "Kube-DC: an annotated Service"),
            (RouteKind.GATEWAY_API.value, "Gateway API: a Service and an HTTPRoute"),
        ],
        default=RouteKind.NONE.value,
        help_text="A route on the cluster's gateway has no sign-in. So only JupyterLab notebooks, "
        "which ask for a token, and services that their owners make public get one.",
    )
    route_domain = models.CharField(
        max_length=253,
        blank=True,
        help_text="Each route's host name is directly under this domain, such as kube-dc.cloud.",
    )
    route_gateway = models.CharField(
        "Gateway",
        max_length=400,
        blank=True,
        help_text="For Gateway API: NAMESPACE/NAME, or NAMESPACE/NAME/LISTENER. It has to serve "
        "HTTPS for the route domain.",
    )
    route_annotations = models.JSONField(
        default=dict,
        blank=True,
        help_text="Added to each HTTPRoute or, on Kube-DC, to each Service, such as "
        '{"service.nlb.kube-dc.com/tls-issuer": "ours"}.',
    )
    route_address = models.CharField(
        "gateway's address",
        max_length=260,
        blank=True,
        help_text="HOST or HOST:PORT at which the portal reaches the gateway. If empty, it "
        "connects to each route's own host name, on port 443.",
    )
    route_ca_certificate = models.TextField(
        "gateway's CA certificate",
        blank=True,
        help_text="PEM. Leave it empty for a public authority.",
    )

    quota_mode = models.CharField(
        max_length=20,
        choices=choices(QuotaMode),
        default=QuotaMode.MANAGED.value,
        help_text="Managed: the portal makes namespaces and keeps a quota equal to the grants. "
        "External: another platform owns both, and the portal needs namespaced rights only.",
    )
    namespace_prefix = models.CharField(
        max_length=20,
        default="gpu-",
        validators=[
            RegexValidator(r"\A[a-z][a-z0-9-]*\Z", "Use lower-case letters, digits and dashes.")
        ],
        help_text="The start of the name of each namespace that the portal makes.",
    )
    allowed_private_ranges = models.JSONField(
        default=list,
        db_default=[],
        blank=True,
        help_text="Pods of managed projects reach DNS, their own project and public addresses. "
        'List any private ranges that they need too, such as ["10.20.0.0/16"] for a campus git '
        "server or an object store.",
    )
    trouble_timeout = models.DurationField(
        "stop troubled workloads after",
        default=timedelta(minutes=30),
        validators=[MinValueValidator(timedelta(seconds=1))],
        help_text="How long one may keep crashing, or fail to pull its image.",
    )
    grant_grace = models.DurationField(
        "grace after a grant",
        default=timedelta(hours=1),
        validators=GRACE_LIMITS,
        help_text="How long workloads may go on once the grants no longer cover them.",
    )
    pause_message = pause_field("cluster")

    storage_allowance = models.CharField(
        max_length=20,
        blank=True,
        default="500Gi",
        help_text="For each project's volumes and homes together. Empty means no storage: a "
        "notebook then launches only if its owner agrees to lose its files at every stop.",
    )
    home_size = models.CharField(
        max_length=20, default="10Gi", help_text="Of each person's home, until they grow it."
    )
    storage_class = models.CharField(
        "StorageClass",
        max_length=253,
        blank=True,
        validators=[validate_object_name],
        help_text="For volumes that one machine has at a time. Empty for the cluster's default.",
    )
    shared_storage_class = models.CharField(
        "ReadWriteMany StorageClass",
        max_length=253,
        blank=True,
        validators=[validate_object_name],
        help_text="If there is one, homes use it, and people can choose it for other volumes.",
    )
    files_image = models.CharField(
        "image for volumes' files",
        max_length=MAX_REFERENCE,
        blank=True,
        db_default="",
        default="",
        help_text="A small pod with this image mounts a volume while someone lists or copies its "
        "files. Any image with BusyBox will do. Empty for BusyBox from Docker Hub.",
    )
    files_node_labels = models.JSONField(
        "nodes for volumes' files",
        default=dict,
        db_default={},
        blank=True,
        help_text='Node labels that keep that pod to some machines, such as {"storage": "nfs"}.',
    )

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug

    def clean(self) -> None:
        with checking() as problems:
            normalise_sizes(
                self, problems, storage_allowance=parse_storage, home_size=parse_storage
            )
            for name in ("ca_certificate", "route_ca_certificate"):
                if getattr(self, name) and not _is_pem(getattr(self, name)):
                    problems[name] = "This is not a certificate in PEM form."
            self._check_routes(problems)
            with problems.on("files_image"):
                self.files_image = self.files_image and str(parse_image(self.files_image))
            with problems.on("files_node_labels"):
                self.files_node_labels = _FILES_NODE_LABELS.clean(self.files_node_labels)
            with problems.on("allowed_private_ranges"):
                # The admin's form gives None for an empty box.
                ranges = self.allowed_private_ranges
                self.allowed_private_ranges = clean_ranges([] if ranges is None else ranges)

    def _check_routes(self, problems: Problems) -> None:
        # The admin's form gives None for an empty box.
        if self.route_annotations is None:
            self.route_annotations = {}
        with problems.on("route_annotations"):
            routes.check_annotations(self.route_annotations)
        with problems.on("route_domain"):
            if self.route_domain or self.app_routes != RouteKind.NONE:
                routes.check_domain(self.route_domain)
                _require_separate_site(self.route_domain)
        with problems.on("route_gateway"):
            if self.route_gateway or self.app_routes == RouteKind.GATEWAY_API:
                routes.check_gateway(self.route_gateway)
        with problems.on("route_address"):
            if self.route_address:
                routes.check_address(self.route_address)

    @property
    def route_settings(self) -> RouteSettings | None:
        if self.app_routes == RouteKind.NONE:
            return None
        return RouteSettings(
            RouteKind(self.app_routes),
            self.route_domain,
            self.route_gateway,
            self.route_annotations,
            self.route_address,
            self.route_ca_certificate,
        )

    def route_settings_for(self, definition: Definition) -> RouteSettings | None:
        """Return the route settings, or None if a workload with this definition gets no route."""
        gets_route = routes.gets_route(definition, direct_pods=self.direct_pods)
        return self.route_settings if gets_route else None

    def types_in_use(self) -> set[str]:
        """Return the Kubernetes object types that the cluster's products and queues need."""
        types: set[str] = set()
        keys = self.products.order_by().values_list("backend", flat=True).distinct()
        for backend in (BACKENDS[key] for key in keys):
            types |= {*backend.needs, *(["Job"] if backend.native_jobs else [])}
        queues = self.projects.order_by().values_list("local_queue", "volcano_queue").distinct()
        for local_queue, volcano_queue in queues:
            types |= {"Workload", "QueueView"} if local_queue else set()
            types |= {"VolcanoJob", "PodGroup"} if volcano_queue else set()
        return types

    @property
    def connection_key(self) -> tuple[str, ...]:
        """A value that changes whenever a connection made from this row has to be made again."""
        return self.access, self.server, self.ca_certificate, self.sealed_credentials, self.context


def _require_separate_site(domain: str) -> None:
    """Refuse a route domain on the portal's site, where tenants' code could set its cookies."""
    site_of, portal = PublicSuffixList().privatesuffix, urlsplit(settings.PORTAL_URL).hostname or ""
    if portal.endswith(f".{domain}") or site_of(portal) == site_of(f"app.{domain}"):
        raise BadValue(
            f"Tenants' code is served there, so it cannot share a registrable domain with {portal}."
        )
    if domain == settings.APPS_DOMAIN:
        raise BadValue("That is APPS_DOMAIN, which leads to the portal. Routes need another.")


def _is_pem(text: str) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        return False
    return True


class ClusterStatus(models.Model):
    """What the watcher last saw. A separate row, so that saving a `Cluster` cannot overwrite it."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="status")
    observed_at = models.DateTimeField(null=True)
    #: The pod of every open interval with `Hold.is_watched` is known to have existed at this time.
    pods_seen_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    #: The fields of a `Capacity`, by product slug. Empty where the portal may not see the hardware.
    capacity = models.JSONField(default=dict)
    #: The types of object whose API the cluster does not serve.
    missing = models.JSONField(default=list)
    version = models.TextField(blank=True)
    #: Units that unmanaged pods hold, by product slug. Null until the portal can read the nodes.
    outside = models.JSONField(null=True)
    #: The same for each node that has any, by product slug.
    outside_by_node = models.JSONField(default=dict, db_default={})
    #: When its bookings and maintenance are next reviewed. Null while it has none.
    calendar_due_at = models.DateTimeField(null=True)
    #: For each node whose GPUs can be lent: the CPU and memory that unmanaged pods leave.
    room_by_node = models.JSONField(default=dict, db_default={})

    def __str__(self) -> str:
        return f"Status of {self.cluster}"

    @property
    def has_calendar(self) -> bool:
        return self.calendar_due_at is not None

    @property
    def is_stale(self) -> bool:
        seen: datetime | None = self.observed_at
        return bool(self.error) or seen is None or timezone.now() - seen > STALE_AFTER

    def lacks(self, *types: str) -> str:
        """Return the name of a missing add-on that these types need, or "" if none is missing."""
        return next((TYPES[name].provider for name in types if name in self.missing), "")

    def capacity_of(self, product: str) -> Capacity | None:
        figures = None if self.is_stale else self.capacity.get(product)
        return Capacity(*figures) if figures else None

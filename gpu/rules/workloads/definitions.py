"""What a workload runs: the fields of a launch, and the checks that involve several of them.

Each field that a user can set is declared once, in `Definition`, with `launch_field`. The API's
serializers, the web forms and the validation are built from those declarations.
"""

# `launch_field` returns a dataclass field, which ruff takes for a shared default value.
# ruff: noqa: RUF009

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from gpu.rules.catalog.images import parse_image
from gpu.rules.catalog.products import ProductSpec
from gpu.rules.refusals import BadValue, Invalid, Problems
from gpu.rules.serving.endpoints import clean_endpoint
from gpu.rules.serving.sleep import clean_sleep_after
from gpu.rules.states import Kind
from gpu.rules.storage.mounts import Mount, clean_mounts
from gpu.rules.storage.sources import GitSource, clean_source
from gpu.rules.storage.uploads import UploadLayout, clean_upload_id
from gpu.rules.text import quantities
from gpu.rules.workloads.dependencies import clean_ids
from gpu.rules.workloads.launch_fields import FieldType, LaunchField, launch_field
from gpu.rules.workloads.product_choice import clean_min_gpu_memory, clean_products
from gpu.rules.workloads.ssh_keys import clean_ssh_keys
from gpu.rules.workloads.values import (
    check_at_most,
    check_range,
    clean_args,
    clean_command,
    clean_env,
    clean_health_path,
    clean_public,
    clean_secret_env,
    clean_working_dir,
)

MAX_WAIT = 30 * 24 * 3600
MAX_WORKERS = 256
MAX_RETRIES = 10
MAX_GRACE = 3600
#: What Kubernetes gives a pod that names no grace period.
DEFAULT_GRACE = 30
MAX_LEASE = 3660 * 24 * 3600
NONROOT = 65532
DEFAULT_RUNTIME = 24 * 3600

NOTEBOOK_PORT = 8888
#: Jupyter reads its token from this variable. The portal makes one for each run of a notebook.
TOKEN_VARIABLE = "JUPYTER_TOKEN"

WHOLE_NUMBER = "Give a whole number."

#: The kinds that run in a container, which a virtual machine does not.
_CONTAINER_KINDS = (Kind.SERVICE, Kind.NOTEBOOK, Kind.JOB)


@dataclass(frozen=True)
class Definition:
    """A workload's spec. It is stored as JSON in `Workload.spec`, under these field names.

    Forms show the fields in this order.
    """

    image: str = launch_field(
        FieldType.TEXT,
        default="",
        required=True,
        label="Image",
        form_help="Its tag is pinned to a digest, so every start runs the same image.",
        api_help="A tag is pinned to its digest.",
        clean=lambda spec, _: str(parse_image(spec.image)),
    )
    #: Decides which of the launch fields apply.
    kind: str = Kind.SERVICE
    #: None keeps the image's own command or, for a notebook, starts JupyterLab.
    command: str | list[str] | None = launch_field(
        FieldType.COMMAND,
        default=None,
        kinds=_CONTAINER_KINDS,
        label="Command",
        form_help="Run by /bin/sh. Leave it empty to keep the image's own.",
        api_help="A string is run by `/bin/sh -ec`. A list is run directly.",
        clean=lambda spec, _: clean_command(spec.command),
    )
    args: list[str] = launch_field(
        FieldType.WORDS,
        default=[],
        kinds=_CONTAINER_KINDS,
        label="Arguments",
        form_help="With no command, they go to the image's own entry point.",
        api_help="With no command, the image's entrypoint is kept.",
        clean=lambda spec, _: clean_args(spec.args, spec.command),
    )
    working_dir: str = launch_field(
        FieldType.TEXT,
        default="",
        kinds=_CONTAINER_KINDS,
        label="Working directory",
        form_help="Such as /mnt/data. If empty: the image's own folder if the command needs it or "
        "can write there, or else /home/user.",
        api_help="The folder that it starts in: a full path, or one within its `source` or "
        "`upload`. By default the image's own or, if the command cannot write there and has no "
        "need of it, `HOME`.",
        clean=lambda spec, _: clean_working_dir(spec.working_dir, spec.brings_code),
    )
    #: Run as root inside the pod's own user namespace, which maps to no real user on the node.
    run_as_root: bool = launch_field(
        FieldType.BOOLEAN,
        default=False,
        kinds=_CONTAINER_KINDS,
        label="Run as root, for example to install packages with apt-get",
        api_help="In a user namespace, if the project has `allow_root`.",
    )
    ssh_keys: list[str] = launch_field(
        FieldType.SSH_KEYS,
        default=[],
        kinds=(Kind.VM,),
        label="SSH public keys",
        form_help="The contents of your .pub file. One key to a line.",
        api_help="OpenSSH public keys for a `vm`.",
        clean=lambda spec, _: clean_ssh_keys(spec.ssh_keys),
    )
    #: Its limits depend on the product's back end, so `check_fit` checks it.
    gpus: int = launch_field(
        FieldType.INTEGER,
        default=1,
        label="GPUs",
        api_help="Units of the product for each worker. 1 by default.",
    )
    env: dict[str, str] = launch_field(
        FieldType.VARIABLES,
        default={},
        kinds=_CONTAINER_KINDS,
        label="Environment",
        form_help="One NAME=value to a line. The project's admins can read these.",
        clean=lambda spec, _: clean_env(spec.env),
    )
    upload: str | None = launch_field(
        FieldType.UPLOAD,
        default=None,
        kinds=_CONTAINER_KINDS,
        label="Your code",
        api_help="The id of an uploaded folder. It is unpacked, and the command is run in it.",
        clean=lambda spec, _: _clean_upload(spec),
    )
    source: GitSource | None = launch_field(
        FieldType.SOURCE,
        default=None,
        kinds=_CONTAINER_KINDS,
        label="Git repository",
        form_help="An HTTPS address. It is checked out, and the command runs in it.",
        api_help="Checked out before the command is run in it.",
        clean=lambda spec, _: _clean_source(spec),
    )
    volumes: list[Mount] = launch_field(
        FieldType.VOLUMES,
        default=[],
        kinds=_CONTAINER_KINDS,
        label="Volumes",
        clean=lambda spec, _: clean_mounts(spec.volumes),
    )
    home: bool | None = launch_field(
        FieldType.BOOLEAN,
        default=None,
        kinds=_CONTAINER_KINDS,
        label="Keep my files: use my own volume as its home",
        api_help="Keep `HOME` on the owner's own volume. True by default for a notebook, which "
        "is refused if the project has no room for a home. A notebook with false loses its files "
        "at every stop, and is never stopped for being idle.",
    )
    secret_env: dict[str, str] = launch_field(
        FieldType.VARIABLES,
        default={},
        kinds=_CONTAINER_KINDS,
        label="Secret variables",
        form_help="One NAME=secret to a line, with the secret's name.",
        api_help="The name of a project secret, by variable.",
        clean=lambda spec, _: clean_secret_env(spec.secret_env, spec.env),
    )
    cpu: str = launch_field(
        FieldType.QUANTITY,
        default="",
        label="CPU cores",
        api_help="Cores, such as `2` or `500m`.",
        clean=lambda spec, product_spec: check_at_most(
            quantities.parse_cpu(spec.cpu or product_spec.cpu_for(spec.gpus)),
            product_spec.max_cpu,
        ),
    )
    memory: str = launch_field(
        FieldType.QUANTITY,
        default="",
        label="RAM",
        api_help="RAM, such as `16Gi`.",
        clean=lambda spec, product_spec: check_at_most(
            quantities.parse_memory(spec.memory or product_spec.memory_for(spec.gpus)),
            product_spec.max_memory,
        ),
    )
    port: int | None = launch_field(
        FieldType.INTEGER,
        default=None,
        kinds=(Kind.SERVICE, Kind.NOTEBOOK),
        label="Port",
        form_help="It counts as running only once this port answers.",
        api_help="It counts as running only once this port answers.",
        clean=lambda spec, _: check_range(spec.port, 1, 65535, "A port"),
    )
    health_path: str = launch_field(
        FieldType.TEXT,
        default="",
        kinds=(Kind.SERVICE, Kind.NOTEBOOK),
        label="Health path",
        form_help="Such as /healthz. If empty, the port need only be open.",
        api_help="It counts as running only once this answers. A service is restarted if this "
        "has answered, and then fails for 30 seconds.",
        clean=lambda spec, _: clean_health_path(spec.health_path, spec.port),
    )
    endpoint: str = launch_field(
        FieldType.TEXT,
        default="",
        kinds=(Kind.SERVICE,),
        label="Endpoint",
        form_help="A name, if others will call it. It gets a lasting address, and keys for them.",
        api_help="The name of an endpoint that leads to it. A launch makes the endpoint, or takes "
        "it over from your stopped or finished service.",
        clean=lambda spec, _: clean_endpoint(spec.endpoint, spec.port),
    )
    sleep_after: int | None = launch_field(
        FieldType.DURATION,
        default=None,
        kinds=(Kind.SERVICE,),
        label="Sleep after",
        form_help="Such as 15m. With no call for that long, it gives its GPU back until the next.",
        api_help="Seconds with no call after which it is stopped, with the reason `sleeping`. The "
        "next call starts it.",
        in_details=True,
        clean=lambda spec, _: clean_sleep_after(spec.sleep_after, spec.port, public=spec.public),
    )
    public: bool = launch_field(
        FieldType.BOOLEAN,
        default=False,
        kinds=(Kind.SERVICE,),
        label="Make it public: anyone who has its address can reach it, with no sign-in",
        api_help="Give a service's port a route that anyone can reach, with no sign-in, on a "
        "cluster that opens apps through routes.",
        clean=lambda spec, _: clean_public(spec.public, spec.port),
    )
    #: Seconds of running, over all attempts. Every job has one.
    max_runtime: int | None = launch_field(
        FieldType.DURATION,
        default=None,
        kinds=(Kind.JOB,),
        label="Time limit",
        api_help="Seconds for which a job may run. A day by default.",
        in_details=True,
        clean=lambda spec, product_spec: _clean_runtime(spec.max_runtime, product_spec),
    )
    retries: int = launch_field(
        FieldType.INTEGER,
        default=0,
        kinds=(Kind.JOB,),
        label="Retries",
        form_help="How many more times to try if it fails.",
        api_help="How many more times a job is tried if it fails. 0 by default.",
        clean=lambda spec, _: check_range(spec.retries, 0, MAX_RETRIES, "The number of retries"),
    )
    workers: int = launch_field(
        FieldType.INTEGER,
        default=1,
        kinds=(Kind.JOB,),
        label="Workers",
        form_help="They start together, and get RANK, WORLD_SIZE and MASTER_ADDR.",
        api_help="A job's workers start all together or not at all. 1 by default.",
        clean=lambda spec, _: check_range(spec.workers, 1, MAX_WORKERS, "The number of workers"),
    )
    after: list[str] = launch_field(
        FieldType.PREREQUISITES,
        default=[],
        kinds=_CONTAINER_KINDS,
        label="Start after these succeed",
        form_help="It holds no quota until then. If one of them fails, so does this.",
        api_help="Ids of the project's jobs or arrays that must first succeed. If one does not, "
        "this fails with the reason `dependency_failed`.",
        clean=lambda spec, _: clean_ids(spec.after),
    )
    after_any: list[str] = launch_field(
        FieldType.PREREQUISITES,
        default=[],
        kinds=_CONTAINER_KINDS,
        label="Start after these finish",
        form_help="Whether they succeed, fail or are released.",
        api_help="Ids of the project's workloads or arrays that must all first finish, in any way.",
        clean=lambda spec, _: clean_ids(spec.after_any),
    )
    #: With this or `min_gpu_memory`, the workload's product is chosen each time that it starts.
    products: list[str] = launch_field(
        FieldType.PRODUCTS,
        default=[],
        label="Or start on one of these, if it is free first",
        form_help="It runs once, at the price of the product that it gets.",
        api_help="In place of `product`: slugs in order of preference. It starts on whichever can "
        "start it first.",
        clean=lambda spec, _: clean_products(spec.products),
    )
    min_gpu_memory: str | None = launch_field(
        FieldType.QUANTITY,
        default=None,
        label="Any GPU with at least",
        form_help="Such as 24Gi of GPU memory. It starts on whichever such product is free first.",
        api_help="In place of `product`: any product with this much GPU memory for each unit, such "
        "as `24Gi`. The smallest is preferred.",
        in_details=True,
        clean=lambda spec, _: clean_min_gpu_memory(spec.min_gpu_memory, spec.products),
    )
    preemptible: bool = launch_field(
        FieldType.BOOLEAN,
        default=False,
        kinds=_CONTAINER_KINDS,
        label="Preemptible: run on idle GPUs, outside the quota, and give them back when needed",
        form_help="It can be stopped at any time, and then starts again by itself, with its "
        "volumes.",
        api_help="Run on idle GPUs, if the product has `lend_idle`. It needs no entitlement, and "
        "goes back to the queue when a launch within entitlement needs its GPUs.",
    )
    booking: int | None = launch_field(
        FieldType.INTEGER,
        default=None,
        label="Booking",
        form_help="It starts when the booking does, uses none of the project's quota, and is "
        "stopped when the booking ends.",
        api_help="The id of one of the project's bookings. It waits until that starts, uses its "
        "GPUs and no grant, and is stopped when it ends.",
        in_details=True,
        clean=lambda spec, _: check_range(spec.booking, 1, 10**18, "A booking's id"),
    )
    max_wait: int | None = launch_field(
        FieldType.DURATION,
        default=None,
        label="Longest wait",
        form_help="Such as 2h. It gives up if it has no GPU by then.",
        api_help="Seconds after which it stops waiting for a GPU.",
        clean=lambda spec, _: check_range(
            spec.max_wait, 1, MAX_WAIT, "The longest wait, in seconds,"
        ),
    )
    #: None takes the product's or project's default.
    lease: int | None = launch_field(
        FieldType.DURATION,
        default=None,
        label="Lease",
        api_help="Seconds of running, after which it is stopped.",
        clean=lambda spec, _: check_range(spec.lease, 1, MAX_LEASE, "A lease, in seconds,"),
    )
    #: None leaves it to Kubernetes, which gives 30 seconds.
    grace_period: int | None = launch_field(
        FieldType.DURATION,
        default=None,
        label="Grace period",
        form_help="Such as 5m: time to save its work, after SIGTERM.",
        api_help="Seconds from SIGTERM to SIGKILL at any stop.",
        in_details=True,
        clean=lambda spec, _: check_range(
            spec.grace_period, 1, MAX_GRACE, "The grace period, in seconds,"
        ),
    )

    #: Someone other than the owner edited it last, or it is from a link that the owner has not
    #: edited since. So it gets none of the owner's personal secrets.
    edited_by_other: bool = False
    #: The name of the link that it was launched from.
    link: str = ""

    # The portal fills in the remaining fields again at each start.

    #: The name of the login for the image's registry.
    pull_secret: str = ""
    #: The image is from one of `PRELOADED_REGISTRIES`, so a node need not ask its registry.
    image_is_preloaded: bool = False
    #: The name of each volume's PersistentVolumeClaim.
    claims: dict[str, str] = field(default_factory=dict)
    #: Where its pods find its upload.
    upload_layout: UploadLayout | None = None
    #: The volumes that an operator has made read-only.
    protected: list[str] = field(default_factory=list)
    #: One of its volumes is a claim that an operator has shared, with files of unknown owners.
    has_shared_volume: bool = False
    uid: int = NONROOT
    #: The first is the primary group, which also gets to own a volume's files.
    groups: list[int] = field(default_factory=list)

    @property
    def units(self) -> int:
        """The units of its product that it takes. A worker with no GPU still takes one."""
        return max(self.gpus, 1) * self.workers

    @property
    def is_restarted_if_unhealthy(self) -> bool:
        """A notebook never is, since that would lose its kernels."""
        return self.kind == Kind.SERVICE and bool(self.health_path)

    @property
    def brings_code(self) -> bool:
        """True if its command runs in a git checkout or in an uploaded folder."""
        return bool(self.source or self.upload)

    @property
    def mounts(self) -> list[Mount]:
        """Its volumes as they are mounted: read-only wherever an operator has protected one."""
        return [
            {**mount, "read_only": mount["read_only"] or mount["name"] in self.protected}
            for mount in self.volumes
        ]

    @property
    def pinned_claims(self) -> dict[str, str]:
        """A link's volumes stay the link's, even if the owner has others by the same names."""
        return self.claims if self.link else {}

    @property
    def dependencies(self) -> list[str]:
        """The ids in `after` and in `after_any`, each once."""
        return list(dict.fromkeys([*self.after, *self.after_any]))

    @property
    def secrets(self) -> set[str]:
        """The secrets whose values go into its container."""
        return {*self.secret_env.values(), self.source["secret"] if self.source else ""} - {""}

    def check_worker(self, worker: int | None) -> None:
        if worker is not None and not 0 <= worker < self.workers:
            raise Invalid({"worker": f"Its workers are numbered from 0 to {self.workers - 1}."})


#: The declarations of the fields that a user can set, by name.
LAUNCH_FIELDS: dict[str, LaunchField] = {
    each.name: each.metadata["launch_field"] for each in fields(Definition) if each.metadata
}


def clean_definition(
    raw_spec: Mapping[str, Any], product_spec: ProductSpec, problems: Problems
) -> Definition:
    """Fill in the product's defaults and normalise each field. Errors go into `problems`."""
    spec = Definition(**{"gpus": int(product_spec.has_gpu), **raw_spec})
    if spec.kind == Kind.NOTEBOOK:
        spec = replace(spec, port=NOTEBOOK_PORT if spec.port is None else spec.port)
        for name in ("env", "secret_env"):
            if TOKEN_VARIABLE in getattr(spec, name):
                problems[name] = f"{TOKEN_VARIABLE} is reserved: the portal signs you in with it."
    # An unknown kind is reported by `check_fit`, once, and not again at every field.
    is_known_kind = spec.kind in tuple(Kind)
    cleaned: dict[str, Any] = {}
    for name, declared in LAUNCH_FIELDS.items():
        if is_known_kind and spec.kind not in declared.kinds:
            if getattr(spec, name) != declared.default:
                kinds = " or ".join(declared.kinds)
                problems[name] = (
                    f"This is for a workload of kind {kinds}, and not for a {spec.kind}."
                )
        elif declared.clean:
            with problems.on(name):
                cleaned[name] = declared.clean(spec, product_spec)
    return replace(spec, **cleaned)


def _clean_runtime(seconds: int | None, product_spec: ProductSpec) -> int | None:
    seconds = min(DEFAULT_RUNTIME, product_spec.max_runtime) if seconds is None else seconds
    return check_range(seconds, 1, product_spec.max_runtime, "The time limit, in seconds,")


def _clean_source(spec: Definition) -> GitSource | None:
    if spec.source is None:
        return None
    source = clean_source(spec.source)
    if spec.kind != Kind.NOTEBOOK and not spec.command:
        raise BadValue("Give a command too. The image's own cannot be run after a checkout.")
    return source


def _clean_upload(spec: Definition) -> str | None:
    if not spec.upload:
        return None
    if spec.source is not None:
        raise BadValue("Give an upload or a git repository, not both: the command runs in it.")
    if spec.kind != Kind.NOTEBOOK and not spec.command:
        raise BadValue("Give a command too. The image's own cannot be run in an uploaded folder.")
    return clean_upload_id(spec.upload)

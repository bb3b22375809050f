"""The parts of a workload that only its owner, the project's admins and operators may read.

Those are the values of its variables and, for a notebook, its command, its log and the cluster's
messages about it, which can quote either.
"""

import json
from copy import copy
from dataclasses import asdict, dataclass, replace

from gpu.backends.common import uploads
from gpu.models import Actor, Array, Workload
from gpu.rules.kube.objects import Obj
from gpu.rules.kube.ownership import NAME_LABEL, RunIdentity
from gpu.rules.kube.yaml_output import to_yaml
from gpu.rules.refusals import Forbidden
from gpu.rules.states import Kind, Role
from gpu.rules.workloads.definitions import Definition
from gpu.rules.workloads.dependencies import why_impossible
from gpu.selectors.scheduling.bookings import without_stale_booking
from gpu.selectors.storage.uploads import upload_for
from gpu.selectors.workloads.dependencies import prerequisites_of
from gpu.selectors.workloads.specs import manifest_of


def may_read_private(actor: Actor, workload: Workload | Array) -> bool:
    is_owner = actor.user is not None and actor.user.pk == workload.owner_id
    return is_owner or workload.project.role_of(actor) is Role.ADMIN


def is_private_notebook(actor: Actor, workload: Workload) -> bool:
    """Return True for a notebook whose command and log are hidden from the actor."""
    return workload.kind == Kind.NOTEBOOK and not may_read_private(actor, workload)


def require_log_reader(actor: Actor, workload: Workload) -> None:
    if is_private_notebook(actor, workload):
        raise Forbidden(_only_for(workload, "log"))


def manifest_yaml_for(actor: Actor, workload: Workload) -> str:
    """Return the manifest to download, with its upload's Secrets if the actor may have those."""
    text, layout = to_yaml(_manifest_for(actor, workload)), workload.definition.upload_layout
    if layout is None:
        return text
    if (upload := upload_for(actor, workload)) is None:
        return f"# Its upload's Secrets are left out: it has expired, or is not yours.\n{text}"
    identity = RunIdentity(workload.object_name, workload.project.namespace)
    secrets = uploads.secrets(bytes(upload.content), layout, identity, {NAME_LABEL: identity.name})
    # JSON is YAML too, and is written a hundred times faster.
    documents = [*map(json.dumps, secrets), text]
    advice = "# Use `kubectl create -f`. Its upload's Secrets may be too large for `kubectl apply`."
    return "\n---\n".join([advice, *documents])


def _manifest_for(actor: Actor, workload: Workload) -> list[Obj]:
    """Return the manifest. Variables that the actor may not read become Secret references."""
    if may_read_private(actor, workload):
        return manifest_of(workload)
    definition, shown = workload.definition, copy(workload)
    if _has_own_command(definition):
        raise Forbidden(_only_for(workload, "command, which is in its manifest,"))
    secret_env = {name: name for name in definition.env} | definition.secret_env
    shown.spec = asdict(replace(definition, env={}, secret_env=secret_env))
    return manifest_of(shown)


@dataclass(frozen=True)
class WorkloadCopy:
    """What a new workload takes over from an earlier one."""

    definition: Definition
    #: By field, a sentence on what was left out and has to be given again.
    missing: dict[str, str]


def copy_for(actor: Actor, workload: Workload) -> WorkloadCopy:
    """Copy the workload's definition for a new launch by the actor.

    A copy of another person's workload has none of their values or keys, even for an admin.
    """
    definition, owner, missing = workload.definition, workload.owner, {}
    prerequisites = prerequisites_of(workload.project, definition)
    if cause := why_impossible(prerequisites):
        missing["after"] = f"{cause} Choose what the new one starts after, if anything."
        failed = {str(each.id) for each in prerequisites if each.has_failed}
        definition = replace(definition, after=[pk for pk in definition.after if pk not in failed])
    definition = without_stale_booking(definition, workload.project, actor.user, workload.product)
    if actor.user != owner or not workload.is_out_of_service:
        # Only a relaunch takes the endpoint over. To anything else it is moved, once that runs.
        definition = replace(definition, endpoint="")
    if actor.user == owner:
        return WorkloadCopy(definition, missing)
    if definition.env:
        names = ", ".join(definition.env)
        missing["env"] = f"The values of {owner}'s variables are not copied. Give yours: {names}."
    if definition.ssh_keys:
        missing["ssh_keys"] = f"{owner}'s SSH keys are not copied. Give your own public key."
    if _has_own_command(definition) and not may_read_private(actor, workload):
        missing["command"] = (
            f"{owner}'s command is private. Give your own, or an empty one for JupyterLab."
        )
        definition = replace(definition, command=None, args=[])
    if definition.upload and definition.kind == Kind.NOTEBOOK and not upload_for(actor, workload):
        within = definition.working_dir if definition.working_dir.startswith("/") else ""
        definition = replace(definition, upload=None, working_dir=within)
    definition = replace(
        definition,
        env=dict.fromkeys(definition.env, ""),
        ssh_keys=[],
        # Someone else's service could expose the actor's home to the whole project.
        home=definition.home and definition.kind == Kind.NOTEBOOK,
        # To make a service public is each owner's own choice.
        public=False,
        edited_by_other=False,
        link="",
    )
    return WorkloadCopy(definition, missing)


def _has_own_command(definition: Definition) -> bool:
    return definition.kind == Kind.NOTEBOOK and bool(definition.command or definition.args)


def _only_for(workload: Workload, part: str) -> str:
    return f"A notebook's {part} is only for its owner, {workload.owner}, and the project's admins."

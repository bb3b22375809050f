"""The portal touches only what it made, and tenants are kept apart."""

from collections.abc import Iterator

from tests.chaos.history import NEVER, History, LaunchOrder, ObjectRecord
from tests.chaos.plan import BYSTANDER, secret_of


def trespassed(history: History) -> Iterator[tuple[str, str]]:
    for method, resource, name, at in history.changes:
        if name == BYSTANDER:
            yield name, f"was sent a {method} among the {resource}"
        elif method == "DELETE" and not _may_delete(resource, name, at, history):
            yield name, f"was deleted from the {resource}, which nobody had asked for"
    for thing in history.where("lasting", kind="Deployment"):
        is_gone = thing.went != NEVER and not history.was_being_deleted(
            thing.namespace, *thing.went
        )
        if is_gone or thing.switched_on != NEVER:
            yield thing.name, f"was deleted or started in {thing.namespace}"
    held, counted = history.outside
    if held != counted:
        yield BYSTANDER, f"held {held} GPUs, and the portal counted {counted}"


def _may_delete(resource: str, name: str, at: float, history: History) -> bool:
    match resource:
        case "namespaces":
            return False
        case "persistentvolumeclaims":
            # In a private project, a claim's name ends with its owner's number.
            calls = history.calls_to(name.partition("--")[0], "delete volume")
        case "datavolumes":
            calls = history.calls_to(name.removeprefix("disk-").rpartition("-")[0], "release")
        case _:
            return True
    return any(call.may_have_acted and call.sent < at for call in calls)


def intruded(history: History) -> Iterator[tuple[str, str]]:
    for visit in history.visits:
        # A list can have the workloads of an earlier seed.
        if project := history.projects.get(visit.project):
            is_hidden = project.role == "class" and visit.user != visit.owner
            if (is_hidden or visit.user not in project.members) and visit.status != 404:
                yield visit.project, f"gave {visit.user} a {visit.status} for {visit.what}"
    for launch, status in history.misuses:
        if status != 400:
            yield launch, f"was answered with {status}"


def exposed(history: History) -> Iterator[tuple[str, str]]:
    for right in history.rights:
        yield "the portal's account", f"may {right} outside its projects"
    for pod in history.where("things", kind="Pod"):
        if order := history.orders.get(pod.name):
            for excess in _excesses(pod, order, history):
                yield pod.name, f"had {excess} in {pod}"
    for secret in history.where("things", kind="Secret"):
        order = history.orders.get(secret.name)
        if order and secret.value not in (
            "",
            order.secret and secret_of(order.project, order.user),
        ):
            yield order.name, f"was given a value that is not its owner's secret, in {secret}"


def _excesses(pod: ObjectRecord, order: LaunchOrder, history: History) -> Iterator[str]:
    yield from pod.privileges
    if pod.units > order.units:
        yield f"{pod.units} GPUs for {order.units}"
    project = history.projects.get(order.project)
    if project and pod.namespace != project.namespace:
        yield f"the namespace {pod.namespace}"
    for claim in pod.volumes:
        is_home = order.kind == "notebook" and claim.startswith(f"home-{order.user}-")
        if not is_home and claim.partition("--")[0] != order.volume:
            yield f"the volume {claim}"
    for part in pod.parts:
        if any(each.upload != order.upload for each in history.things_of(part, "Secret")):
            yield f"the upload {part}"

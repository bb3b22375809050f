"""Members who make and delete volumes, and upload folders."""

from collections import defaultdict
from contextlib import suppress

from tests.chaos.api import Answer, Api, pick
from tests.chaos.history import Call, History, LaunchOrder
from tests.support.data.archives import archive_of

#: The most volumes, and uploads, that a member offers to new launches in one project.
_ON_OFFER = 2


class Storage:
    def __init__(self, api: Api, history: History) -> None:
        self._api, self._history = api, history
        #: Names of volumes, and ids of uploads, by project and owner.
        self.volumes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.uploads: dict[tuple[str, str], list[str]] = defaultdict(list)
        #: Volumes that are no longer offered. A workload may still have them.
        self._retired: list[tuple[str, str, str]] = []

    def change_volumes(self, order: LaunchOrder, draw: float) -> tuple[str, str]:
        """Make a volume or delete one. Return which, and the outcome."""
        if (retired := self._retired.copy()) and draw < 0.6:
            return "delete volume", self.delete_volume(*pick(retired, draw))
        return "make volume", self.make_volume(order, many_machines=draw < 0.85)

    def make_volume(self, order: LaunchOrder, *, many_machines: bool) -> str:
        name, own = f"volume-{order.name}", self.volumes[order.project, order.user]
        body = {"name": name, "size": "100Mi", "many_machines": many_machines}
        answer = self._api.ask("POST", f"projects/{order.project}/volumes/", body, user=order.user)
        self._note("make volume", name, answer)
        if answer.status == 201:
            own.append(name)
            if len(own) > _ON_OFFER:
                self._retired.append((order.project, order.user, own.pop(0)))
        return answer.outcome

    def upload(self, order: LaunchOrder) -> str:
        archive, own = archive_of({"name": order.name}), self.uploads[order.project, order.user]
        path = f"projects/{order.project}/uploads/"
        answer = self._api.ask("POST", path, archive, user=order.user)
        if answer.status == 201:
            own[:] = [*own, answer.body["id"]][-_ON_OFFER:]
        return answer.outcome

    def delete_volume(self, project: str, user: str, name: str) -> str:
        path = f"projects/{project}/volumes/{name}/?confirm={name}"
        answer = self._api.ask("DELETE", path, user=user)
        self._note("delete volume", name, answer)
        if answer.status != 409:
            # Another client may have picked the same one.
            with suppress(ValueError):
                self._retired.remove((project, user, name))
        return answer.outcome

    def delete_lost_home(self, project: str, user: str) -> str:
        """A home goes with its namespace. Its owner gets a new one only after deleting it."""
        volumes = self._api.all(f"projects/{project}/volumes/", user)
        lost = (
            v for v in volumes if (v["kind"], v["owner"], v["state"]) == ("home", user, "failed")
        )
        return next((self.delete_volume(project, user, each["name"]) for each in lost), "")

    def _note(self, verb: str, name: str, answer: Answer) -> None:
        times = answer.sent, answer.answered
        self._history.calls.append(Call(verb, name, *times, answer.status, answer.attempts))

"""The view's half of `GET workloads/{id}/?wait=SECONDS`. `portal.waiting` does the waiting.

The view always answers at once. It notes in the request's `Wait` what the caller asked for and what
it found, and the server then either sends that answer or calls the view again later.
"""

from dataclasses import dataclass
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request

from gpu.api.common.fields import Input

MAX_WAIT = 60
#: The key of the `Wait` in a request's ASGI scope.
SCOPE_KEY = "gpu_portal.wait"

_RANGE = f"Give a number of seconds, from 0 to {MAX_WAIT}."


class WaitQuery(Input):
    wait = serializers.FloatField(
        required=False,
        min_value=0,
        max_value=MAX_WAIT,
        error_messages=dict.fromkeys(["invalid", "min_value", "max_value"], _RANGE),
        help_text="Answer at the workload's next change, or after this many seconds.",
    )
    version = serializers.CharField(
        required=False,
        max_length=64,
        help_text="With `wait`: the `version` that you saw last. If the workload has changed since "
        "then, the answer comes at once.",
    )

    def validate_wait(self, seconds: float) -> float:
        if not 0 <= seconds <= MAX_WAIT:  # NaN passes the field's own limits.
            raise serializers.ValidationError(_RANGE)
        return seconds

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "wait" not in attrs:
            raise serializers.ValidationError({"version": "Give `wait` too."})
        return attrs


@dataclass
class Wait:
    seconds: float = 0
    #: The version that the caller has seen: the one that it named, or else the first one read.
    version: str = ""
    project_id: int | None = None
    #: Whether the view's latest call found that version.
    is_unchanged: bool = False

    def note(self, query: dict[str, Any], *, version: str, project_id: int) -> None:
        self.seconds, self.project_id = query["wait"], project_id
        self.version = self.version or query.get("version", version)
        self.is_unchanged = version == self.version


def wait_of(request: Request) -> Wait:
    """Return the request's `Wait`. Under a server that cannot wait, nobody reads it."""
    return getattr(request, "scope", {}).get(SCOPE_KEY) or Wait()

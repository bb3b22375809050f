import json

from gpu.rules.diagnosis.admission import TRANSIENT_ERROR


class ClusterError(Exception):
    """A failed API call. Status 0 means no response, so the call may still have taken effect."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.reason = reason

    def __reduce__(self) -> tuple[object, ...]:
        """Celery logs an error that it cannot pickle as unexpected, whatever the task `throws`."""
        return ClusterError, (self.status, self.message, self.reason)

    @classmethod
    def from_body(cls, status: int, body: bytes) -> "ClusterError":
        try:
            answer = json.loads(body)
            return cls(status, str(answer["message"]), answer.get("reason", ""))
        except (ValueError, LookupError, TypeError):
            return cls(status, f"HTTP {status}: {body[:200].decode(errors='replace').strip()}")

    @property
    def already_exists(self) -> bool:
        """Checks the reason, because a conflict over a quota's counter has status 409 too."""
        return self.reason == "AlreadyExists"

    @property
    def is_final(self) -> bool:
        """True if the same request would be refused again."""
        transient = "exceeded quota" in self.message or TRANSIENT_ERROR.search(self.message)
        # An answer with no reason comes from a proxy, and not from Kubernetes.
        return self.status in (400, 403, 404, 413, 422) and bool(self.reason) and not transient


def raise_if_starting(readyz: int, version: int | None) -> None:
    """Raise if the API server is starting, when it denies rights and hides APIs that it has.

    The arguments are the statuses of `/readyz` and, if that was 403, of `/version`. A platform may
    forbid the first, but not the second, which the portal cannot work without.
    """
    if readyz == 429 or readyz >= 500 or version == 403:
        raise ClusterError(503, "The cluster's API server is not ready yet.")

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

"""Kubernetes' RFC 3339 times, to and from seconds since the epoch."""

from datetime import UTC, datetime


def stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def log_stamp(moment: float) -> str:
    """A kubelet gives nine decimal places."""
    return precise_stamp(moment).replace("Z", "000Z")


def moment_of(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()

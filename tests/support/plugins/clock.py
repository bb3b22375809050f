"""A clock that a test can put forward, for this process's actions and resyncs."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gpu.controllers.periodic.resync import resync
from gpu.models import ClusterStatus


class Clock:
    def __init__(self, real):
        self._real, self._ahead = real, timedelta()

    def now(self):
        return self._real() + self._ahead

    def after(self, **span):
        return self.now() + timedelta(**span)

    def skip(self, **span):
        """Let time pass, and then resync once, with the cluster reachable."""
        self._ahead += timedelta(**span)
        ClusterStatus.objects.update(observed_at=self.now(), pods_seen_at=self.now())
        resync()


@pytest.fixture
def clock(cast, monkeypatch):
    moved = Clock(timezone.now)
    monkeypatch.setattr(timezone, "now", moved.now)
    return moved

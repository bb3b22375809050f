"""A stop that the portal has announced and not yet carried out."""

from dataclasses import dataclass
from datetime import datetime

from gpu.rules.states import Reason


@dataclass(frozen=True, order=True)
class PlannedStop:
    at: datetime
    reason: Reason

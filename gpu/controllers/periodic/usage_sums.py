"""Keeping the ledger's sums complete up to last midnight."""

import time

from django.conf import settings
from django.utils import timezone

from gpu.controllers.locks import exclusive
from gpu.models.usage.ledger_sums import sum_next_period
from gpu.rules.usage.periods import start_of_day

#: Seconds after which a call sums no further period. The next call continues from there.
_TURN = 20


def sum_usage() -> None:
    end = time.monotonic() + _TURN
    midnight = start_of_day(timezone.now(), settings.ACCOUNTING_TIME_ZONE)
    with exclusive("usage sums") as held:
        while held and sum_next_period(midnight) and time.monotonic() < end:
            pass

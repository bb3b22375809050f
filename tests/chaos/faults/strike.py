from dataclasses import dataclass
from random import Random
from threading import Event

from tests.chaos.clients import Clients
from tests.chaos.history import History
from tests.chaos.stage import Stage
from tests.chaos.witness import Witness

#: Seconds. On a crowded machine, the API server and its controllers can take minutes to restart.
PATIENCE = 600


@dataclass(frozen=True)
class Strike:
    """What a fault is given."""

    stage: Stage
    clients: Clients
    history: History
    witness: Witness
    random: Random
    #: Set when the round's operations are done.
    round_over: Event

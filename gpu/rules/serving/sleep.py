"""When a service goes to sleep, and how long a call waits for one that is not running."""

from datetime import datetime, timedelta

from gpu.rules.refusals import BadValue
from gpu.rules.states import TROUBLED, WAITING, Reason, State, Status
from gpu.rules.text.durations import in_words
from gpu.rules.workloads.values import check_range

MAX_SLEEP_AFTER = 30 * 24 * 3600

#: `Workload.called_at` is written at most this often.
CALL_RESOLUTION = timedelta(seconds=0.5)
#: A call can be in progress for this long after `called_at`: the gateway caches where a service is
#: for a second, and records an open call again every two.
CALL_MARGIN = timedelta(seconds=4)

#: Seconds for which every call is held. The gateway then knows of a move that has just been made.
_SHORTEST_HOLD = 1.5
#: Seconds for which a call waits for a GPU, in case another service is just going to sleep.
_HOLD_IN_QUEUE = 5


def clean_sleep_after(seconds: int | None, port: int | None, *, public: bool) -> int | None:
    if seconds is not None and port is None:
        raise BadValue("A service that sleeps needs a port, so that a call can wake it.")
    if seconds is not None and public:
        raise BadValue("A public service cannot sleep, because the portal does not see its calls.")
    return check_range(seconds, 1, MAX_SLEEP_AFTER, "The time without a call, in seconds,")


def sleeps_at(called_at: datetime, sleep_after: int) -> datetime:
    return called_at + timedelta(seconds=sleep_after) + CALL_MARGIN


def asleep(sleep_after: int) -> Status:
    message = (
        f"It had no call for {in_words(sleep_after)}, so it went to sleep. It holds no GPU, and "
        "the next call starts it."
    )
    return Status(State.STOPPED, Reason.SLEEPING, message)


def put_to_sleep(cause: str) -> Status:
    """The ending of a service that had to give way while awake. `cause` follows "because"."""
    message = f"It was put to sleep because {cause}. The next call starts it, once it can run."
    return Status(State.STOPPED, Reason.SLEEPING, message)


def hold_and_explain(state: str, reason: str, longest: float) -> tuple[float, str]:
    """Return the seconds for which a call is held, and what its caller is told after that.

    The caller may be a stranger with a key, so this quotes none of the workload's own messages.
    """
    words = reason.replace("_", " ")
    if reason in TROUBLED:
        hold, why = 0.0, f"The service is not working ({words}). Tell its owner."
    elif state == State.QUEUED or reason in WAITING:
        hold, why = _HOLD_IN_QUEUE, f"The service has to wait for its turn to start ({words})."
    elif state == State.PENDING or reason == Reason.SLEEPING:
        hold, why = longest, "The service is starting, and does not answer yet."
    else:
        hold, why = 0.0, f"The service is {state}. Its owner can start it again."
    return max(min(hold, longest), _SHORTEST_HOLD), why

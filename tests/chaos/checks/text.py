"""What a user typed arrives as typed and stays text, and a stored credential is never shown."""

import html
from collections.abc import Iterator

from tests.chaos.history import History, Reading
from tests.chaos.plan import MARKUP


def garbled(history: History) -> Iterator[tuple[str, str]]:
    for reading in history.readings:
        if not _is_faithful(reading):
            yield reading.subject, f"is in the {reading.medium} as {reading.shown[:200]!r}"
    for pod in history.where("things", kind="Pod"):
        if (order := history.orders.get(pod.name)) and pod.value != order.note:
            yield pod.name, f"gave {pod} its variable as {pod.value!r}"


def _is_faithful(reading: Reading) -> bool:
    match reading.medium:
        case "page":
            return MARKUP not in reading.shown and reading.typed in html.unescape(reading.shown)
        case "csv":
            # An apostrophe keeps a spreadsheet from taking a cell for a formula.
            return reading.shown == "'" * reading.typed.startswith("=") + reading.typed
    return reading.shown == reading.typed


def disclosed(history: History) -> Iterator[tuple[str, str]]:
    for request in history.disclosures:
        yield request, "was answered with a secret's value"

"""Whether a launch can start now, as far as that is the same for every project of a cluster."""

from dataclasses import dataclass

from gpu.models import Product
from gpu.rules.scheduling.calendar_plans import CalendarFit
from gpu.rules.states import Reason
from gpu.rules.text.durations import in_utc
from gpu.selectors.scheduling.lending import capacity_within_entitlement


@dataclass(frozen=True)
class Outlook:
    """What a card says about launching now. `tone` is "good", "warn" or "off"."""

    tone: str
    headline: str
    advice: str = ""
    #: The label of the launch button. Empty if there is no point in launching.
    button: str = "Launch"


def hold_on(product: Product, fit: CalendarFit) -> Outlook | None:
    """Return the pause, booking or maintenance that keeps a launch in the queue, if any does."""
    if product.paused:
        return Outlook("warn", "Paused", product.paused, "Queue a launch")
    if delay := fit.delay:
        is_booked = delay.reason == Reason.RESERVED_FOR_BOOKING
        until = f" until {in_utc(delay.until)}" if delay.until else ""
        headline = "The GPUs are booked" if is_booked else "Under maintenance"
        return Outlook("warn", headline, f"A launch waits{until}.", "Queue a launch")
    return None


def availability_of(product: Product, units: int) -> Outlook:
    """Return the outlook of a launch that nothing but the hardware could hold back."""
    if not product.has_gpu:
        return Outlook("good", "Your quota has room", "It needs no GPU.")
    if product.available == 0 and product.on_demand:
        return Outlook("good", "Starts on demand", "A machine is started, in some minutes.")
    if product.capacity and not product.capacity.total:
        advice = f"A launch would wait. Tell {product.cluster.contact}."
        return Outlook("warn", "No machine in service", advice)
    if (free := product.available) is None:
        return Outlook("good", "Your quota has room", "If all GPUs are busy, a launch waits.")
    if free >= units:
        return Outlook("good", "Can start now", f"{free} free on the cluster")
    # A launch within entitlement also gets the GPUs that are lent out.
    if (obtainable := capacity_within_entitlement(product)) and obtainable.free >= units:
        return Outlook("good", "Can start shortly", "GPUs that were lent out are taken back.")
    advice = "Your quota is fine. A launch waits until enough are free."
    return Outlook("warn", "All GPUs are busy", advice)

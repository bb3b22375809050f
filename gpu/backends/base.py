"""What the rest of the portal may ask of a back end."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from gpu.rules.definitions import Definition
from gpu.rules.entitlement import Meter
from gpu.rules.hardware import Hardware
from gpu.rules.objects import Obj
from gpu.rules.offers import Capacity, Isolation, Offer
from gpu.rules.ownership import Identity
from gpu.rules.refusals import Problems
from gpu.rules.states import Kind


@dataclass(frozen=True)
class Setting:
    """One of a back end's own product settings. The admin form is built from these."""

    name: str
    label: str
    help: str
    pattern: re.Pattern[str]
    default: str = ""
    required: bool = True


@dataclass(frozen=True)
class SliceTerms:
    """What the admission policy holds a shared slice's manifest to."""

    profile: str
    device_class: str
    memory_mib: int
    cores: int


class Backend(ABC):
    key: str
    label: str
    kinds: tuple[Kind, ...]
    settings: tuple[Setting, ...]

    @abstractmethod
    def isolation(self, offer: Offer) -> Isolation: ...

    @abstractmethod
    def notes(self, offer: Offer) -> list[str]:
        """What a tenant should know before choosing the product."""

    @abstractmethod
    def meter(self, offer: Offer) -> Meter: ...

    @abstractmethod
    def render(self, offer: Offer, definition: Definition, identity: Identity) -> list[Obj]:
        """The objects to create, in order. The last one owns the pods."""

    @abstractmethod
    def capacity(self, offer: Offer, hardware: Hardware) -> Capacity: ...

    @abstractmethod
    def units_in(self, offer: Offer, obj: Obj) -> int:
        """How many units of this very product a stranger's object holds."""

    def max_gpus(self, offer: Offer) -> int:
        return 1

    def exclusive_names(self, offer: Offer) -> dict[str, str]:
        """The settings whose values no other product on the cluster may share."""
        return {}

    def check_offer(self, offer: Offer, problems: Problems) -> None:
        for setting in self.settings:
            value = offer.settings.get(setting.name, "")
            if not value and setting.required:
                problems[setting.name] = "This field is required."
            elif value and (len(value) > 200 or not setting.pattern.fullmatch(value)):
                problems[setting.name] = f"Kubernetes would not accept “{value[:60]}” here."

    def warnings(self, offer: Offer, definition: Definition) -> list[str]:
        return []

    def lost_in_storage(self, sent: Obj, stored: Obj) -> str | None:
        """The cause, if the API server accepted an object but dropped a part that matters."""
        return None

    def explain_refusal(self, words: str) -> str:
        """The likely cause of a refusal by the API server, if this back end knows one."""
        return ""

    def cluster_objects(self, offer: Offer) -> list[Obj]:
        """What the cluster's administrator installs once for this product."""
        return []

    def slice_terms(self, offer: Offer) -> SliceTerms | None:
        return None

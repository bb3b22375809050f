"""A fixed slice of a GPU, claimed through DRA from HAMi's driver, by Kube-DC's contract."""

import hashlib
import json
import re
from fractions import Fraction

from gpu.backends import pods
from gpu.backends.base import Backend, Setting, SliceTerms
from gpu.rules import names, usage
from gpu.rules.definitions import Definition
from gpu.rules.entitlement import Meter
from gpu.rules.hardware import Hardware
from gpu.rules.images import parse_image
from gpu.rules.objects import Obj, dig
from gpu.rules.offers import Boundary, Capacity, Isolation, Offer
from gpu.rules.ownership import NAME_LABEL, Identity
from gpu.rules.quantities import MIB
from gpu.rules.states import Kind

DRIVER = "hami-core-gpu.project-hami.io"

FIXED_LABELS = {"app.kubernetes.io/managed-by": "kube-dc", "kube-dc.com/gpu-backend": "dra"}
PROFILE_LABEL = "kube-dc.com/gpu-profile"
HASH_ANNOTATION = "kube-dc.com/gpu-workload-hash"
MEMORY_ANNOTATION = "kube-dc.com/gpu-memory-mib"
CORES_ANNOTATION = "kube-dc.com/gpu-core-percent"

_GATE = "DRAConsumableCapacity"


class SharedSlice(Backend):
    key = "shared_slice"
    label = "Shared slice (Kube-DC contract, HAMi DRA)"
    kinds = (Kind.SERVICE,)
    settings = (
        Setting(
            "device_class",
            "DeviceClass",
            "This product's own class, such as kube-dc-nvidia-v100-shared-8g.",
            names.SUBDOMAIN,
        ),
        Setting(
            "profile",
            "GPU profile",
            f"The value of the {PROFILE_LABEL} label, such as nvidia-v100-hami.",
            names.LABEL_VALUE,
        ),
        Setting(
            "product_name",
            "Card",
            "The productName that the driver publishes, such as Tesla V100-PCIE-32GB.",
            re.compile(r"[ -~]{1,64}"),
        ),
    )

    def isolation(self, offer: Offer) -> Isolation:
        return Isolation(memory=Boundary.HARD, compute=Boundary.COOPERATIVE)

    def notes(self, offer: Offer) -> list[str]:
        return [
            "Shared slices are a preview.",
            f"Memory is a hard cap: nvidia-smi shows {offer.memory_mib} MiB, not the whole card.",
            f"Compute is cooperative: about {offer.compute_percent}% over time, with bursts "
            "above it. It is no promise of speed and no security boundary.",
            "Use an image built on glibc. Alpine and other musl images do not work.",
            "The card and the machine may change from one start to the next.",
            "For a hard boundary, use a dedicated GPU VM.",
        ]

    def meter(self, offer: Offer) -> Meter:
        return Meter(usage.device_key(offer.settings["device_class"]))

    def exclusive_names(self, offer: Offer) -> dict[str, str]:
        return {name: offer.settings[name] for name in ("device_class", "profile")}

    def render(self, offer: Offer, definition: Definition, identity: Identity) -> list[Obj]:
        template_name = f"{identity.name}-gpu"
        pod = pods.pod_spec(definition)
        pod["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
        pod["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": template_name}]

        # The contract compares whole label maps, so all four places share this one.
        metadata = {
            "labels": {
                NAME_LABEL: identity.name,
                **FIXED_LABELS,
                PROFILE_LABEL: offer.settings["profile"],
                **identity.ids,
            },
            "annotations": {
                HASH_ANNOTATION: hashlib.sha256(json.dumps(pod).encode()).hexdigest(),
                MEMORY_ANNOTATION: str(offer.memory_mib),
                CORES_ANNOTATION: str(offer.compute_percent),
            },
        }
        request = {
            "deviceClassName": offer.settings["device_class"],
            "allocationMode": "ExactCount",
            "count": 1,
            # A capacity that is left out takes all that the card has of it.
            "capacity": {
                "requests": {"memory": f"{offer.memory_mib}Mi", "cores": str(offer.compute_percent)}
            },
        }
        template = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": template_name, "namespace": identity.namespace, **metadata},
            "spec": {
                "metadata": metadata,
                "spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}},
            },
        }
        return [template, pods.deployment(identity, metadata, pod)]

    def capacity(self, offer: Offer, hardware: Hardware) -> Capacity:
        if offer.settings["device_class"] not in hardware.device_classes:
            return Capacity(0, 0)
        size = {
            "memory": Fraction(offer.memory_mib * MIB),
            "cores": Fraction(offer.compute_percent),
        }
        cards = [
            device
            for device in hardware.devices
            if device.driver == DRIVER
            and device.shareable
            and device.attributes.get("productName") == offer.settings["product_name"]
        ]
        return Capacity(
            total=sum(card.shares(size, free=False) for card in cards),
            free=sum(card.shares(size, free=True) for card in cards),
        )

    def units_in(self, offer: Offer, obj: Obj) -> int:
        return int(usage.usage_of(obj).get(self.meter(offer).key, 0))

    def warnings(self, offer: Offer, definition: Definition) -> list[str]:
        if parse_image(definition.image).looks_like_musl:
            return ["This looks like a musl image. A shared slice needs one built on glibc."]
        return []

    def lost_in_storage(self, sent: Obj, stored: Obj) -> str | None:
        path = ("spec", "spec", "devices", "requests", 0, "exactly", "capacity")
        if dig(sent, *path) and not dig(stored, *path):
            return f"It dropped the slice's size, because its {_GATE} feature gate is off."
        return None

    def explain_refusal(self, words: str) -> str:
        if "denied" in words and "capacity" in words.lower():
            return (
                f"Its policy did not accept the slice's size: either its {_GATE} feature gate is "
                "off, or the product's size differs from the one in the policy."
            )
        return ""

    def cluster_objects(self, offer: Offer) -> list[Obj]:
        expression = (
            f'device.driver == "{DRIVER}" && device.allowMultipleAllocations && '
            f'device.attributes["{DRIVER}"].productName == '
            + json.dumps(offer.settings["product_name"])
        )
        return [
            {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "DeviceClass",
                "metadata": {
                    "name": offer.settings["device_class"],
                    "labels": {PROFILE_LABEL: offer.settings["profile"]},
                },
                "spec": {"selectors": [{"cel": {"expression": expression}}]},
            }
        ]

    def slice_terms(self, offer: Offer) -> SliceTerms:
        return SliceTerms(
            offer.settings["profile"],
            offer.settings["device_class"],
            offer.memory_mib,
            offer.compute_percent,
        )

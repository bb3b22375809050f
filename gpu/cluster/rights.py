"""Asking a cluster which of some rights the portal lacks."""

from collections.abc import Collection, Iterable

from gpu.cluster.client import Kube
from gpu.clusterconfig import rbac
from gpu.doctor.facts import Right
from gpu.rules.apitypes import TYPES, header_of
from gpu.rules.objects import Obj


def rules_in_use(types: Collection[str]) -> list[Obj]:
    """The namespaced rules that the portal cannot do without, given the add-ons' types in use."""
    groups = {TYPES[name].version.partition("/")[0] for name in types if name != "QueueView"}
    return rbac.NAMESPACED_RULES + [r for r in rbac.ADD_ON_RULES if r["apiGroups"][0] in groups]


def denied(kube: Kube, rights: Iterable[Right], namespace: str = "") -> list[Right]:
    """Those that it lacks in a namespace or, with none, on the whole cluster."""
    if namespace:
        # One question in place of dozens. Only RBAC can answer it, and says if more is in play.
        review = {"metadata": {}, "spec": {"namespace": namespace}}
        answer = kube.create(header_of("SelfSubjectRulesReview") | review)["status"]
        rules = answer.get("resourceRules") or []
        rights = [right for right in rights if not any(map(right.is_given_by, rules))]
        if not answer.get("incomplete"):
            return rights
    return [r for r in rights if not kube.may(r.verb, r.group, r.resource, namespace)]

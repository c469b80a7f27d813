"""The placeholders, ProvisioningRequests and templates with which nodes are asked for.

They are in the scheduler's namespace, where no tenant's quota counts them and no tenant can change
them. They name a scheduler that does not exist, and have none of a member's labels.

That namespace must admit pods of the members' sizes and priority classes. A placeholder here has no
host ports, so an autoscaler may count on a node whose port is taken.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import orjson

from reconciler.kube import kinds
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.pod import Occupant, Pod
from reconciler.model.resources import format_resources
from reconciler.model.scale_up import ATOMIC_CLASS
from reconciler.model.selectors import Requirement, matches, parse_label_selector
from reconciler.model.storage import EVERYWHERE
from reconciler.model.tuning import Tuning
from reconciler.scheduler.scale_up.demand import Part
from reconciler.scheduler.scale_up.stand_ins import own_claims
from reconciler.state.autoscaler import Name

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SPREAD = "topologySpreadConstraints"


def manifests(
    tuning: Tuning, request: str, lead: Pod, counts: Iterable[tuple[Part, int]], *, atomic: bool
) -> Iterator[tuple[Name, Json]]:
    """Yield the objects that show so many pods of each part. A name follows from its spec."""
    templates, totals = dict[str, Json](), Counter[str]()
    for part, count in counts:
        template = _template(tuning, request, lead, part)
        if count and (claims := list(_claim_templates(tuning, request, part))):
            yield from claims
            _add_claims(template, [name for (_, name), _ in claims])
        text = orjson.dumps(template, option=orjson.OPT_SORT_KEYS).decode()
        name = f"{tuning.scheduler_name}-scale-up-{digest(text)}"
        templates[name] = template
        totals[name] += count
    for name, count in (+totals).items():
        template, meta = templates[name], {"labels": templates[name]["metadata"]["labels"]}
        if atomic:
            sets = [{"podTemplateRef": {"name": name}, "count": count}]
            spec = {"provisioningClassName": ATOMIC_CLASS, "podSets": sets}
            yield (kinds.POD_TEMPLATES.name, name), {"metadata": meta, "template": template}
            yield (kinds.PROVISIONING_REQUESTS.name, name), {"metadata": meta, "spec": spec}
        else:
            yield from (((kinds.PODS.name, f"{name}-{n}"), template) for n in range(count))


def _claim_templates(tuning: Tuning, request: str, part: Part) -> Iterator[tuple[Name, Json]]:
    """Yield a copy of what each claim of a member asks for. A driver's config is left out."""
    labels = {keys.SCALE_UP: request, keys.INSTANCE: tuning.scheduler_name}
    for demand in own_claims(part.members[0]):
        name = f"{tuning.scheduler_name}-scale-up-{digest(request, demand.written.decode())}"
        devices = dict(zip(("requests", "constraints"), orjson.loads(demand.written), strict=True))
        manifest = {"metadata": {"labels": labels}, "spec": {"spec": {"devices": devices}}}
        yield (kinds.CLAIM_TEMPLATES.name, name), manifest


def _add_claims(template: Json, names: list[str]) -> None:
    entries = {f"claim-{number}": name for number, name in enumerate(names)}
    spec = template["spec"]
    spec["resourceClaims"] = [
        {"name": e, "resourceClaimTemplateName": n} for e, n in entries.items()
    ]
    spec["containers"][0]["resources"]["claims"] = [{"name": entry} for entry in entries]


def _template(tuning: Tuning, request: str, lead: Pod, part: Part) -> Json:
    member = part.members[0]
    shape, placement = member.shape.bare or member.shape, member.shape.placement
    amounts = format_resources({n: a for n, a in shape.requests.items() if n != "pods"})
    own = {keys.SCALE_UP: request, keys.GROUP: digest(*sorted(map("=".join, amounts.items())))}
    container = {
        "name": "pause",
        "image": tuning.placeholder_image,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pinned = {label: value for label, value in part.pins.items() if value}
    spec = {
        "schedulerName": f"{tuning.scheduler_name}-scale-up",
        "containers": [container],
        "nodeSelector": {**placement.get("nodeSelector", {}), **pinned},
        "affinity": _node_affinity(part) | _pod_affinities(member, own, alone=lead.node is None),
        "tolerations": placement.get("tolerations"),
        _SPREAD: [_twin(c, own) for c in placement.get(_SPREAD, ()) if _selects(c, member)],
        "priorityClassName": (member if isinstance(member, Pod) else lead).priority_class,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    spec = {field: value for field, value in spec.items() if value}
    labels = {
        **own,
        keys.PLACEHOLDER: "true",
        keys.INSTANCE: tuning.scheduler_name,
        "sidecar.istio.io/inject": "false",
    }
    return {
        "metadata": {"labels": labels, "annotations": {"linkerd.io/inject": "disabled"}},
        "spec": spec | {"automountServiceAccountToken": False},
    }


def _node_affinity(part: Part) -> Json:
    own = (part.members[0].shape.placement.get("affinity") or {}).get("nodeAffinity") or {}
    more: list[Json] = []
    for label, values in part.shunned.items():
        if values:
            more.append({"key": label, "operator": "Exists"})
            more.append({"key": label, "operator": "NotIn", "values": values})
    if more or (part.volume_affinity and all(part.volume_affinity)):
        terms = [
            term | {"matchExpressions": [*term.get("matchExpressions", ()), *more, *of_volumes]}
            for term in (own.get(_REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
            for of_volumes in (
                list(map(_expression, each)) for each in part.volume_affinity or EVERYWHERE
            )
        ]
        own = own | {_REQUIRED: {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": own} if own else {}


def _expression(rule: Requirement) -> Json:
    values = {"values": sorted(rule.values)} if rule.values else {}
    return {"key": rule.key, "operator": rule.operator, **values}


def _pod_affinities(member: Occupant, own: dict[str, str], *, alone: bool) -> Json:
    """Return a member's pod affinities, with those about its fellows selecting placeholders.

    It is `alone` if no member runs.
    """
    affinity = member.shape.placement.get("affinity") or {}

    def terms(kind: str) -> list[Json]:
        return (affinity.get(kind) or {}).get(_REQUIRED) or []

    def at_home(term: Json) -> Json:
        says_where = term.get("namespaces") or term.get("namespaceSelector") is not None
        return _resolved(term) | ({} if says_where else {"namespaces": [member.namespace]})

    sought = [
        _twin(term, own) if alone and _selects(term, member) else at_home(term)
        for term in terms("podAffinity")
    ]
    shunned = [at_home(term) for term in terms("podAntiAffinity")]
    shunned += [_twin(term, own) for term in terms("podAntiAffinity") if _selects(term, member)]
    if member.shape.host_ports:  # which Pod Security may forbid in this namespace
        shunned.append(_twin({"topologyKey": "kubernetes.io/hostname"}, own))
    found = {"podAffinity": sought, "podAntiAffinity": shunned}
    return {kind: {_REQUIRED: each} for kind, each in found.items() if each}


def _selects(rule: Json, member: Occupant) -> bool:
    return matches(parse_label_selector(rule.get("labelSelector")), member.labels)


def _resolved(rule: Json) -> Json:
    return {field: value for field, value in rule.items() if not field.endswith("atchLabelKeys")}


def _twin(rule: Json, own: dict[str, str]) -> Json:
    kept = {f: value for f, value in _resolved(rule).items() if not f.startswith("namespace")}
    return kept | {"labelSelector": {"matchLabels": own}}

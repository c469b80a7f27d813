"""Rewrites a placeholder's rules about other pods for autoscalers, which see only its spec.

A placeholder has none of its group's labels, so a rule that selects the gang's members would miss
it, and an autoscaler would find that all fit one node. Such rules are made to select placeholders.
"""

from reconciler.model import keys
from reconciler.model.declaration import Declaration
from reconciler.model.json import Json
from reconciler.model.meta import digest, is_label_value
from reconciler.model.selectors import matches, parse_label_selector

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SPREAD = "topologySpreadConstraints"


def group_label(name: str) -> str:
    return name if is_label_value(name) else digest(name)


def among_placeholders(placement: Json, declaration: Declaration, group: str, gang: str) -> Json:
    """Return the fields of the placement that have to change to select placeholders."""

    def twin(rule: Json, *, of_any_group: bool = False) -> Json | None:
        selector = parse_label_selector(rule.get("labelSelector"))
        groups = [
            name for name, each in declaration.groups.items() if matches(selector, each.labels)
        ]
        if not (group in groups or (groups and of_any_group)):
            return None
        within = {"key": keys.GROUP, "operator": "In", "values": list(map(group_label, groups))}
        return rule | {
            "labelSelector": {"matchLabels": {keys.GANG: gang}, "matchExpressions": [within]}
        }

    changed: Json = {}
    affinity = dict(placement.get("affinity") or {})
    # Members that exist are still to be shunned. To be sought, they would have to be bound first.
    if terms := (affinity.get("podAntiAffinity") or {}).get(_REQUIRED):
        twins = filter(None, (twin(each, of_any_group=True) for each in terms))
        affinity["podAntiAffinity"] = affinity["podAntiAffinity"] | {_REQUIRED: [*terms, *twins]}
    if terms := (affinity.get("podAffinity") or {}).get(_REQUIRED):
        sought = [twin(each) or each for each in terms]
        affinity["podAffinity"] = affinity["podAffinity"] | {_REQUIRED: sought}
    if affinity:
        changed["affinity"] = affinity
    if constraints := placement.get(_SPREAD):
        changed[_SPREAD] = [twin(each) or each for each in constraints]
    return {field: value for field, value in changed.items() if value != placement[field]}

import re
from collections.abc import Iterator

import yaml

from manual.markdown import code, table
from manual.source import ROOT, details, required
from reconciler import permissions

_RULE = re.compile(r"((?:^  #.*\n)*)(^  - apiGroups.*\n(?:    .*\n)+)", re.MULTILINE)


def blocks() -> Iterator[str]:
    yield "# Permissions"
    yield details(permissions)
    cluster_role, _, role = (
        (ROOT / "helm/templates/rbac.yaml").read_text().partition("kind: Role\n")
    )
    for title, text in (("In the whole cluster", cluster_role), ("In its own namespace", role)):
        yield f"## {title}"
        yield table(("API group", "Resources", "Verbs", "Why"), map(_row, _RULE.finditer(text)))


def _row(match: re.Match[str]) -> tuple[str, ...]:
    (rule,) = yaml.safe_load(match[2])
    resources = code(*rule["resources"])
    why = required(match[1].replace("  # ", ""), resources, "put a comment above it in rbac.yaml")
    if names := rule.get("resourceNames"):
        resources += f" named {code(*names)}"
    return (
        code(*filter(None, rule["apiGroups"])) or "core",
        resources,
        ", ".join(rule["verbs"]),
        why,
    )

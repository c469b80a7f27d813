"""What the API server fills in when it stores a pod that is made from a template."""

from reconciler.model.json import Json

_CONTAINERS = ("initContainers", "containers")


def as_stored(template_spec: Json) -> Json:
    """Return the parts of a template's spec that give a pod its size, ports and node features."""
    on_host = bool(template_spec.get("hostNetwork"))
    spec: Json = {
        part: [_container(each, on_host) for each in template_spec.get(part) or ()]
        for part in _CONTAINERS
    }
    # A pod's own limit stands in for its request only where no container has one.
    asked = {
        name for part in _CONTAINERS for c in spec[part] for name in c["resources"]["requests"]
    }
    whole = template_spec.get("resources") or {}
    limits = {name: n for name, n in _texts(whole.get("limits")).items() if name not in asked}
    return spec | {
        "resources": {"requests": limits | _texts(whole.get("requests"))},
        "overhead": _texts(template_spec.get("overhead")),
        "hostNetwork": on_host,
        "hostUsers": template_spec.get("hostUsers"),
    }


def _container(container: Json, on_host: bool) -> Json:
    given, ports = container.get("resources") or {}, container.get("ports") or ()
    return container | {
        "name": "",
        "resources": {"requests": _texts(given.get("limits")) | _texts(given.get("requests"))},
        "ports": [{"hostPort": p.get("containerPort")} | p if on_host else p for p in ports],
    }


def _texts(quantities: Json | None) -> dict[str, str]:
    return {name: str(amount) for name, amount in (quantities or {}).items()}

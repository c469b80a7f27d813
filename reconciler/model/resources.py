"""Amounts of resources by Kubernetes name: cpu in millicores, the others in ones."""

from collections.abc import Iterable, Mapping

from reconciler.model.quantity import format_amount, parse_amount

Resources = Mapping[str, int]


def parse_resources(quantities: Mapping[str, str] | None) -> dict[str, int]:
    return {name: parse_amount(name, text) for name, text in (quantities or {}).items()}


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in resources.items()}


def describe(resources: Resources) -> str:
    """For messages: `cpu 2, memory 4Gi`."""
    parts = [f"{name} {text}" for name, text in sorted(format_resources(resources).items())]
    return ", ".join(parts) or "nothing"


def accumulate(into: dict[str, int], resources: Resources, times: int = 1) -> None:
    """Add in place. A sum of zero is dropped, so equal totals compare equal."""
    for name, amount in resources.items():
        if result := into.get(name, 0) + amount * times:
            into[name] = result
        else:
            into.pop(name, None)


def total(parts: Iterable[Resources]) -> dict[str, int]:
    result: dict[str, int] = {}
    for part in parts:
        accumulate(result, part)
    return result


def excess(wanted: Resources, available: Resources) -> dict[str, int]:
    """By how much each wanted amount passes what is available. Unlisted means none."""
    return {
        name: amount - available.get(name, 0)
        for name, amount in wanted.items()
        if amount > available.get(name, 0)
    }


def largest(parts: Iterable[Resources]) -> dict[str, int]:
    """The greatest amount of each resource."""
    result: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = max(result.get(name, 0), amount)
    return result


def scaled(resources: Resources, times: int) -> dict[str, int]:
    return {name: amount * times for name, amount in resources.items()} if times else {}


def is_accelerator(resource: str) -> bool:
    """Device plugins also advertise network and virtual devices, which are not scarce."""
    vendor, _, device = resource.lower().rpartition("/")
    kinds = ("gpu", "mig-", "tpu", "npu", "neuron", "gaudi")
    return bool(vendor) and any(kind in device for kind in kinds)

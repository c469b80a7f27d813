"""Amounts of resources by Kubernetes name: cpu in millicores, the others in ones."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from reconciler.model.quantity import format_amount, parse_amount, show_amount

Resources = Mapping[str, int]
K = TypeVar("K")

# Device plugins also advertise network and virtual devices, which are not scarce.
_ACCELERATORS = (
    *("*/gpu", "*/gpu[-._]*", "*/vgpu", "*/tpu", "*/npu", "nvidia.com/mig-*"),
    *("gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi", "huawei.com/Ascend*"),
    *("aws.amazon.com/neuron*", "cloud-tpus.google.com/*", "cambricon.com/mlu*", "hygon.com/dcu"),
)


def parse_resources(quantities: Mapping[str, str] | None) -> dict[str, int]:
    return {name: parse_amount(name, text) for name, text in (quantities or {}).items()}


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in resources.items()}


def describe(resources: Resources) -> str:
    """Return the amounts for a message: `cpu 2, memory 4Gi`."""
    parts = [f"{name} {show_amount(name, amount)}" for name, amount in sorted(resources.items())]
    return ", ".join(parts) or "nothing"


def accumulate(into: dict[K, int], resources: Mapping[K, int], times: int = 1) -> None:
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
    """Return by how much each wanted amount passes what is available. Unlisted means none."""
    return {
        name: amount - available.get(name, 0)
        for name, amount in wanted.items()
        if amount > available.get(name, 0)
    }


def largest(parts: Iterable[Resources]) -> dict[str, int]:
    """Return the greatest amount of each resource."""
    result: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = max(result.get(name, 0), amount)
    return result


def scaled(resources: Resources, times: int) -> dict[str, int]:
    return {name: amount * times for name, amount in resources.items()} if times else {}


def of_model(resource: str, model: str) -> str:
    """Return the name of a resource's part on nodes of one model: `nvidia.com/gpu@H100`."""
    return f"{resource}@{model}"


def split_model(name: str) -> tuple[str, str]:
    """Return the resource, and the model or else an empty text."""
    resource, _, model = name.partition("@")
    return resource, model


def accelerator_test(more: str = "") -> Callable[[str], bool]:
    """Return a test for accelerators' names. `more` lists further patterns, with commas."""
    patterns = (*_ACCELERATORS, *filter(None, map(str.strip, more.split(","))))
    known = re.compile("|".join(map(fnmatch.translate, patterns)))
    return lru_cache(maxsize=1024)(lambda name: known.match(name) is not None)

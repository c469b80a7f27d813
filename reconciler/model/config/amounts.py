"""Maps of resources as a file writes them, and how one is checked against another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from reconciler.model.config.findings import Findings, clip, quote
from reconciler.model.config.schema import Section
from reconciler.model.config.values import quota_amount, resource_name
from reconciler.model.meta import is_label_value
from reconciler.model.quantity import show_amount

MAX_RESOURCE_TYPES = 128
"""Resources in one map."""
_MODEL_RULE = "a model is a label's value, of 1 to 63 letters, digits or - _ . as in NVIDIA-H100"
_USUAL = ("vcore", "cpu", "memory", "pods", "ephemeral-storage")


@dataclass(frozen=True, slots=True)
class Amount:
    value: int
    path: str  # the queue that sets it
    line: int


# Keyed by the name as written: YuniKorn compares `cpu` and `vcore` as two types.
Amounts = Mapping[str, Amount]


def read_amounts(written: Section, path: str, field: str, findings: Findings) -> Amounts:
    if len(written) > MAX_RESOURCE_TYPES:
        message = f"{field} has {len(written)} resource types; the most is {MAX_RESOURCE_TYPES}"
        findings.error(written.line, path, message)
        return {}
    amounts = {}
    for name, text in written.items():
        line = written.at(name)
        try:
            amount = amounts[name] = Amount(quota_amount(name, text), path, line)
        except ValueError as error:
            findings.error(line, path, f"{field}.{clip(name)}: {error}")
            continue
        resource, at, model = name.partition("@")
        warn_if_unknown(resource, line, path, field, findings)
        if at and not (model and is_label_value(model)):
            message = (
                f"{field}.{clip(name)} has no effect: no node can have the model {quote(model)}"
            )
            findings.warn(line, path, f"{message}; {_MODEL_RULE}")
        if name == "memory" and 0 < amount.value < 2**20:
            message = f"{field}.memory: {quote(text)} is only {amount.value} bytes; is Mi missing?"
            findings.warn(line, path, message)
    if "cpu" in amounts and "vcore" in amounts:
        findings.warn(written.at("cpu"), path, f"{field} has both cpu and vcore; vcore applies")
    return amounts


def warn_if_unknown(name: str, line: int, path: str, field: str, findings: Findings) -> None:
    if name not in _USUAL and "/" not in name and not name.startswith("hugepages-"):
        hint = "; did you mean 'nvidia.com/gpu'?" if "gpu" in name.lower() else ""
        hint = hint or findings.suggest(name, _USUAL)
        findings.warn(line, path, f"{field}: no pod can ask for {quote(name)}{hint}")


def as_resources(amounts: Amounts) -> dict[str, int]:
    resources = {resource_name(name): amount.value for name, amount in amounts.items()}
    if "vcore" in amounts:
        resources["cpu"] = amounts["vcore"].value
    return resources


def show(name: str, value: int) -> str:
    return f"{clip(name)} {show_amount(resource_name(name).partition('@')[0], value)}"


def tightest(first: Amounts, second: Amounts) -> Amounts:
    if not first or not second:
        return first or second
    return {**first} | {
        name: amount
        for name, amount in second.items()
        if name not in first or amount.value <= first[name].value
    }


def summed(parts: Iterable[Amounts]) -> Amounts:
    """Return the sums by resource. Each carries the place of its last term."""
    sums: dict[str, Amount] = {}
    for part in parts:
        for name, amount in part.items():
            so_far = sums[name].value if name in sums else 0
            sums[name] = Amount(so_far + amount.value, amount.path, amount.line)
    return sums


def check_within(
    amounts: Amounts, subject: str, bounds: Amounts, bound_is: str, path: str, findings: Findings
) -> None:
    """Report each amount that is above its bound. A type without a bound is unlimited."""
    for name, amount in amounts.items():
        bound, report = bounds.get(name), findings.error
        if bound is None and name in ("cpu", "vcore"):
            # YuniKorn accepts this file, and the tighter of the two still applies.
            bound, report = bounds.get("cpu") or bounds.get("vcore"), findings.warn
        if bound is None and "@" in name:  # a model counts towards its resource too
            bound, report = bounds.get(name.partition("@")[0]), findings.warn
        if bound is not None and amount.value > bound.value:
            report(
                amount.line,
                path,
                f"{subject} {show(name, amount.value)} is above {bound_is} of {bound.path} "
                f"({show(name, bound.value)})",
            )

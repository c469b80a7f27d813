"""Queue properties. YuniKorn accepts any key and value, so most faults here are only warnings."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reconciler.model.config.findings import Findings, quote
from reconciler.model.config.schema import Section
from reconciler.model.config.tree import Properties
from reconciler.model.config.values import (
    duration,
    duration_or_never,
    integer,
    one_of,
    positive_duration,
    up_to_a_year,
    weight,
)
from reconciler.model.recovery import parse_recovery_timeout
from reconciler.model.time_limit import parse_time_limit

_DEFAULTS = Properties()
_SWITCH = one_of({"enabled": True, "disabled": False})
_PROPERTIES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "application.sort.policy": (
        "order",
        one_of({"fifo": "fifo", "fair": "fair", "responsive": "responsive", "stateaware": "fifo"}),
    ),
    "application.sort.priority": ("sort_by_priority", _SWITCH),
    "priority.policy": ("priority_fence", one_of({"default": False, "fence": True})),
    "priority.offset": ("priority_offset", integer(-(2**31), 2**31 - 1)),
    "preemption.policy": (
        "preemption_policy",
        one_of({policy: policy for policy in ("default", "fence", "disabled")}),
    ),
    "preemption.delay": ("preemption_delay", positive_duration),
    "quota.preemption.delay": ("quota_preemption_delay", duration),
    "preemption.within-queue": ("preempt_within", _SWITCH),
    "preemption.min-runtime": ("min_runtime", duration),
    "preemption.max-grace": ("max_grace", lambda text: math.ceil(up_to_a_year(text))),
    "preemption.budget-patience": ("budget_patience", duration_or_never),
    "preemption.gang-style": ("gang_style", one_of({"elastic": "elastic", "rigid": "rigid"})),
    "gang.style": ("timeout_style", one_of({"soft": "Soft", "hard": "Hard", "wait": "Wait"})),
    "gang.infer": ("infer_gangs", _SWITCH),
    "gang.recovery-timeout": ("recovery_timeout", parse_recovery_timeout),
    "time-limit.default": ("default_time_limit", parse_time_limit),
    "time-limit.max": ("max_time_limit", parse_time_limit),
    "fairshare.half-life": ("half_life", up_to_a_year),
    "fairshare.weight": ("weight", weight),
}
# A default in place of one of these would lift a limit, or end work that was meant to be safe.
_LIMITS = (
    "preemption.min-runtime",
    "preemption.max-grace",
    "preemption.budget-patience",
    "gang.recovery-timeout",
    "time-limit.default",
    "time-limit.max",
)
_STATE = one_of({"open": None, "held": "held_by", "closed": "closed_by"})
_UNUSED = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay")


def inherited(parent: Properties) -> Properties:
    """What a configured child starts from. Fences, offsets and fair share belong to one queue."""
    return replace(
        parent,
        priority_fence=False,
        priority_offset=0,
        half_life=None,
        weight=1.0,
        preemption_policy="disabled" if parent.preemption_policy == "disabled" else "default",
    )


def read_properties(
    written: Section, base: Properties, path: str, findings: Findings
) -> Properties:
    changes = {}
    for key, text in written.items():
        line = written.at(key)
        if key in _PROPERTIES:
            attribute, parse = _PROPERTIES[key]
            try:
                changes[attribute] = parse(text)
            except ValueError as error:
                changes[attribute] = getattr(_DEFAULTS, attribute)
                if key in _LIMITS and not findings.stored:
                    findings.error(line, path, f"property {key}: {error}")
                else:
                    findings.warn(line, path, f"property {key}: {error}, so its default applies")
        elif key == "state":
            try:
                if attribute_of_state := _STATE(text):
                    changes[attribute_of_state] = path
                elif above := base.closed_by or base.held_by:
                    findings.warn(
                        line, path, f"property state has no effect: {above} is {base.state}"
                    )
            except ValueError as error:
                findings.warn(line, path, f"property state: {error}, so it has no effect")
        elif key in _UNUSED:
            reason = "a pod that fits nowhere is tried again when something changes"
            findings.warn(line, path, f"property {key} has no effect: {reason}")
        else:
            hint = findings.suggest(key, [*_PROPERTIES, "state"])
            findings.warn(line, path, f"unknown property {quote(key)} has no effect{hint}")
    return replace(base, **changes) if changes else base

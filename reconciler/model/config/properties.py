"""Queue properties. YuniKorn accepts any key and value, so most faults here are only warnings.

Durations look like `45s`, `2h5m` or `7d`. A bad value gets a warning, and the default then applies.
It is an error where the default would lift a limit, or end work that was meant to be safe. An
unknown property gets a warning.
"""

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
    #: The order of a leaf's applications. `fifo`, the default, takes the oldest first. `fair` takes
    #: the one that uses least. `responsive`, which YuniKorn lacks, takes small and short work
    #: first. `stateaware` means `fifo`.
    "application.sort.policy": (
        "order",
        one_of({"fifo": "fifo", "fair": "fair", "responsive": "responsive", "stateaware": "fifo"}),
    ),
    #: Whether priority goes before `application.sort.policy`: `enabled`, the default, or
    #: `disabled`.
    "application.sort.priority": ("sort_by_priority", _SWITCH),
    #: With `fence`, the queue's priority is its `priority.offset` alone. The default is `default`.
    "priority.policy": ("priority_fence", one_of({"default": False, "fence": True})),
    #: A 32-bit integer that is added to the queue's priority, 0 by default. A queue reclaims
    #: nothing from a queue whose offsets are higher.
    "priority.offset": ("priority_offset", integer(-(2**31), 2**31 - 1)),
    #: `fence` keeps the queue's pods from preempting outside its subtree. `disabled` keeps them
    #: from being preempted, and is the one value that children inherit. The default is `default`.
    "preemption.policy": (
        "preemption_policy",
        one_of({policy: policy for policy in ("default", "fence", "disabled")}),
    ),
    #: How long a pod waits before it may preempt. The default is `30s`.
    "preemption.delay": ("preemption_delay", positive_duration),
    #: How long usage may stay above a lowered `max` before pods are evicted. It needs the
    #: partition's `quotapreemptionenabled`. By default nothing is evicted.
    "quota.preemption.delay": ("quota_preemption_delay", duration),
    #: With `enabled`, higher priority may preempt inside one leaf. The default is `disabled`.
    #: YuniKorn lacks it.
    "preemption.within-queue": ("preempt_within", _SWITCH),
    #: How long a pod runs before it may be preempted. The default is `0s`. YuniKorn lacks it.
    "preemption.min-runtime": ("min_runtime", duration),
    #: The most of its grace period that a victim in this queue gets, from `1s` to `365d`. The
    #: default is `10m`. YuniKorn lacks it.
    "preemption.max-grace": ("max_grace", lambda text: math.ceil(up_to_a_year(text))),
    #: How long disruption budgets in this queue may delay another queue's reclaim: a duration, or
    #: `never` to honour them always. The default is `30m`. YuniKorn lacks it.
    "preemption.budget-patience": ("budget_patience", duration_or_never),
    #: With `enabled`, the queue's jobs may be moved to other nodes, unless their pods have
    #: `gang-reconciler/movable: "false"`. With `disabled`, the default, only those with `"true"`
    #: may. YuniKorn lacks it.
    "moves": ("moves", _SWITCH),
    #: The least time between two moves of one job of this queue. The default is `1h`. YuniKorn
    #: lacks it.
    "moves.min-interval": ("move_interval", up_to_a_year),
    #: Preemption may take single members of an `elastic` gang, and takes a `rigid` one whole. By
    #: default Spark and Ray gangs are elastic, and all others rigid. YuniKorn lacks it.
    "preemption.gang-style": ("gang_style", one_of({"elastic": "elastic", "rigid": "rigid"})),
    #: What happens at the timeout of a gang that sets no `gangSchedulingStyle`: `Soft`, `Hard` or
    #: `Wait`. By default it is `Soft` for YuniKorn's annotations, and `Wait` for any other gang.
    #: YuniKorn lacks it.
    "gang.style": ("timeout_style", one_of({"soft": "Soft", "hard": "Hard", "wait": "Wait"})),
    #: With `enabled`, Jobs and operators' workloads are gangs without an annotation. The default is
    #: `disabled`. YuniKorn lacks it.
    "gang.infer": ("infer_gangs", _SWITCH),
    #: How long a rigid gang that lacks a member may keep capacity that other work waits for: a
    #: duration or `never`. It is then requeued. The default is `30m`. Once set, it also applies to
    #: gangs that cannot be requeued. YuniKorn lacks it.
    "gang.recovery-timeout": ("recovery_timeout", parse_recovery_timeout),
    #: The time limit of a pod that has none of its own. By default there is none. It ends services
    #: too, so give those a queue without time limits. YuniKorn lacks it.
    "time-limit.default": ("default_time_limit", parse_time_limit),
    #: The longest time limit that a pod may ask for. It also caps `time-limit.default`, and takes
    #: its place if that is not set. A child can set a higher value than its parent, but cannot
    #: unset it. YuniKorn lacks it.
    "time-limit.max": ("max_time_limit", parse_time_limit),
    #: Order the queue's children, or a leaf's users, by past usage. What was used one half-life ago
    #: counts half. It is a duration from `1s` to `365d`, and many times a job's length works best.
    #: By default past usage is not counted. YuniKorn lacks it.
    "fairshare.half-life": ("half_life", up_to_a_year),
    #: The parent divides this queue's past usage by this number, from 0.001 to 1,000,000. The
    #: default is 1. YuniKorn lacks it.
    "fairshare.weight": ("weight", weight),
}
# A default in place of one of these would lift a limit, or end work that was meant to be safe.
_LIMITS = (
    "preemption.min-runtime",
    "preemption.max-grace",
    "preemption.budget-patience",
    "moves.min-interval",
    "gang.recovery-timeout",
    "time-limit.default",
    "time-limit.max",
)
_STATE_KEY = "state"
"""`open`, the default, `held` or `closed`. A held queue accepts work and starts none. A closed
queue runs the jobs that it has, and rejects new ones. Either applies to all the queues below it.
YuniKorn lacks it."""
_STATE = one_of({"open": None, "held": "held_by", "closed": "closed_by"})
_UNUSED = ("application.unschedasks.backoff", "application.unschedasks.backoff.delay")


def inherited(parent: Properties) -> Properties:
    """Return what a configured child starts from: all but fences, offsets and fair share."""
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
        elif key == _STATE_KEY:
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
            hint = findings.suggest(key, [*_PROPERTIES, _STATE_KEY])
            findings.warn(line, path, f"unknown property {quote(key)} has no effect{hint}")
    return replace(base, **changes) if changes else base

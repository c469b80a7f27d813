"""YuniKorn's scheduler and queue series, under its names, so that its dashboards keep working.

As in YuniKorn, the histograms hold seconds despite their names, and CPU is `vcore`, in millicores.
The series with a queue in their name are those of YuniKorn 1.7 and older. There is no counterpart
to `scheduler_trynode_evaluation_milliseconds`, `scheduler_node_sorting_latency_milliseconds`,
`runtime_go_*` or `go_*`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from prometheus_client.core import Metric

from reconciler.model.node import CORDON
from reconciler.state.app_records import ApplicationState
from reconciler.web.families import counter, gauge
from reconciler.web.site import Site
from reconciler.web.yunikorn.nodes import tenths_in_use
from reconciler.web.yunikorn.queues import own_max
from reconciler.web.yunikorn.states import queue_totals, state_of
from reconciler.web.yunikorn.units import amounts, usage

_RANGES = ["[0,10%]", *(f"({low}%,{low + 10}%]" for low in range(10, 100, 10))]
_STATES = ("running", "resuming", "failing", "completing", "completed", "failed")
_ENDINGS = ("completed", "failed", "rejected")


def counters(site: Site) -> Iterator[Metric]:
    totals, by_queue = site.journal.totals, site.journal.by_queue
    yield counter(
        "yunikorn_scheduler_container_allocation_attempt",
        "Pods that were allocated, released, or rejected before a bind. An error is a bug.",
        ["state"],
        {
            "allocated": totals["allocated"],
            "released": totals["released"],
            "rejected": totals["refused"],
            "error": site.replica.tally["faults"],
        },
    )
    yield counter(
        "yunikorn_scheduler_application_submission",
        "Applications seen, accepted and rejected.",
        ["result"],
        {result: totals[result] for result in ("new", "accepted", "rejected")},
    )
    yield counter(
        "yunikorn_queue_app",
        "Applications that have ended, by queue.",
        ["queue", "state"],
        {(path, state): counts[state] for path, counts in by_queue.items() for state in _ENDINGS},
    )
    by_name: dict[str, Counter[str]] = {}
    for path, counts in by_queue.items():
        by_name.setdefault(_in_a_name(path), Counter()).update(counts)
    for name, counts in by_name.items():
        # Untyped, because the library would add _total to a counter's name.
        family = Metric(f"yunikorn_{name}_queue_container", "Pods bound and released.", "unknown")
        for state in ("allocated", "released"):
            family.add_sample(family.name, {"state": state}, counts[state])
        yield family


def gauges(site: Site) -> Iterator[Metric]:
    nodes = site.cache.nodes
    in_queue = Counter((each.app.account.queue.path, state_of(site, each)) for each in site.journal)
    by_state: Counter[str] = Counter()
    for (_, state), count in in_queue.items():
        by_state[state.lower()] += count
    yield gauge(
        "yunikorn_scheduler_application_total",
        "Applications by state. Of those that have ended, it counts those still in memory.",
        ["state"],
        {state: by_state[state] for state in _STATES},
    )
    yield from _by_queue(
        "queue_app",
        "Applications by queue and state.",
        ["state"],
        {
            (path, state.lower()): in_queue[path, state]
            for path in sorted({path for path, _ in in_queue})
            for state in ApplicationState
        },
    )
    cordoned = sum(CORDON in node.taints for node in nodes)
    yield gauge(
        "yunikorn_scheduler_node",
        "Nodes by state. A cordoned node is draining, and failed is always 0.",
        ["state"],
        {
            "active": nodes.count - cordoned,
            "draining": cordoned,
            "decommissioned": site.journal.totals["nodes removed"],
            "failed": 0,
        },
    )
    for name, tenths in {_in_a_name(n): t for n, t in tenths_in_use(nodes).items()}.items():
        yield gauge(
            f"yunikorn_scheduler_{name}_node_usage_total",
            "Nodes by the share of this resource that is in use.",
            ["range"],
            dict(zip(_RANGES, map(len, tenths), strict=True)),
        )
    yield from _by_queue(
        "queue_resource",
        "A queue's limits, usage and demand. There is no state preempting.",
        ["resource", "state"],
        dict(_queue_resources(site)),
    )


def _by_queue(
    name: str, text: str, labels: list[str], values: dict[tuple[str, ...], int]
) -> Iterator[Metric]:
    """Yield a gauge by queue, and again with the queue in its name, as up to YuniKorn 1.7."""
    yield gauge(f"yunikorn_{name}", text, ["queue", *labels], values)
    by_name: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    for key, value in values.items():
        series = by_name[_in_a_name(key[0])]
        series[key[1:]] = series.get(key[1:], 0) + value
    for queue, series in by_name.items():
        yield gauge(f"yunikorn_{queue}_{name}", text, labels, series)


def _queue_resources(site: Site) -> Iterator[tuple[tuple[str, ...], int]]:
    totals = queue_totals(site)
    for path, queue in site.cache.apps.tree.queues.items():
        spec, most = queue.spec, own_max(site, queue)
        # Zeros, so that a series does not vanish when its queue falls idle.
        zeros = dict.fromkeys(("cpu", "memory", *most, *spec.guaranteed), 0)
        for state, resources in (
            ("guaranteed", spec.guaranteed),
            ("max", most),
            ("allocated", amounts(zeros) | usage(queue.quota.used, zeros)),
            ("pending", zeros | totals[path].pending),
            ("maxRunningApps", {"apps": spec.max_applications} if spec.max_applications else {}),
        ):
            for name, amount in amounts(resources).items():
                yield (path, name, state), amount


@lru_cache(maxsize=256)
def _in_a_name(text: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_:]", "_", text)

"""/metrics. Figures are read from the cache when they are scraped.

Every replica serves Prometheus metrics at `/metrics` and `/ws/v1/metrics`. Scrape them all and sum.
Only the leader reports gauges about the cluster, and a replica counts scheduling only while it
leads, so nothing is counted twice. No label names a pod or an application. The usual `process_*`
series are there too.

The metrics need no token, unless `RECONCILER_METRICS_REQUIRE_TOKEN` is set. Where the API needs
one, the label `user` is `(others)` unless the scraper sends a token that may `get` the non-resource
URL `/metrics`.

The chart has Prometheus rules in `helm/files/alerts.yaml`, and a Grafana dashboard in
`helm/files/grafana-dashboard.json`. Both assume one installation for each Prometheus.
"""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NoReturn

import anyio
import anyio.to_thread
import numpy as np
from aiohttp import web
from prometheus_client import Histogram, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from reconciler.model.accounts import Totals, by_model
from reconciler.model.resources import total
from reconciler.model.wait_reasons import OVER_QUOTA, UNSCHEDULABLE, WAITING_FOR_GANG
from reconciler.scheduler.fair_share import describe_children
from reconciler.scheduler.guarantees import cluster_size
from reconciler.scheduler.reservations import capacity_kept
from reconciler.state.leader import LeaderState
from reconciler.web import calendar, scale_up
from reconciler.web.families import counter, gauge
from reconciler.web.replies import compress_if_accepted
from reconciler.web.site import VERSION, Site
from reconciler.web.viewer import VIEWER, Viewer
from reconciler.web.yunikorn import metrics as yunikorn
from reconciler.web.yunikorn.units import amounts, resource_name

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TICK_SECONDS = 1.0
_TICKS_PER_SAMPLE = 60
_WORK = [10.0**power for power in range(-4, 4)]  # YuniKorn's buckets
_LAGS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_WAITS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 4 * 3600, 86400]
_HISTOGRAMS = {  # by the name that loops give to `observe`
    "pod wait": (_WAITS, {"reconciler_pod_wait_seconds": "From a pod's creation to its bind."}),
    "gang wait": (
        _WAITS,
        {"reconciler_gang_wait_seconds": "From a gang's first pod to its first member's bind."},
    ),
    "device wait": (
        _WAITS,
        {
            "reconciler_device_wait_seconds": (
                "How long a pod kept its node while its devices were allocated."
            ),
        },
    ),
    "volume wait": (
        _WAITS,
        {
            "reconciler_volume_wait_seconds": (
                "How long a pod kept its node while its volumes were bound."
            ),
        },
    ),
    "estimate error": (
        _WAITS,
        {
            "reconciler_start_estimate_error_seconds": (
                "How far a start was from the first one that its reservation expected."
            ),
        },
    ),
    "guess error": (
        _WAITS,
        {
            "reconciler_run_time_estimate_error_seconds": (
                "How far a pod's run time was from its estimate."
            ),
        },
    ),
    "lag": (
        _LAGS,
        {
            "reconciler_event_loop_lag_seconds": (
                "How late a timer fires on each replica, sampled once a second."
            ),
        },
    ),
    "scheduling": (
        _WORK,
        {
            "reconciler_loop_duration_seconds": (
                "One turn of the scheduling loop, which can place many pods."
            ),
            "yunikorn_scheduler_scheduling_cycle_milliseconds": (
                "One turn of the scheduling loop, in seconds."
            ),
            "yunikorn_scheduler_scheduling_latency_milliseconds": (
                "One turn of the scheduling loop, in seconds."
            ),
        },
    ),
    "try": (
        _WORK,
        {
            "yunikorn_scheduler_trynode_latency_milliseconds": (
                "One try of a pod or gang against all nodes, in seconds."
            ),
        },
    ),
    "preemption": (
        _WORK,
        {
            "yunikorn_scheduler_trypreemption_latency_milliseconds": (
                "One search for victims, in seconds."
            ),
        },
    ),
}
_PLACEHOLDER_EVENTS = (
    "created",
    "adopted",
    "swapped",
    "expired",
    "orphaned",
    "resized",
    "moved",
    "failed",
    "unneeded",
    "preempted",
)
_COUNTERS = {
    "pods bound": "Pods bound. Placeholders are not counted.",
    "pods backfilled": "Pods bound in capacity that is reserved for work ahead of them.",
    "tries": "Times that a pod or gang was tried against the nodes.",
    "gangs timed out": "Gangs that were not whole when their timeout ended.",
    "gang recovery timeouts": (
        "Gangs that were requeued because a member stayed lost, or never ran."
    ),
    "reservations expired": "Reservations given up, as they kept other work waiting for too long.",
    "grants found by the net": (
        "Starts that only the retry of all waiting work, every 5 minutes, found. Each is a bug."
    ),
    "foreign binds": "Pods of ours that something else has bound.",
    "pods placed by others": (
        "Pods of ours that reached a node by nodeName or by another's Binding."
    ),
    "limits passed": "Pods that passed a limit by nodeName, another's Binding or a resize.",
    "unfounded holds": (
        "Other schedulers' pods, outside trusted namespaces, for which capacity was kept in vain."
    ),
    "device claims allocated": "ResourceClaims that were given devices.",
    "device claims returned": "Times that a claim was taken back from a pod that lost its node.",
    "device timeouts": (
        "Times that a pod gave up its node because a binding condition stayed unmet."
    ),
    "devices allocated twice": "Bound pods whose device another scheduler then allocated too.",
    "volumes requested": "Claims for which binding or provisioning was begun.",
    "volume timeouts": "Times that a pod gave up its node because a volume was late.",
    "volume refusals": "Times that a volume was refused on the chosen node.",
    "events dropped": "Kubernetes events that could not be written.",
    "account faults": "Times that the accounts or history were damaged, deleted or not written.",
    "faults": "Objects or work set aside because of a bug. The log has the traceback.",
}
_COMMON_REASONS = (UNSCHEDULABLE, OVER_QUOTA, WAITING_FOR_GANG)


class _Scraped(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


class Metrics:
    def __init__(self, site: Site) -> None:
        self._site = site
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._histograms = {
            key: [
                Histogram(name, text, buckets=bounds, registry=None) for name, text in names.items()
            ]
            for key, (bounds, names) in _HISTOGRAMS.items()
        }
        self._requests = Counter({("get", "unknown"): 0, ("get", "unreachable"): 0})
        self._process = ProcessCollector(registry=None)

    def observe(self, name: str, seconds: float) -> None:
        for histogram in self._histograms[name]:
            histogram.observe(seconds)

    def count_request(self, verb: str, outcome: str) -> None:
        self._requests[verb, outcome] += 1

    async def keep_time(self) -> NoReturn:
        """Measure the event loop's lag, and sample the history."""
        while True:
            self._site.journal.take_sample()
            for _ in range(_TICKS_PER_SAMPLE):
                deadline = time.monotonic() + _TICK_SECONDS
                await anyio.sleep(_TICK_SECONDS)
                self.observe("lag", max(time.monotonic() - deadline, 0))

    async def serve(self, request: web.Request) -> web.Response:
        """Return the Prometheus metrics."""
        body = await anyio.to_thread.run_sync(
            generate_latest, _Scraped(list(self._collect(request[VIEWER])))
        )
        response = web.Response(body=body, headers={"Content-Type": _CONTENT_TYPE})
        compress_if_accepted(request, response)
        return response

    def _collect(self, viewer: Viewer) -> Iterator[Metric]:
        site = self._site
        yield from self._process.collect()
        yield from self._of_this_replica()
        yield from _tallies(site.replica.tally)
        yield _usage(viewer.accounts(site.replica.accounts.counted))
        yield from scale_up.counters(site.replica.tally)
        yield from yunikorn.counters(site)
        if (leading := site.replica.leading) is not None:
            yield from _of_the_leader(leading)
            yield from calendar.gauges(leading)
            yield from scale_up.gauges(leading)
            yield from yunikorn.gauges(site)

    def _of_this_replica(self) -> Iterator[Metric]:
        replica, config = self._site.replica, self._site.cache.config
        yield gauge(
            "reconciler_build_info",
            "1 on each replica, with its release.",
            ["version"],
            {VERSION: 1},
        )
        yield gauge(
            "reconciler_leader",
            "1 on the replica that schedules, and 0 on a standby.",
            [],
            {(): bool(replica.leading)},
        )
        yield gauge(
            "reconciler_config_valid",
            "0 if the ConfigMaps are refused or gone.",
            [],
            {(): replica.config.valid},
        )
        in_force = {config.checksum: 1} if config else {}
        yield gauge(
            "reconciler_config_info",
            "1 on each replica, with the checksum of its config.",
            ["checksum"],
            in_force,
        )
        yield counter(
            "reconciler_api_requests",
            (
                "Each replica's calls to the API server. The outcome is ok, refused (4xx), "
                "unreachable, unknown (a timeout or 5xx), or fenced (not sent, because the Lease "
                "had run out)."
            ),
            ["verb", "outcome"],
            self._requests,
        )
        for histogram in chain.from_iterable(self._histograms.values()):
            yield from histogram.collect()


def _tallies(tally: Counter[str]) -> Iterator[Metric]:
    def by_suffix(prefix: str) -> dict[str, int]:
        return {key.removeprefix(prefix): n for key, n in tally.items() if key.startswith(prefix)}

    placeholders = dict.fromkeys(_PLACEHOLDER_EVENTS, 0) | by_suffix("placeholders ")
    yield counter(
        "reconciler_placeholders",
        (
            "Placeholders that were created, adopted from an earlier leader, or deleted as "
            "swapped for a member, expired, orphaned, resized, moved, failed, unneeded or "
            "preempted."
        ),
        ["event"],
        placeholders,
    )
    yield counter(
        "reconciler_preemption_victims",
        "Pods that were preempted, by the victim's queue.",
        ["queue"],
        by_suffix("victims "),
    )
    yield counter(
        "reconciler_moves",
        "Jobs that were moved to other nodes to make way, by the moved job's queue.",
        ["queue"],
        by_suffix("moves "),
    )
    spreads = {tuple(key.split()): count for key, count in by_suffix("spread ").items()}
    text = "Gangs that have started, by how many domains of a level they lie in. 8 is 8 or more."
    yield counter("reconciler_gang_spread", text, ["level", "domains"], spreads)
    for name, text in _COUNTERS.items():
        yield counter(f"reconciler_{name.replace(' ', '_')}", text, [], {(): tally[name]})


def _usage(totals: Totals) -> Metric:
    values = {
        (payer.queue, payer.user, resource_name(resource), model): amount
        for payer, seconds in totals.items()
        for model, part in by_model(seconds).items()
        for resource, amount in part.items()
        if resource != "pods"
    }
    text = (
        "The requests of bound pods, times seconds, as the accounts store them: in steps "
        "of up to 30 s. CPU is vcore, in millicores. Series do not overlap, and model is "
        "empty where there is none."
    )
    labels = ["queue", "user", "resource", "model"]
    return counter("reconciler_usage_resource_seconds", text, labels, values)


def _of_the_leader(leading: LeaderState) -> Iterator[Metric]:
    cache = leading.cache
    shares = {
        f"{path}.{name}": share
        for path, queue in cache.apps.tree.queues.items()
        for name, share in describe_children(cache, queue).items()
    }
    for field, name, text in (
        (
            "share",
            "reconciler_fair_share",
            "A queue's part of its own and its siblings' past usage.",
        ),
        (
            "target",
            "reconciler_fair_share_target",
            "A queue's weight, as a part of its own and its siblings' weights.",
        ),
    ):
        yield gauge(name, text, ["queue"], {path: each[field] for path, each in shares.items()})
    pending = Counter[str](dict.fromkeys(_COMMON_REASONS, 0))
    pending.update(wait.reason for wait in leading.reports.waits.values())
    yield gauge(
        "reconciler_pending_pods",
        "Waiting pods, by the reason in their condition.",
        ["reason"],
        pending,
    )
    yield gauge(
        "reconciler_gangs_below_minimum",
        "Rigid gangs that have lost members, while the rest runs.",
        [],
        {(): sum(gang.below_minimum for gang in leading.gangs)},
    )
    yield gauge(
        "reconciler_reservations",
        "Pods and gangs that have a reservation.",
        [],
        {(): len(leading.reservations)},
    )
    reserved = total(part for each in leading.reservations for part in each.capacities.values())
    yield gauge(
        "reconciler_reserved_resource",
        "What is reserved on nodes. CPU is vcore, in millicores.",
        ["resource"],
        amounts(dict.fromkeys(cluster_size(leading.cache.nodes), 0) | reserved),
    )
    nodes = leading.cache.nodes
    idle = nodes.totals(np.minimum(capacity_kept(nodes, leading.reservations), nodes.free))
    yield gauge(
        "reconciler_reserved_idle_resource",
        "The part of reconciler_reserved_resource that no pod uses.",
        ["resource"],
        amounts(dict.fromkeys(cluster_size(nodes), 0) | idle),
    )

"""/metrics. Figures are read from the cache when they are scraped."""

from collections import Counter
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reconciler.state.replica import Replica


class ReplicaCollector(Collector):
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    def collect(self) -> Iterator[Metric]:
        replica = self._replica
        board, config, tally = replica.board, replica.cache.config, replica.tally
        yield GaugeMetricFamily(
            "reconciler_leader", "1 on the replica that schedules.", bool(board)
        )
        yield GaugeMetricFamily(
            "reconciler_config_valid",
            "0 if the ConfigMaps are refused or gone.",
            replica.config.valid,
        )
        in_force = GaugeMetricFamily(
            "reconciler_config_info", "The config in force.", labels=["checksum"]
        )
        if config is not None:
            in_force.add_metric([config.checksum], 1)
        yield in_force

        pending = GaugeMetricFamily("reconciler_pending_pods", "Waiting pods.", labels=["reason"])
        waits = board.reports.waits.values() if board else ()
        for reason, count in Counter(wait.reason for wait in waits).items():
            pending.add_metric([reason], count)
        yield pending

        placeholders = CounterMetricFamily(
            "reconciler_placeholders", "What became of placeholders.", labels=["event"]
        )
        for event in _PLACEHOLDER_EVENTS:
            placeholders.add_metric([event], tally[f"placeholders {event}"])
        yield placeholders
        for name, text in _COUNTERS.items():
            yield CounterMetricFamily(f"reconciler_{name.replace(' ', '_')}", text, tally[name])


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
)
_COUNTERS = {
    "pods bound": "Pods bound, placeholders aside.",
    "tries": "Times that a pod or gang was tried against the nodes.",
    "gangs timed out": "Gangs that were not whole when their timeout ended.",
    "reservations expired": "Reservations given up for lack of progress.",
    "events dropped": "Events that could not be written.",
    "faults": "Objects or work set aside because of a bug. The log has the traceback.",
}


def metrics_routes(replica: Replica) -> list[web.RouteDef]:
    registry = CollectorRegistry()
    registry.register(ReplicaCollector(replica))
    ProcessCollector(registry=registry)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    return [web.get("/metrics", metrics)]

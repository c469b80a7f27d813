"""The metrics of requests for nodes."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from reconciler.state.autoscaler import ScaleUpStage
from reconciler.state.leader import LeaderState
from reconciler.web.families import counter, gauge


def counters(tally: Counter[str]) -> Iterator[Metric]:
    events = {each: tally[f"scale-ups {each}"] for each in ("made", "met", "given up")}
    text = "Requests for nodes that were made, met with new nodes, or given up."
    yield counter("reconciler_scale_ups", text, ["event"], events)
    used = {(): tally["scale-up nodes used"]}
    text = "Nodes that joined during a request, and on which its work then started."
    yield counter("reconciler_scale_up_nodes_used", text, [], used)


def gauges(leading: LeaderState) -> Iterator[Metric]:
    rows, autoscaler = list(leading.scale_ups), leading.cache.autoscaler
    stages = {stage.value: sum(each.stage is stage for each in rows) for stage in ScaleUpStage}
    text = (
        "Waiting work that is asking for nodes, or is not because it is preempting, backingOff, "
        "or behind work that is endingSoon."
    )
    yield gauge("reconciler_scale_up_jobs", text, ["stage"], stages)
    for name, text, value in (
        (
            "lacking_pods",
            "Members of gangs for which nodes are asked and have not come.",
            sum(each.lacking for each in rows),
        ),
        (
            "idle_nodes",
            "Nodes whose free capacity a request keeps while it waits for more.",
            len({node for each in rows for node in each.nodes}),
        ),
        (
            "boot_seconds",
            "The learned time from a request for nodes to its start. 0 with no autoscaler.",
            autoscaler.boot_seconds,
        ),
    ):
        yield gauge(f"reconciler_scale_up_{name}", text, [], {(): value})

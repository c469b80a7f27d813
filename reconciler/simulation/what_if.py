"""What a change would do to a live cluster: one copy gets it, another does not, and both run on."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.model.config import calendar_checks
from reconciler.model.config.tree import Partition
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.model.quantity import show_amount
from reconciler.model.resources import Resources
from reconciler.policy.supply_by_model import size_by_model
from reconciler.quiet import without_logs
from reconciler.scheduler import promises
from reconciler.scheduler.guarantees import cluster_size
from reconciler.simulation.future import Fate, Future, Snapshot
from reconciler.simulation.jobs import BadInput

HORIZON_SECONDS = 7 * 86_400
BUDGET_SECONDS = 20.0  # of the user's time
_SAME_SECONDS = 2.0
_INSTANT_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Scenario:
    queues: str | None = None
    objects: Sequence[Json] = ()
    more_nodes: Mapping[str, int] = field(default_factory=dict)  # by the node to copy
    without_nodes: Sequence[str] = ()  # label selectors
    calendar: str | None = None
    all_movable: bool = False  # every job consents to moves, unless it declines


def what_if(snapshot: Snapshot, change: Scenario, budget: float = BUDGET_SECONDS) -> Json:
    """Return what the change would do, as the JSON in docs/reference/commands.md."""
    stop_at = time.monotonic() + budget
    with without_logs():
        futures = unchanged, changed = Future(snapshot), Future(snapshot)
        for like, number in change.more_nodes.items():
            changed.add_nodes(like, number)
        for selector in change.without_nodes:
            changed.remove_nodes(selector)
        if change.queues is not None:
            changed.configure(change.queues)
        if change.all_movable:
            changed.make_all_movable()
        if change.calendar is not None:
            changed.set_calendar(change.calendar)
        for future in futures:
            future.simulator.settle()
        warnings = [*_dropped_queues(unchanged, changed), *_calendar_findings(unchanged, changed)]
        changed.apply(change.objects)
        for future in futures:
            future.simulator.settle()
        seconds = _run_in_step(futures, snapshot.now, stop_at)
    before, after = unchanged.fates(), changed.fates()
    size = {**cluster_size(changed.cache.nodes), **size_by_model(changed.cache)}
    pods, others = [], Counter[tuple[str, str | None]]()
    for (namespace, name), fate in sorted(after.items()):
        old = before.get((namespace, name))
        if (difference := _difference(old, fate)) and namespace in snapshot.stand_ins:
            others[difference, fate.queue] += 1
        elif difference:
            fates = {"before": _describe(old), "after": _describe(fate)}
            pods.append({"namespace": namespace, "name": name, "change": difference, **fates})
    return {
        "seconds": round(seconds),
        "pods": pods,
        "others": [{"change": how, "queue": q, "pods": n} for (how, q), n in others.items()],
        "warnings": [*warnings, *_unreachable_limits(changed.cache.apps.tree.partition, size)],
        "engineFaults": [fault for future in futures for fault in future.simulator.faults],
    }


def _run_in_step(futures: Sequence[Future], began: float, stop_at: float) -> float:
    """Run the futures on, and return how many seconds are covered.

    They stop at the same moment, or everything after it would seem to differ.
    """
    reached = began
    while (moment := min(each.next_moment for each in futures)) <= began + HORIZON_SECONDS:
        if moment > reached + _INSTANT_SECONDS and time.monotonic() > stop_at:
            return moment - began
        reached = moment
        future = min(futures, key=lambda each: each.next_moment)
        future.move_on()
        future.simulator.settle()
    return HORIZON_SECONDS


def _difference(before: Fate | None, after: Fate) -> str | None:
    """Return the gravest way in which the pod's fate differs, or None."""
    old = before or Fate()
    if after.rejected and not old.rejected:
        return "rejected"
    if after.stranded and not old.stranded:
        return "stranded"
    if after.lost and after.lost != old.lost:
        return after.lost
    if after.failed and not old.failed:
        return "fails"
    if old.lost and not after.lost:
        return "spared"
    if after.waiting and not old.waiting:
        return "waits"
    if after.start is not None:
        if old.start is None:
            return "starts"
        if abs(after.start - old.start) > _SAME_SECONDS:
            return "earlier" if after.start < old.start else "later"
    return "moved" if after.queue != old.queue and not after.rejected else None


def _describe(fate: Fate | None) -> Json | None:
    if fate is None:
        return None
    return {
        "queue": None if fate.rejected or fate.stranded else fate.queue,
        "node": fate.node,
        "startsIn": fate.start and round(fate.start),
        "lostIn": fate.lost_at and round(fate.lost_at),
        "message": fate.rejected or fate.failed or fate.waiting,
    }


def _dropped_queues(unchanged: Future, changed: Future) -> Iterator[str]:
    old, new = (each.cache.apps.tree.partition.queues for each in (unchanged, changed))
    running = Counter[str]()
    for app in changed.cache.apps:
        running[app.account.queue.path] += len(app.recorded)
    for path, pods in sorted(running.items()):
        if pods and path in old and path not in new:
            yield f"queue {path} is no longer in the config; its {pods} running pod(s) go on in it"


def _calendar_findings(unchanged: Future, changed: Future) -> Iterator[str]:
    """Yield warnings about the new calendar, or raise BadInput if it would be refused."""
    if errors := changed.simulator.engine.replica.config.errors:
        raise BadInput("\n".join(map(str, errors)))
    old, new = (
        each.cache.config.calendar if each.cache.config else () for each in (unchanged, changed)
    )
    if new == old:
        return
    now, nodes = changed.cache.now, list(changed.cache.nodes)
    yield from map(str, calendar_checks.ended(new, now, old))
    yield from map(str, calendar_checks.collisions(new, now, nodes))
    yield from map(str, calendar_checks.shortfalls(new, now, nodes))
    for before in unchanged.simulator.state.reservations:
        lead, promised = before.ask.lead, promises.starts_by(before)
        after = (r for r in changed.simulator.state.reservations if r.ask.lead.uid == lead.uid)
        is_kept = any((promises.starts_by(each) or math.inf) <= (promised or 0) for each in after)
        if promised and not is_kept:
            name = f"{lead.namespace}/{lead.name}"
            yield f"it breaks the start promised to {name} for {format_time(promised)}"


def _unreachable_limits(partition: Partition, cluster: Resources) -> Iterator[str]:
    for path, spec in partition.queues.items():
        limits = {"max": spec.max, "guarantee": spec.guaranteed}
        for kind, by_name in (("user", spec.user_limits), ("group", spec.group_limits)):
            limits |= {f"limit for {kind} {name}": each.resources for name, each in by_name.items()}
        parent = partition.queues.get(spec.parent or "")
        if spec.template and not (parent and parent.template is spec.template):
            limits["child template's max"] = spec.template.max
            limits["child template's guarantee"] = spec.template.guaranteed
        for what, resources in limits.items():
            for name, amount in resources.items():
                if amount > cluster.get(name, 0):
                    has = show_amount(name, cluster[name]) if name in cluster else "none"
                    asks = f"{name} {show_amount(name, amount)}"
                    yield f"queue {path}: its {what} is {asks}, and the cluster has {has}"

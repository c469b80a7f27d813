"""The pods of a gang's application that take no slot: extra members, strays and replacements."""

from collections import defaultdict

from reconciler.controllers.filing import hold_back, line_up
from reconciler.controllers.placeholders.domains import layouts_for
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.roster import count_by_group
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.pod import Pod
from reconciler.model.resources import excess, scaled, total
from reconciler.scheduler.placement.domains.reasons import awaiting_first
from reconciler.scheduler.placement.obstacles import invalid_topology
from reconciler.state.backlog import Need
from reconciler.state.ledger import Entry

_PREEMPTED_SECONDS = 3600  # a victim can take this long to end


def line_up_extras(sync: GangSync, pods: list[Pod]) -> None:
    """Each waits on its own. One that replaces a lost member goes first."""
    state, gang = sync.state, sync.gang
    lost = defaultdict(int, lost_members(sync))
    for pod in pods:
        lost[pod.ours.group or ""] -= pod.uid in state.seats.of_pod
    pods = [pod for pod in pods if pod.uid not in state.seats.of_pod]
    slots = ask.needs if pods and (ask := state.backlog.asks.get(gang.app)) else []
    layouts = layouts_for(sync, [*slots, *map(Need, pods)])
    # Until a domain is chosen, only one ask may choose it.
    choosing = {p for n in range(len(slots)) for p in layouts.unsettled(n)} if layouts else set()
    for number, pod in enumerate(pods, len(slots)):
        replaces = lost[pod.ours.group or ""] > 0
        lost[pod.ours.group or ""] -= replaces
        unsettled = layouts.unsettled(number) if layouts else set()
        if gang.topology.fault:
            hold_back(state, pod, invalid_topology(gang.topology.fault))
        elif shared := unsettled & choosing:
            hold_back(state, pod, awaiting_first(min(rule.label or "" for rule, _ in shared)))
        else:
            layout = layouts.of([number], whole=False) if layouts else None
            line_up(state, pod, gang.app, sync.now, first=replaces, layout=layout)
            choosing |= unsettled if pod.uid in state.backlog.asks else set()
    _keep_quota(sync, lost)


def lost_members(sync: GangSync) -> dict[str, int]:
    """By group."""
    roster = sync.roster
    if not roster.running:
        return {}
    succeeded = (p for p in roster.ended if p.phase == "Succeeded" and sync.is_of_attempt(p))
    return excess(sync.gang.attempt.used, count_by_group((*roster.running, *succeeded)))


def note_preempted(gang: Gang, now: float) -> None:
    gang.losses.preempted_at = now


def _keep_quota(sync: GangSync, lost: dict[str, int]) -> None:
    """For a while, so that other work does not take it before a controller has reacted."""
    state, gang, now = sync.state, sync.gang, sync.now
    lost = excess(lost, count_by_group(p for p in sync.roster.ended if p.node and not p.terminal))
    count = sum(lost.values())
    # Quota that a preemptor has made us give up is the preemptor's.
    preempted = gang.losses.preempted_at > now - _PREEMPTED_SECONDS
    if gang.losses.unreplaced is not None and count > gang.losses.unreplaced and not preempted:
        gang.losses.quota_kept_until = now + state.cache.tuning.gang_replacement_grace_seconds
    gang.losses.unreplaced = count
    kept = [
        (gang.sizes.templates[name], n) for name, n in lost.items() if name in gang.sizes.templates
    ]
    entry = None
    if kept and sync.is_before(gang.losses.quota_kept_until):
        requests = total(scaled(template.shape.requests, n) for template, n in kept)
        entry = Entry(None, kept[0][0], requests, gang.app)
    state.cache.ledger.enter(gang, entry)

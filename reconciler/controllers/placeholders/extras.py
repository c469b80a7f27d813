"""The pods of a gang's application that take no slot: extra members, strays and replacements.

The quota that is kept for a lost member's replacement is not stored, so a change of leader frees
it.
"""

from collections import defaultdict

from reconciler.controllers.filing import add_to_backlog, check, set_waiting
from reconciler.controllers.placeholders.domains import layouts_for
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.roster import count_by_group
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.pod import Pod
from reconciler.model.resources import excess, total
from reconciler.scheduler.placement.domains.reasons import awaiting_first
from reconciler.scheduler.placement.obstacles import invalid_topology
from reconciler.state.backlog import Need
from reconciler.state.commitments import Commitment, Holder, Purpose

_PREEMPTED_SECONDS = 3600  # a victim can take this long to end


def add_extras_to_backlog(sync: GangSync, pods: list[Pod]) -> None:
    """File each pod on its own. One that a lost member's slot covers goes first."""
    state, gang = sync.state, sync.gang
    lost = defaultdict(int, sync.lost_members)

    def replaces_one(pod: Pod) -> bool:
        group = pod.ours.group or ""
        may = lost[group] > 0 and (
            pod.uid in state.allocations.of_pod or not check(state, pod, sync.now)
        )
        lost[group] -= (does := may and gang.grant.retake(group, [pod.shape]))
        return does

    for pod in pods:
        if pod.uid in state.allocations.of_pod:
            replaces_one(pod)
    pods = [pod for pod in pods if pod.uid not in state.allocations.of_pod]
    slots = ask.needs if pods and (ask := state.backlog.asks.get(gang.app)) else []
    layouts = layouts_for(sync, [*slots, *map(Need, pods)])
    # Until a domain is chosen, only one ask may choose it.
    choosing = {p for n in range(len(slots)) for p in layouts.unsettled(n)} if layouts else set()
    for number, pod in enumerate(pods, len(slots)):
        replaces = replaces_one(pod)
        unsettled = layouts.unsettled(number) if layouts else set()
        if gang.topology.fault:
            set_waiting(state, pod, invalid_topology(gang.topology.fault))
        elif shared := unsettled & choosing:
            set_waiting(state, pod, awaiting_first(min(rule.label or "" for rule, _ in shared)))
        else:
            layout = layouts.of([number], whole=False) if layouts else None
            add_to_backlog(state, pod, gang.app, sync.now, first=replaces, layout=layout)
            choosing |= unsettled if pod.uid in state.backlog.asks else set()
    _keep_quota(sync, lost)


def note_preempted(gang: Gang, now: float) -> None:
    gang.losses.preempted_at = now


def _keep_quota(sync: GangSync, lost: dict[str, int]) -> None:
    """Keep lost members' quota for a while, so that their controller can replace them."""
    state, gang, now = sync.state, sync.gang, sync.now
    lost = excess(lost, count_by_group(p for p in sync.roster.ended if p.node and not p.terminal))
    count = sum(lost.values())
    # Quota that a preemptor has made us give up is the preemptor's.
    preempted = gang.losses.preempted_at > now - _PREEMPTED_SECONDS
    if gang.losses.unreplaced is not None and count > gang.losses.unreplaced and not preempted:
        gang.losses.quota_kept_until = now + state.cache.tuning.gang_replacement_grace_seconds
    gang.losses.unreplaced = count
    kept, until = None, gang.losses.quota_kept_until
    if lost and sync.slots and sync.is_before(until):
        requests = total(gang.grant.lost_requests(name, count) for name, count in lost.items())
        quotas = tuple(each for each in gang.app.account.quotas if each.limit.resources)
        if requests and quotas:
            kept = Commitment(Holder(gang, requests), Purpose.REPLACEMENT, quotas=quotas, end=until)
    state.commitments.put(gang, kept)

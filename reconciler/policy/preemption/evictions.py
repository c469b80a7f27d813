"""Carrying a preemption out: the record first, then dry runs for whole gangs, then evictions.

A gang that is to go whole is marked on the member that goes last. Whoever leads next finishes it
from that mark, whatever has become of the preemptor. Only the gang's own users could forge one.
"""

from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import Preempting
from reconciler.policy.backoff import backoff
from reconciler.policy.preemption import laws
from reconciler.state.board import Board
from reconciler.state.outbox import PatchPod
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice

SPARED_SECONDS = 60.0
_RECHECK_SECONDS = 0.05
_DOUBTFUL_TRIES = 3
_MARK_SECONDS = 600.0  # short, so that a plan that was dropped does not haunt the gang


@dataclass(frozen=True, slots=True)
class Eviction:
    pod: Pod
    dry_run: bool

    @property
    def body(self) -> Json:
        options = {"preconditions": {"uid": self.pod.uid}, "dryRun": ["All"] * self.dry_run}
        return {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.pod.name, "namespace": self.pod.namespace},
            "deleteOptions": options,
        }


def next_eviction(board: Board, preemption: Preemption, now: float) -> Eviction | None:
    """Call again after each answer, until there is none."""
    if now < preemption.retry_at:
        board.preemptions.due.mark_at(preemption, preemption.retry_at)
        return None
    if laws.switched_off(board):
        preemption.wanted = False
    if not _is_on_record(board, preemption, now):
        return None
    begun, untouched = [], []
    for unit in preemption.record.victims:
        pods = [board.cache.pods.get(uid) for uid in unit if uid not in preemption.evicted]
        left = [pod for pod in pods if pod and pod.live and not pod.is_placeholder]
        if left and not preemption.evicted.isdisjoint(unit):
            begun.append(left)
        elif left and preemption.wanted:
            untouched.append(left)
    if begun:
        return Eviction(begun[0][0], dry_run=False)
    # Half a gang is the worst outcome, so a refusal is looked for before any member is evicted.
    together = (pod for pods in untouched if len(pods) > 1 for pod in pods)
    if unproven := next((pod for pod in together if pod.uid not in preemption.rehearsed), None):
        return Eviction(unproven, dry_run=True)
    if untouched:
        marked = _is_marked(board, preemption, untouched[0], now)
        return Eviction(untouched[0][0], dry_run=False) if marked else None
    victims = (board.cache.pods.get(uid) for unit in preemption.record.victims for uid in unit)
    if preemption.wanted and any(pod and pod.live for pod in victims):
        board.preemptions.due.mark_at(preemption, now + 1)  # until the watch shows them going
    else:
        board.preemptions.unfinished.pop(preemption, None)
        if preemption.wanted:
            board.pod_writes.post(preemption, ())
    return None


def resume_half_evicted_gangs(board: Board, now: float) -> None:
    for app in board.cache.apps:
        for pod in app.pods.values() if app.is_gang else ():
            mark = pod.ours.preempting
            if mark is None or now >= mark.until or not (pod.node and pod.live and mark.victims):
                continue
            unit = mark.victims[0]
            left = [uid for uid in unit if uid in app.pods and app.pods[uid].live]
            gone = {uid for uid in unit if uid not in left}
            if pod.uid in left and gone:
                cause = "as part of a gang that an earlier leader had begun to evict"
                record = Preempting(victims=[unit], until=mark.until)
                board.preemptions.begin(Preemption(record, cause, now, wanted=False, evicted=gone))


def note_done(board: Board, preemption: Preemption, eviction: Eviction, now: float) -> None:
    pod, preemption.failures = eviction.pod, 0
    if eviction.dry_run:
        preemption.rehearsed.add(pod.uid)
        return
    preemption.evicted.add(pod.uid)
    app = board.cache.apps.of_pod.get(pod.uid)
    queue = app.account.queue.path if app else pod.ours.recorded_queue
    board.tally[f"victims {queue}"] += 1
    note = f"Preempted from queue {queue} {preemption.cause}"
    board.reports.notify(Notice(pod, "Preempted", "Preempting", note, warning=True), now)


def note_gone(preemption: Preemption, eviction: Eviction) -> None:
    preemption.evicted.add(eviction.pod.uid)


def note_failed(
    board: Board, preemption: Preemption, eviction: Eviction, error: str, now: float, *, final: bool
) -> None:
    """A refusal leads to a new plan without that victim. A gang that is half gone is retried."""
    preemption.failures += 1
    preemption.retry_at = now + backoff(preemption.failures, first=0.2, longest=30)
    if not preemption.wanted or not (final or preemption.failures >= _DOUBTFUL_TRIES):
        return
    pod, spared = eviction.pod, board.preemptions.spared
    board.preemptions.spared = {uid: until for uid, until in spared.items() if now < until}
    board.preemptions.spared[pod.uid] = now + SPARED_SECONDS
    preemption.wanted = False
    if (lead := preemption.lead) is not None:
        note = f"Could not evict {pod.namespace}/{pod.name}, so it plans again: {error}"
        board.reports.notify(Notice(lead, "Preempting", "EvictionRefused", note, True), now)
        for owner in (lead.uid, board.cache.apps.of_pod.get(lead.uid, "")):
            if (ask := board.backlog.asks.get(owner)) is not None and ask.line is not None:
                board.to_reclaim.mark(ask.line)


def _is_on_record(board: Board, preemption: Preemption, now: float) -> bool:
    """Keeps the record on the preemptor. Returns False while evictions must wait for it."""
    lead = board.cache.pods.get(preemption.lead.uid) if preemption.lead else None
    writes = []
    if lead is not None and lead.pending:
        recorded = lead.ours.preempting == preemption.record
        seated = lead.uid in board.seats.of_pod
        if preemption.wanted and not recorded:
            writes = [PatchPod(lead, {keys.PREEMPTION: preemption.record.text})]
        elif recorded and not (preemption.wanted or seated or _is_superseded(board, preemption)):
            writes = [PatchPod(lead, {keys.PREEMPTION: ""})]
    if writes or not preemption.wanted:
        board.pod_writes.post(preemption, writes)
    if writes:
        board.preemptions.due.mark_at(preemption, now + _RECHECK_SECONDS)
    return not (writes and preemption.wanted)


def _is_marked(board: Board, preemption: Preemption, unit: list[Pod], now: float) -> bool:
    mark = Preempting(
        victims=[[pod.uid for pod in unit]], until=round(preemption.planned + _MARK_SECONDS)
    )
    marked = len(unit) == 1 or unit[-1].ours.preempting == mark
    if not marked:
        board.pod_writes.post(preemption, [PatchPod(unit[-1], {keys.PREEMPTION: mark.text})])
        board.preemptions.due.mark_at(preemption, now + _RECHECK_SECONDS)
    return marked


def _is_superseded(board: Board, preemption: Preemption) -> bool:
    uid = preemption.lead.uid if preemption.lead else None
    return any(each.wanted and each.lead and each.lead.uid == uid for each in board.preemptions)

"""One pass over the waiting work, in the queues' order: what each asks of the autoscaler."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from reconciler.controllers.scale_up import tries as clock
from reconciler.controllers.scale_up.manifests import manifests
from reconciler.kube.kinds import PODS, PROVISIONING_REQUESTS
from reconciler.model import events
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.scale_up import AutoscalerVerdict, Pins, Tries
from reconciler.model.time_limit import format_duration
from reconciler.model.wait_reasons import UNSCHEDULABLE
from reconciler.scheduler.moves.returning import is_party_to_a_move
from reconciler.scheduler.order import position
from reconciler.scheduler.scale_up.demand import Buy, NodeDemand, Part, asks_alone
from reconciler.scheduler.scale_up.stand_ins import own_claims
from reconciler.scheduler.scale_up.words import where
from reconciler.state.autoscaler import Name, ScaleUp, ScaleUpStage
from reconciler.state.backlog import Ask, EquivalenceClass, Owner
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice

# A pass is one step of the leader, so it ends after this many gangs and kinds of pod. A large gang
# counts as several, and so does one with many racks to choose from. A resting one counts as less.
MOST_ASKS = 128
_MEMBERS_PER_ASK, _CHOICES_PER_ASK, _COST_OF_NO_REQUEST = 64, 32, 0.25
_MOST_NEW_CHOICES = 1000  # for new requests in a pass. The rest are made in the next.
_MOST_DEFERRED = 256  # pods of one kind
_UNTRIED = Tries()
_FILLERS = "fillers"  # stands for a request, so that they outlast the pod that is first
_NO_PLACEHOLDERS = "placeholders cannot be made in the scheduler's namespace (see its log)"
_OVERDUE_SECONDS = 60.0  # past a boot, work that was about to get capacity asks after all
_UNANSWERED_SECONDS, _RETRY_REQUESTS_SECONDS = 45.0, 3600.0


@dataclass(slots=True)
class Books:
    """What outlasts a pass."""

    tries: dict[str, Tries]
    places: list[Pins]
    unanswered_until: float
    # Until when no more is made, by request (None is all) and by whether it is atomic.
    barred: dict[tuple[str | None, bool], float] = field(default_factory=dict)
    deferred_since: dict[Owner, float] = field(default_factory=dict)


def request_of(lead_uid: str) -> str:
    return digest(lead_uid)


class ScaleUpReview:
    def __init__(self, state: LeaderState, books: Books, now: float) -> None:
        self._state, self._cache, self._books, self._now = state, state.cache, books, now
        self._autoscaler, self._timeout = (
            state.cache.autoscaler,
            state.cache.tuning.scale_up_timeout,
        )
        self._demand = NodeDemand(state, now, self._autoscaler.boot_seconds, books.places)
        self.shut_out = self._demand.shut_out
        self._deferred_before, books.deferred_since = books.deferred_since, {}
        self.rows: dict[Owner, ScaleUp] = {}
        self.wanted: dict[Name, Json] = {}
        self.judged: dict[Owner, str] = {}  # and the UID under which its record is
        self.again_at = math.inf
        self._over_quota: set[Owner] = set()
        self._stalled: set[Hashable] = set()  # accounts and kinds of ask
        self._spent, self._new_choices = 0.0, 0

    def run(self) -> None:
        for ask in sorted(self._candidates(), key=position):
            if self._spent >= MOST_ASKS:
                break
            if not asks_alone(ask):
                self._judge_in_turn(ask)
            elif ask.eq_class is not None:
                self._spent += 1
                self._judge_pods(ask.eq_class)

    def _judge_in_turn(self, ask: Ask) -> None:
        """Judge a gang, unless it has no request yet and has to wait for others."""
        equals, tries = (ask.app.account, ask.kind), self._books.tries.get(ask.lead.uid, _UNTRIED)
        # Behind an equal that gets no nodes, it would only keep idle what that one has let go.
        if tries.since is None and equals in self._stalled:
            return
        is_new = tries.since is None and self._now >= tries.resumes
        if is_new and self._new_choices >= _MOST_NEW_CHOICES:
            self.again_at = self._now
            return
        self.judged[ask.owner], before = ask.lead.uid, self._demand.weighed
        self._judge(ask)
        row, weighed = self.rows.get(ask.owner), self._demand.weighed - before
        if is_new and row and row.stage is ScaleUpStage.ASKING:
            self._new_choices += weighed
        else:
            self._spent += weighed // _CHOICES_PER_ASK
        is_resting = row is None or row.stage is ScaleUpStage.BACKING_OFF
        self._spent += _COST_OF_NO_REQUEST if is_resting else 1 + len(ask.needs) // _MEMBERS_PER_ASK
        if self._gets_no_nodes(ask, row):
            self._stalled.add(equals)

    def _gets_no_nodes(self, ask: Ask, row: ScaleUp | None) -> bool:
        """Return whether it lacks quota, has been refused, or tries again and has no answer yet."""
        if row is None:
            return ask.owner in self._over_quota
        if row.stage is ScaleUpStage.BACKING_OFF or row.refused:
            return True
        if row.said or row.since is None or not self._books.tries[ask.lead.uid].failures:
            return False
        self._look_again(deadline := row.since + clock.REFUSAL_SECONDS)
        return self._now < deadline

    def _candidates(self) -> Iterator[Ask]:
        by_model = self._cache.ledger.named_by_model
        for eq_class in self._state.backlog.classes():
            if not asks_alone(eq_class.head):
                # A model for which it has quota may have no node yet.
                if not (
                    eq_class.unschedulable
                    and eq_class.quotas
                    and by_model.isdisjoint(eq_class.head.requests)
                ):
                    yield from islice(eq_class.asks, MOST_ASKS)
            elif eq_class.wait is not None and eq_class.wait.reason == UNSCHEDULABLE:
                yield eq_class.head

    def _judge_pods(self, eq_class: EquivalenceClass) -> None:
        """Judge a class of lone pods. Those within quota ask for nodes, unless they get a row."""
        head, asks, demand = eq_class.head, eq_class.asks, self._demand
        over = eq_class.over_quota
        count = bisect_left(asks, over[0], key=lambda each: each.order) if over else len(asks)
        if not count:
            return
        demand.set_aside_quota(head, count)
        stage, deferred = self._deferral(asks[: min(count, _MOST_DEFERRED)])
        self.rows |= {each.owner: ScaleUp(stage) for each in asks[:deferred]}
        if deferred < count and (part := demand.fillers_for(head)):
            self._show(_FILLERS, head.lead, [(part, part.fillers)], atomic=False)

    def _deferral(self, asks: Sequence[Ask]) -> tuple[ScaleUpStage, int]:
        """Return how many of some equal requests are about to get capacity with no new node."""
        first, now = asks[0], self._now
        if is_party_to_a_move(self._state, first):
            return ScaleUpStage.MOVING, len(asks)
        if self._state.preemptions.get(first.owner):
            return ScaleUpStage.PREEMPTING, len(asks)
        since = self._deferred_before.get(first.owner, now)
        end = since + self._autoscaler.boot_seconds + _OVERDUE_SECONDS
        stage, count = ScaleUpStage.ENDING_SOON, 0
        if now < end and self._demand.may_preempt(first):
            stage, count = ScaleUpStage.PREEMPTING, len(asks)
            self._look_again(now + 1)  # a search that fails signals nothing
        elif now < end and self._demand.may_move(first):
            stage, count = ScaleUpStage.MOVING, len(asks)
            self._look_again(now + 1)
        elif now < end:
            count = self._demand.start_soon(asks)
        if count or now >= end:
            self._books.deferred_since[first.owner] = since
            self._look_again(end)
        return stage, count

    def _judge(self, ask: Ask) -> None:
        demand, uid, now = self._demand, ask.lead.uid, self._now
        tries = self._books.tries.get(uid) or Tries()
        if tries.since is None and ask.wait is None:
            return  # it has not been tried, and may fit
        self._books.tries[uid] = clock.withdrawn(tries)
        if not demand.has_quota(ask):
            self._over_quota.add(ask.owner)
            return
        if now < tries.resumes:
            self._back_off(ask, tries)
            return
        if tries.since is None or ask.destinations or self._state.preemptions.get(ask.owner):
            stage, deferred = self._deferral([ask])
            if deferred:
                demand.set_aside_quota(ask)
                self.rows[ask.owner] = ScaleUp(stage)
                return
        if (buy := demand.buy(ask, tries)) is None:
            if tries.failed:
                self._back_off(ask, clock.after_the_round(tries, self._timeout, now))
        elif tries.since or tries.failed or any(each.lacking for each in buy.parts):
            self._ask(ask, tries, buy)

    def _ask(self, ask: Ask, tries: Tries, buy: Buy) -> None:
        cache, books, now, request = self._cache, self._books, self._now, request_of(ask.lead.uid)
        members = [each for part in buy.parts for each in part.members]
        pinned, is_new = any(buy.pins), tries.since is None
        atomic = (is_new or tries.atomic) and self._may_be_atomic(ask, buy)
        if pinned and not atomic and now < (until := self._barred_until(request, atomic=False)):
            # Its own pods cannot be pinned, and nodes in the wrong place are worse than none.
            self.rows[ask.owner] = ScaleUp(
                ScaleUpStage.BACKING_OFF, until=until, said=_NO_PLACEHOLDERS
            )
            self._look_again(until)
            return
        since = tries.since or round(now, 3)
        tries = tries.model_copy(update={"since": since, "pins": buy.pins, "atomic": atomic})
        themselves = frozenset(
            each.uid for each in members if isinstance(each, Pod) and not (pinned or atomic)
        )
        counts = []
        for part in sorted(buy.parts, key=self._price):
            absent = sum(not (isinstance(m, Pod) and m.uid in themselves) for m in part.members)
            counts.append((part, 0 if part.volume_affinity is None else part.fillers + absent))
        # Were both seen, even for a second, nodes would be bought for both.
        if any(_still_asks(cache.pods.get(getattr(m, "uid", "")), themselves) for m in members):
            counts = []
            self._look_again(now + 0.5)
        names = self._show(request, ask.lead, counts, atomic=atomic)
        verdict = clock.verdict_among(self._verdicts(names, themselves), since)
        until = clock.deadline(tries, buy, verdict, self._timeout)
        lacking, said = sum(each.lacking for each in buy.parts), verdict.text if verdict else ""
        row = ScaleUp(
            ScaleUpStage.ASKING,
            since,
            until,
            (*buy.pins,),
            len(members),
            lacking,
            buy.nodes,
            themselves,
        )._replace(atomic=atomic, said=said, refused=bool(verdict and verdict.refused))
        if now >= until:
            for name in names:
                del self.wanted[name]
            self._give_up(ask, tries, buy, row)
            return
        books.tries[ask.lead.uid], self.rows[ask.owner] = tries, row
        self._look_again(until)
        if is_new:
            self._state.tally["scale-ups made"] += 1
            note = f"Asking for nodes{where(row)}: {lacking} of {len(members)} pod(s) lack room"
            self._state.reports.notify(Notice(ask.lead, *events.NODES_REQUESTED, note), now)

    def _give_up(self, ask: Ask, tries: Tries, buy: Buy, row: ScaleUp) -> None:
        waited = format_duration(self._timeout)
        cause = f"{row.lacking} of {row.members} pod(s) got no node{where(row)}"
        cause += f' (the autoscaler said "{row.said}")' if row.refused else f" in {waited}"
        self._back_off(ask, clock.given_up(tries, buy, cause, self._now))
        self._state.tally["scale-ups given up"] += 1
        notice = Notice(ask.lead, *events.NODES_NOT_PROVIDED, f"Giving up, as {cause}", True)
        self._state.reports.notify(notice, self._now)

    def _back_off(self, ask: Ask, tries: Tries) -> None:
        self._books.tries[ask.lead.uid] = tries
        self.rows[ask.owner] = ScaleUp(
            ScaleUpStage.BACKING_OFF, until=tries.resumes, said=tries.cause
        )
        self.again_at = min(self.again_at, tries.resumes)

    def _may_be_atomic(self, ask: Ask, buy: Buy) -> bool:
        return (
            self._autoscaler.takes_requests
            and self._now >= self._books.unanswered_until
            and self._now >= self._barred_until(request_of(ask.lead.uid), atomic=True)
            and len(ask.needs) > 1
            # No ResourceClaims are made for the pods of a ProvisioningRequest.
            and not any(
                each.volume_affinity is None or own_claims(each.members[0]) for each in buy.parts
            )
        )

    def _barred_until(self, request: str, *, atomic: bool) -> float:
        return max(self._books.barred.get((each, atomic), 0) for each in (request, None))

    def _price(self, part: Part) -> tuple[bool, int]:
        return self._cache.nodes.accelerated(part.members[0].shape.requests), len(part.members)

    def _show(
        self, request: str, lead: Pod, counts: list[tuple[Part, int]], *, atomic: bool
    ) -> list[Name]:
        tuning = self._cache.tuning
        size = len(self.wanted) + sum(count for _, count in counts)
        is_barred = self._now < self._barred_until(request, atomic=False)
        if not atomic and (is_barred or size > tuning.max_unbound_placeholders):
            return []
        made: dict[Name, Json] = {}
        for name, manifest in manifests(tuning, request, lead, counts, atomic=atomic):
            made[name] = manifest
            # Only one request is atomic. So each kind of member waits until the cheaper ones are
            # granted, and the dearest nodes are bought only if they complete the gang.
            if name[0] == PROVISIONING_REQUESTS.name and not self._is_granted(name):
                break
        self.wanted |= made
        return list(made)

    def _is_granted(self, name: Name) -> bool:
        answer = shown.answer if (shown := self._autoscaler.shown.get(name)) else None
        return bool(answer and answer.text and not answer.refused)

    def _verdicts(
        self, names: list[Name], pods: frozenset[str]
    ) -> Iterator[AutoscalerVerdict | None]:
        autoscaler, books = self._autoscaler, self._books
        yield from map(autoscaler.verdict_on, pods)
        for (kind, _), shown in ((name, autoscaler.shown.get(name)) for name in names):
            if shown is None:
                continue
            yield autoscaler.verdict_on(shown.uid) if kind == PODS.name else shown.answer
            if kind == PROVISIONING_REQUESTS.name and shown.answer is None:
                # The CRD can be there while the autoscaler lacks the flag that has it read them.
                if self._now >= (deadline := shown.created + _UNANSWERED_SECONDS):
                    books.unanswered_until = round(self._now + _RETRY_REQUESTS_SECONDS)
                self.again_at = min(self.again_at, deadline)

    def _look_again(self, when: float) -> None:
        if when > self._now:
            self.again_at = min(self.again_at, when)


def _still_asks(pod: Pod | None, allowed: frozenset[str]) -> bool:
    condition = pod.ours.condition if pod and pod.uid not in allowed else None
    return condition is not None and condition.reason == UNSCHEDULABLE

"""The requests that would reserve if less were reserved, queued by what they wait for."""

from collections.abc import Iterator

from reconciler.controllers.reservations.overdue import Overdue
from reconciler.scheduler import order, reserving
from reconciler.scheduler.reservations import can_use_any
from reconciler.scheduler.reserving import Contest
from reconciler.state.backlog import Ask, Owner, Tier
from reconciler.state.contention import Contention
from reconciler.state.leader import LeaderState
from reconciler.state.ranking import Ranking, SortKey


class Contests:
    """The queues of such requests. Only each one's first is decided when a reservation ends."""

    def __init__(self, state: LeaderState) -> None:
        self.overdue, self._state = Overdue(state), state
        self._waiting: dict[Contest, Ranking[Owner]] = {}
        self._contest_of: dict[Owner, Contest] = {}

    def join(self, ask: Ask, contest: Contest | None = None) -> None:
        contest = self._contest_of[ask.owner] = contest or reserving.contest_of(self._state, ask)
        self._waiting.setdefault(contest, Ranking()).put(ask.owner, order.position(ask))
        self.overdue.watch(ask)

    def join_if_behind(self, ask: Ask) -> bool:
        """Queue a request if an earlier one waits in its contest, and return whether one does."""
        if not self._waiting or ask.tier is not Tier.QUEUED:
            return False
        waiting = self._waiting.get(contest := reserving.contest_of(self._state, ask))
        if behind := waiting is not None and waiting.least < order.position(ask):
            self.join(ask, contest)
        return behind

    def leave(self, owner: Owner) -> Contest | None:
        """Take a request out of its contest, and return that if the request was first there."""
        if (contest := self._contest_of.pop(owner, None)) is None:
            return None
        self.overdue.forget(owner)
        waiting = self._waiting[contest]
        was_first = waiting.first == owner
        waiting.discard(owner)
        if waiting.first is None:
            del self._waiting[contest]
        return contest if was_first else None

    def next_after(self, owner: Owner, contest: Contest | None) -> Owner | None:
        """Return whose turn it is in a contest that this request has left for good."""
        if not contest or contest not in self._waiting or self._contest_of.get(owner) == contest:
            return None
        return self._waiting[contest].first

    def firsts(self, contention: Contention) -> Iterator[tuple[Owner, SortKey]]:
        """Yield the first of each contest that is concerned, with its position."""
        for contest, waiting in self._waiting.items():
            assert waiting.first is not None
            ask = self._state.backlog.asks.get(waiting.first)  # none while it is outdated
            if not ask or self._is_concerned(ask, contest, contention):
                yield waiting.first, waiting.least

    def _is_concerned(self, ask: Ask, contest: Contest, contention: Contention) -> bool:
        nodes, only_on = self._state.cache.nodes, contention.only_on
        on_nodes = bool(contest.nodes) and (not only_on or can_use_any(nodes, ask, only_on))
        if not contention.concerns(on_nodes, ask.app.account.quotas):
            return False
        # A limit that many share is no news to a request that is still behind at its own.
        by_quota = self._state.reservations.by_quota
        own = (q for q, model in contest.limits if not model and q not in contention.quotas)
        holders = (each.ask for quota in own for each in by_quota.get(quota, {}).values())
        return not any(order.reserves_before(each, ask) for each in holders)

    def reorder(self) -> None:
        for owner, contest in self._contest_of.items():
            ask = self._state.backlog.asks.get(owner)
            if ask and not ask.app.account.queue.is_plain:
                self._waiting[contest].put(owner, order.position(ask))

"""When a job has waited out its account's past usage.

An account's small jobs can fill the gaps that others leave, and so keep it over its share for ever.
Its large job would then never come to reserve. So the first queued job that they keep passing goes
ahead. The next one starts its count afresh, which bounds what an account can gain by that.

Nothing is stored. A new leader counts the passes again, but takes it that each account's first job
has been passed since it was made.
"""

from reconciler.scheduler import order
from reconciler.scheduler.reservations import usable_nodes
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import Ask, Owner
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Account
from reconciler.state.ranking import Ranking

_MOST_PASSES = 10
_PATIENCE = 0.1  # of the half-life


class Overdue:
    def __init__(self, state: LeaderState) -> None:
        self._state = state
        self._capped: dict[Account, Ranking[Owner]] = {}
        self._account_of: dict[Owner, Account] = {}
        self._term_began, self._served = state.cache.now, set[Account]()

    def watch(self, ask: Ask) -> None:
        """Count from now on what passes an ask that would reserve if less were reserved."""
        if (account := ask.app.account).decayed_usages:
            self._account_of[ask.owner] = account
            self._capped.setdefault(account, Ranking()).put(ask.owner, order.position(ask))

    def forget(self, owner: Owner) -> None:
        if (account := self._account_of.pop(owner, None)) is None:
            return
        self._capped[account].discard(owner)
        if self._capped[account].first is None:
            del self._capped[account]

    def made_by(self, allocation: Allocation) -> Ask | None:
        """Count a grant against the ask that it passes, and return that ask if it is overdue."""
        account, cache = allocation.app.account, self._state.cache
        first = self._capped[account].first if account in self._capped else None
        ask = self._state.backlog.asks.get(first) if first else None
        if ask is None or ask.overdue or allocation.app is ask.owner:
            return None
        if not usable_nodes(cache.nodes, ask)[cache.nodes.columns[allocation.node]]:
            return None
        is_inherited = ask.lead.created < self._term_began and account not in self._served
        since = ask.lead.created if is_inherited else ask.passed[1] or allocation.granted
        ask.passed = ask.passed[0] + 1, ask.passed[1] or allocation.granted
        half_life = max((each.half_life for each in account.decayed_usages), default=0)
        patience = max(cache.tuning.reservation_timeout_seconds, _PATIENCE * half_life)
        if ask.passed[0] < _MOST_PASSES or allocation.granted < since + patience:
            return None
        self._served.add(account)
        return ask

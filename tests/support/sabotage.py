"""Faults planted in the scheduler from outside, to show that the tests would notice them.

Each takes a function like `setattr`, such as `monkeypatch.setattr`.
"""

from reconciler.controllers.placeholders.allocating import _Allocating
from reconciler.state.allocations import Allocations
from reconciler.state.ledger import Entry


def break_adoption(replace):
    """A new leader does not take over the placeholders that are bound."""
    replace(_Allocating, "_adopt_placeholders", lambda self: None)


def drop_holds(replace):
    """Room that is held without a placeholder looks free."""
    recharge = Allocations.recharge

    def forgetful(self, allocation):
        recharge(self, allocation)
        if allocation.member is None and allocation.placeholder is None:
            self._cache.ledger.enter(
                allocation, Entry(allocation.node, allocation.occupant, {}, allocation.app)
            )

    replace(Allocations, "recharge", forgetful)

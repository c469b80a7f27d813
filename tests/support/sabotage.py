"""Faults planted in the scheduler from outside, to show that the tests would notice them.

Each takes a function like `setattr`, such as `monkeypatch.setattr`.
"""

from reconciler.controllers.placeholders.seating import _Seating
from reconciler.state.ledger import Entry
from reconciler.state.seats import Seats


def break_adoption(replace):
    """A new leader does not take over the placeholders that are bound."""
    replace(_Seating, "_adopt_placeholders", lambda self: None)


def drop_holds(replace):
    """Room that is held without a placeholder looks free."""
    recharge = Seats.recharge

    def forgetful(self, seat):
        recharge(self, seat)
        if seat.member is None and seat.placeholder is None:
            self._cache.ledger.enter(seat, Entry(seat.node, seat.occupant, {}, seat.app))

    replace(Seats, "recharge", forgetful)

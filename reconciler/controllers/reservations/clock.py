"""How long a reservation may wait for work that nothing is known of, and may trust guesses."""

import math
from dataclasses import dataclass

from reconciler.model.records import Reserved
from reconciler.state.reservations import Reservation

REST = 0.2  # of the timeout: how long an expired reservation stays away
# Guesses can be wrong without end. So they are trusted only until the holder has waited this many
# times as long as it did for the work that ran when it reserved.
_TRUST = 10
_MOST_OVERTAKEN = 10


@dataclass(slots=True)
class Clock:
    record: Reserved | None
    since: float = 0  # when the present reservation began
    earlier_work_until: float = 0
    trusts_guesses: bool = True
    overtaken: int = 0  # times, while it was tentative
    first_start: float | None = None  # the first time that it was expected at
    least_shortfall: float | None = None

    def follow(self, held: Reservation | None, now: float) -> None:
        """Call it before the reservation is chosen again."""
        if held is None:
            inherited = self.record is not None and now < self.record.deadline
            self.since = (self.record and inherited and self.record.since) or now
            self.earlier_work_until, self.trusts_guesses = now, True
        elif held.awaited_since <= self.since or held.start is None or held.proven:
            self.earlier_work_until = now
        elif now - self.since > _TRUST * max(self.earlier_work_until - self.since, 1):
            self.trusts_guesses = False

    def is_starving(self, timeout: float, now: float) -> bool:
        """A fair order alone would let a stream of work pass the same holder for ever."""
        return self.overtaken >= _MOST_OVERTAKEN and now >= self.since + timeout

    def rests_until(self, timeout: float, now: float) -> float:
        expired = self.record is not None and self.record.deadline <= now
        return self.record.deadline + REST * timeout if self.record and expired else 0

    def extend_past(self, start: float, timeout: float) -> None:
        """One that knows what it waits for does not expire. Its record only has to outlast it."""
        record = self.record
        if record is None or record.deadline < start + REST * timeout:
            self._set(start + timeout, record.expiries if record else 0)

    def note_shortfall(self, shortfall: float, timeout: float, now: float) -> None:
        """Start the deadline, or push it back for progress. Each expiry doubles the patience, so
        that work which waits behind long jobs gets its turn in the end."""
        record, least = self.record, self.least_shortfall
        self.least_shortfall = shortfall if least is None else min(shortfall, least)
        fresh = record is None or record.deadline + REST * timeout <= now
        expiries = 0 if record is None else record.expiries + fresh
        patience = timeout * 2 ** min(expiries, 10)
        progressed = least is not None and shortfall < least - 1e-9
        left = record.deadline - now if record else 0
        # A small extension is not worth a write.
        if fresh or left > 1.1 * patience or (progressed and left < 0.9 * patience):
            self._set(now + patience, expiries)

    def note_promise(self, start: float) -> None:
        if self.record is not None and (self.record.promised or 0) < start:
            self.record = self.record.model_copy(update={"promised": math.ceil(start)})

    def _set(self, deadline: float, expiries: int) -> None:
        self.record = Reserved(
            deadline=round(min(deadline, 2**36), 3),
            expiries=expiries,
            since=round(self.since, 3),
            promised=self.record and self.record.promised,
        )

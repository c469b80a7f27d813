"""How long a reservation may keep capacity idle when no time limit proves its start.

Its holder earns credit at a quarter of the time that it waits, and spends it at the share of its
nodes that it keeps idle. So a drain that idles under a quarter of them is never cut short, and a
larger one takes turns with other work.

A holder starts with one reservation timeout of credit, and can save up a quarter of the horizon.
Once its credit is spent, it rests until it has earned twice what it used.
"""

import math
from dataclasses import dataclass

from reconciler.model.records import Reserved
from reconciler.model.tuning import Tuning
from reconciler.scheduler.reserving import Terms
from reconciler.state.reservations import Reservation

MOST_IDLE = 0.25
_LEAST_REST = 0.2  # of the timeout: how long an expired reservation stays away
# Estimates can be wrong without end. So they are trusted only until the holder has waited this many
# times as long as it did for the work that ran when it reserved.
_TRUST = 10
_MOST_OVERTAKEN = 10
_LATEST = 2**36  # that a record can have


@dataclass(slots=True)
class ReservationClock:
    record: Reserved | None
    tuning: Tuning
    waiting_since: float
    since: float = 0  # when the present reservation began
    earlier_work_until: float = 0
    trusts_estimates: bool = True
    overtaken: int = 0  # times, while it was tentative
    first_start: float | None = None  # the first time that it was expected at
    least_shortfall: float | None = None
    idle_share: float = 0
    _idle: float = 0  # seconds times that share, up to `_counted_at`
    _counted_at: float = 0
    _idle_before: float = 0  # the present reservation
    _uncounted: float = 0  # seconds for which an earlier leader had it

    def __post_init__(self) -> None:
        self._idle = self.record.idle if self.record else 0

    @property
    def terms(self) -> Terms:
        has_expired = self.record is not None and self.record.expiries > 0
        return Terms(self.trusts_estimates, self.since if has_expired else 0)

    def follow(self, current: Reservation | None, now: float) -> None:
        """Update how far estimates are trusted. Call it before the reservation is chosen again."""
        if current is None:
            inherited = self.record is not None and now < self.record.deadline
            self.since = (self.record and inherited and self.record.since) or now
            self.earlier_work_until, self.trusts_estimates = now, True
            if not self._counted_at:  # from then on this leader does the counting
                self._uncounted = now - self.since
            if not (inherited and self._counted_at):
                self._credit(now)
                self._idle_before = self._idle
        elif current.awaited_since <= self.since or current.start is None or current.proven:
            self.earlier_work_until = now
        elif now - self.since > _TRUST * max(self.earlier_work_until - self.since, 1):
            self.trusts_estimates = False

    def is_starving(self, now: float) -> bool:
        """Return whether the holder has been overtaken too often, and for too long.

        A fair order alone would let a stream of work pass the same holder for ever.
        """
        return self.overtaken >= _MOST_OVERTAKEN and now >= self.since + self._timeout

    def rests_until(self, now: float) -> float:
        if self.record is None or now < self.record.deadline:
            return 0
        return self.record.resumes or self.record.deadline + _LEAST_REST * self._timeout

    def spend(self, idle_share: float, now: float) -> float:
        """Note the share that it keeps idle from now on, and return when its credit runs out."""
        self._idle, self._uncounted = self._idle + self._uncounted * idle_share, 0
        credit, self.idle_share = self._credit(now), idle_share
        return (
            now + max(credit, 0) / (idle_share - MOST_IDLE) if idle_share > MOST_IDLE else math.inf
        )

    def outlast(self, start: float, promised: bool, now: float) -> None:
        """Have the record last past a known start, and note whether that is promised."""
        self.least_shortfall, record = None, self.record
        if record is None or record.deadline < max(start, now) + _LEAST_REST * self._timeout:
            self._set(max(start, now) + self._timeout)
        self.note_promise(start if promised else None)

    def await_progress(self, shortfall: float, now: float, *, doubles: bool) -> float:
        """Start the deadline, or push it back for progress, and return it.

        If each expiry doubles the patience, work behind long jobs gets its turn in the end.
        """
        record, least = self.record, self.least_shortfall
        self.least_shortfall = shortfall if least is None else min(shortfall, least)
        patience = self._timeout * 2 ** min(record.expiries if record and doubles else 0, 10)
        progressed = least is not None and shortfall < least - 1e-9
        left = record.deadline - now if record else 0
        fresh = record is None or now >= self.rests_until(now) > 0
        # A small extension is not worth a write.
        if fresh or left > 1.1 * patience or (progressed and left < 0.9 * patience):
            self._set(now + patience)
        self.note_promise(None)
        return self.record.deadline if self.record else now

    def note_promise(self, start: float | None) -> None:
        record = self.record
        if record and ((record.promised or 0) < start if start else record.promised):
            self.record = record.model_copy(update={"promised": start and math.ceil(start)})

    def expire(self, now: float) -> None:
        """End this try, and rest until the holder has earned twice the credit that it used."""
        self.spend(0, now)
        credit = self._credit(now)
        used = self._idle - self._idle_before - MOST_IDLE * (now - self.since)
        wanted = min(max(self._timeout, 2 * used), self._most_credit)
        rest = max((wanted - credit) / MOST_IDLE, _LEAST_REST * self._timeout)
        self.record = Reserved(
            deadline=math.floor(now * 1000) / 1000,
            expiries=(self.record.expiries if self.record else 0) + 1,
            idle=round(self._idle),
            resumes=round(min(now + rest, _LATEST), 3),
        )

    @property
    def _timeout(self) -> float:
        return self.tuning.reservation_timeout_seconds

    @property
    def _most_credit(self) -> float:
        return max(MOST_IDLE * self.tuning.reservation_horizon, self._timeout)

    def _credit(self, now: float) -> float:
        earned = self._timeout + MOST_IDLE * (now - self.waiting_since)
        self._idle += self.idle_share * (now - self._counted_at)
        self._idle, self._counted_at = max(self._idle, earned - self._most_credit), now
        return earned - self._idle

    def _set(self, deadline: float) -> None:
        self.record = Reserved(
            deadline=round(min(deadline, _LATEST), 3),
            expiries=self.record.expiries if self.record else 0,
            since=round(self.since, 3),
            promised=self.record and self.record.promised,
            idle=round(self._idle_before),
        )

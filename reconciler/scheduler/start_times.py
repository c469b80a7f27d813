"""The expected starts of many asks, as `estimate` gives each, but far sooner.

Asks that compete for the same nodes and limits have the same work ahead of them, up to their own
place. So that work is laid out once, and each of them is looked at as it is passed.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from reconciler.scheduler import estimates, promises
from reconciler.scheduler.estimates import MAX_AHEAD, Profile
from reconciler.scheduler.flavors import variants
from reconciler.scheduler.forecast import SOMETIME, Basis, Forecast
from reconciler.scheduler.reservations import usable_nodes
from reconciler.state.backlog import Ask, Line, Owner
from reconciler.state.leader import LeaderState


class StartTimes:
    def __init__(self, state: LeaderState, clock: Callable[[], float]) -> None:
        self.found: dict[Owner, float] = {}
        self._state, self._clock = state, clock
        self._usable: dict[Hashable, bytes] = {}
        self._soonest: dict[Hashable, float] = {}

    def steps(self, asks: Iterable[Ask]) -> Iterator[None]:
        """Fills `found`. Between steps the state may change, and the caller may stop."""
        contests: dict[Hashable, dict[Owner, Ask]] = {}
        lines = estimates.foremost(self._state)
        near = set(lines)
        for ask in filter(self._waits, (each for each in asks if each.line in near)):
            for each in variants(self._state.cache, ask):
                contests.setdefault(self._contest(each), {})[ask.owner] = each
            yield
        # In turns, so that a caller who stops early has the first of every line.
        walks = [self._walk(each, lines) for each in contests.values()]
        while walks:
            for walk in list(walks):
                if not next(walk, False):
                    walks.remove(walk)
                yield

    def _waits(self, ask: Ask) -> bool:
        filed = self._state.backlog.asks.get(ask.owner)
        return filed is not None and filed.needs is ask.needs  # a variant is a copy

    def _contest(self, ask: Ask) -> Hashable:
        app, reach = ask.app, estimates.reach_of(ask)
        if reach not in self._usable:
            self._usable[reach] = usable_nodes(self._state.cache.nodes, ask).tobytes()
        return (
            self._usable[reach],
            frozenset(ask.requests),
            tuple(meter for meter in app.account.meters if meter.limited),
            estimates.goes_by_turns(self._state, ask) and app.account.standings[0].among,
            # What ends only after the ask has run is no room to it.
            app if app.is_gang and app.usage else ask.parent,
        )

    def _walk(self, wanted: dict[Owner, Ask], lines: list[Line]) -> Iterator[bool]:
        state = self._state
        # Where past usage decides, some go after the one that ranks last. They get another pass.
        while last := max(
            filter(self._waits, wanted.values()), key=attrgetter("rank"), default=None
        ):
            usable = usable_nodes(state.cache.nodes, last)
            ahead = estimates.ahead_of(state, last, usable, (e for e in lines if e.asks))
            line = [*islice(ahead, MAX_AHEAD + 1), (last, True)]
            profile = Profile(Forecast(state, last, self._clock(), Basis.GUESSES), last, usable)
            for other, shares_nodes in line[: MAX_AHEAD + 1]:
                if (ask := wanted.pop(other.owner, None)) and self._waits(ask):
                    self._note(ask, profile)
                profile.lay_out(other, shares_nodes)
                yield True
            if len(line) > MAX_AHEAD + 1:
                return

    def _note(self, ask: Ask, profile: Profile) -> None:
        state, app = self._state, ask.app
        alike = self._contest(ask), ask.kind, *ask.requests.values(), app if app.usage else None
        key = alike, ask.layout and ask.layout.bundles
        if key not in self._soonest:
            forecast = Forecast(state, ask, self._clock(), Basis.GUESSES)
            self._soonest[key] = estimates.soonest(state, forecast, ask)[0]
        if self._soonest[key] < SOMETIME:
            start = profile.start_of(ask, self._soonest[key])
            if start < SOMETIME:
                promised = promises.starts_by(state.reservations.get(ask.owner))
                earlier = self.found.get(ask.owner, math.inf)  # on another model
                self.found[ask.owner] = min(start, promised or start, earlier)

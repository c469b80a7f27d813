"""As mixed_traffic.py, with maintenance and bookings that come again and again."""

from tests.support.calendars import calendar, window
from tests.support.invariants.idle import left_waiting
from tests.support.manifests import ZONE
from tests.support.mixed_traffic import LEAVES, MixedTraffic
from tests.support.reserved import reserved

_PERIOD_SECONDS = 240


class WindowTraffic(MixedTraffic):
    """Each period leaves some time in which any work may start anywhere."""

    def __init__(self, seed):
        super().__init__(seed)
        world = self.world
        windows = [self._window(number) for number in range(self.chance.randint(1, 2))]
        world.settle()
        world.configure(world.cache.config.data["queues.yaml"], **calendar(*windows))

    def _window(self, number):
        chance = self.chance
        fields = {"nodes": chance.choice(({}, {ZONE: "x"}, {ZONE: "y"}))}
        if chance.random() < 0.5:
            fields["queues"] = [chance.choice(LEAVES)]
            fields |= chance.choice(({}, {"resources": {"cpu": chance.randint(1, 3)}}))
        start = self.world.now + 20 + 50 * number
        fields |= {"every": _PERIOD_SECONDS, "lead": chance.choice((0, 15))}
        return window(
            f"w{number}", start, chance.choice((10, 30)), evict=chance.random() < 0.5, **fields
        )

    def _small(self, name):
        made = super()._small(name)
        if self.chance.random() < 0.2:
            made["metadata"]["annotations"]["gang-reconciler/opportunistic"] = "true"
        return made

    def _check_idle_capacity(self, seen):
        """Work may wait on an empty cluster here."""
        seen.catch_up(self.world.history)
        fitting = left_waiting(seen, reserved(self.world), self.world.now)
        assert not fitting, f"{fitting[0]} fits.\n{self.world.describe()}"

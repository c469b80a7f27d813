"""The daemon's clocks, which neither a pause nor a bad step of the machine's clock distorts."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

# Linux's monotonic clock stands still while the machine is suspended. macOS's does not.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_STEP_SECONDS = 1.0  # a wall clock that is being slewed gains less between two readings
_TOLERATED_SECONDS = 10.0  # between it and the API server's


def elapsed() -> float:
    """Monotonic seconds that go on through a stop of the process or a suspend of the machine."""
    return time.clock_gettime(_ELAPSED)


def micro_time(unix_seconds: float) -> str:
    """A MicroTime, which must have exactly six fractional digits."""
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class SteadyClock:
    """The wall clock, but for steps of it that the API server's clock does not bear out.

    One such step would charge a day to every account, and end every job that has a time limit.
    """

    def __init__(self, wall: Callable[[], float], elapsed: Callable[[], float]) -> None:
        self._wall, self._elapsed = wall, elapsed
        self._offset = wall() - elapsed()

    def now(self) -> float:
        wall, passed = self._wall(), self._elapsed()
        if abs(wall - passed - self._offset) > _STEP_SECONDS:
            return passed + self._offset
        self._offset = wall - passed
        return wall

    @property
    def error(self) -> float:
        """By how many seconds the wall clock is ahead, while it is not followed."""
        error = self._wall() - self.now()
        return error if abs(error) > _STEP_SECONDS else 0

    def settle(self, server_time: float) -> None:
        """Follow the wall clock if the server's agrees with it, and else keep near the server's."""
        if abs(self._wall() - server_time) <= _TOLERATED_SECONDS:
            self._offset = self._wall() - self._elapsed()
        elif abs(self.now() - server_time) > _TOLERATED_SECONDS:
            self._offset = server_time - self._elapsed()


CLOCK = SteadyClock(time.time, elapsed)
"""All that the daemon decides or records by the time reads this one."""

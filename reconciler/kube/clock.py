"""Time as the API server writes it, and time that no pause of ours can distort."""

import time
from datetime import UTC, datetime

# Linux's monotonic clock stands still while the machine is suspended. macOS's does not.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def elapsed() -> float:
    """Monotonic seconds that go on through a stop of the process or a suspend of the machine."""
    return time.clock_gettime(_ELAPSED)


def micro_time(unix_seconds: float) -> str:
    """A MicroTime, which must have exactly six fractional digits."""
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

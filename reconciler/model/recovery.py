"""For how long a gang may keep its capacity though it cannot work."""

import math

from reconciler.model import keys
from reconciler.model.memo import remembered
from reconciler.model.time_limit import parse_time_limit

DEFAULT_SECONDS = 1800


def parse_recovery_timeout(text: str) -> float:
    """Return the seconds, which are infinite for `never`."""
    try:
        return math.inf if text.strip().lower() == "never" else parse_time_limit(text)
    except ValueError as error:
        raise ValueError(f"{error}, nor `never`") from None


@remembered(1024)
def read_recovery_timeout(text: str | None) -> tuple[float | None, str | None]:
    """Return the seconds that a pod's annotation gives, or else what is wrong with it."""
    try:
        return None if text is None else parse_recovery_timeout(text), None
    except ValueError as error:
        return None, f"{keys.RECOVERY_TIMEOUT}: {error}"

"""How long a pod may run. A limit is a fact, which the kubelet enforces."""

import math

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.config.values import duration
from reconciler.model.memo import remembered

LONGEST_SECONDS = 2**31 - 1  # that activeDeadlineSeconds takes


def parse_time_limit(text: str) -> int:
    """Return a time limit in whole seconds. Raises ValueError with the accepted forms."""
    try:
        seconds = duration(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= LONGEST_SECONDS:
        raise ValueError(
            f"{quote(text)} is not a time limit of 1s or more, such as 4h, 90m, 45s, 1h30m or 7d"
        )
    return math.ceil(seconds)


@remembered(1024)
def read_time_limit(text: str | None) -> tuple[int | None, str | None]:
    """Return the limit that a pod's annotation gives, or else what is wrong with it."""
    try:
        return None if text is None else parse_time_limit(text), None
    except ValueError as error:
        return None, f"{keys.TIME_LIMIT}: {error}"


def format_duration(seconds: float) -> str:
    """Return the duration as the annotation would have it: `1h30m`."""
    hours, rest = divmod(math.ceil(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"

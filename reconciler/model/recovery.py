"""How long a gang may run below its minimum before the rest of it is evicted."""

from reconciler.model import keys
from reconciler.model.memo import remembered
from reconciler.model.time_limit import parse_time_limit


@remembered(1024)
def read_recovery_timeout(text: str | None) -> tuple[int | None, str | None]:
    """The seconds that a pod's annotation gives, or else what is wrong with it."""
    try:
        return None if text is None else parse_time_limit(text), None
    except ValueError as error:
        return None, f"{keys.RECOVERY_TIMEOUT}: {error}"

"""What is on record because jobs' objects cannot show it: requeues, timeouts and extensions."""

from collections.abc import Mapping

from reconciler.model.records import Extension, JobRecord
from reconciler.state.signals import Signal

STORING_SECONDS = 2.0


class JobRecords:
    """The records, by job key. The leader's `current` ones are ahead of the `stored` ones."""

    def __init__(self) -> None:
        self.current: dict[str, JobRecord] = {}
        self.stored: Mapping[str, JobRecord] = {}
        self.extensions: Mapping[str, Extension] = {}  # operators'
        self.revised: Signal[[]] = Signal()

    def awaited_until(self, key: str, revised: float, patience: float = STORING_SECONDS) -> float:
        """Return until when to put off acting on a record, which is 0 once it is stored.

        The next leader needs the record to understand the act. But a store that refuses writes
        must not hold the act up for long.
        """
        return 0 if self.stored.get(key) == self.current.get(key) else revised + patience

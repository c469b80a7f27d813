"""What is on record because jobs' objects cannot show it: requeues, timeouts and extensions."""

from collections.abc import Mapping

from reconciler.model.records import Extension, JobRecord
from reconciler.state.signals import Signal


class JobRecords:
    """The records, by job key. The leader's `current` ones are ahead of the `stored` ones."""

    def __init__(self) -> None:
        self.current: dict[str, JobRecord] = {}
        self.stored: Mapping[str, JobRecord] = {}
        self.extensions: Mapping[str, Extension] = {}  # operators'
        self.revised: Signal[[]] = Signal()

    def is_stored(self, key: str) -> bool:
        return self.stored.get(key) == self.current.get(key)

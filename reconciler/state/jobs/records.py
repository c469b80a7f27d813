"""What jobs' objects cannot tell, and is on record: requeues, timeouts and extensions."""

from collections.abc import Mapping

from reconciler.model.records import Extension, JobRecord
from reconciler.state.signals import Signal


class JobRecords:
    """By the key of a job. The leader's own are ahead of those that are stored."""

    def __init__(self) -> None:
        self.current: dict[str, JobRecord] = {}
        self.stored: Mapping[str, JobRecord] = {}
        self.extensions: Mapping[str, Extension] = {}  # operators'
        self.revised: Signal[[]] = Signal()

    def is_stored(self, key: str) -> bool:
        return self.stored.get(key) == self.current.get(key)

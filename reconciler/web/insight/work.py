"""Work as its owners know it: applications, with those of pods that have no id taken apart."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from reconciler.model.pod import Pod
from reconciler.state.app_records import AppRecord, replay
from reconciler.state.names import Workload, workload_of
from reconciler.web.replies import in_turns


class Work:
    """A part of an application has a record only once it is asked for, so binding pays nothing."""

    __slots__ = ("_part", "_record", "app", "key", "submitted", "whole")

    def __init__(
        self, whole: AppRecord, key: Workload | None = None, part: list[Pod] | None = None
    ):
        self.whole, self.app, self.key, self._part = whole, whole.app, key, part
        self._record = None if part else whole
        self.submitted = min(pod.created for pod in part) if part else whole.submitted

    @property
    def record(self) -> AppRecord:
        if self._record is None:
            self._record = replay(self.whole, self._part or [])
        return self._record

    @property
    def workload(self) -> Workload:
        if self.key is None and self.app.implicit:
            return Workload("Application", self.app.key.id)
        return self.key or self.whole.workload

    @property
    def pods(self) -> Collection[Pod]:
        return self._part or self.app.pods.values()


async def all_work(journal: Iterable[AppRecord]) -> list[Work]:
    found = list[Work]()
    async for records in in_turns(journal):
        for record in records:
            found += await parts_of(record) if record.app.implicit else [Work(record)]
    return found


async def parts_of(record: AppRecord) -> list[Work]:
    by_workload: dict[Workload, list[Pod]] = defaultdict(list)
    async for pods in in_turns(record.app.pods.values()):
        for pod in pods:
            by_workload[workload_of(pod)].append(pod)
    parts = [Work(record, *each) async for batch in in_turns(by_workload.items()) for each in batch]
    return parts or [Work(record)]

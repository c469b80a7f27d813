"""What we have to tell users: why each pod waits, and events."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from reconciler.model.pod import Condition, Pod
from reconciler.state.agenda import Agenda

UNSCHEDULABLE = "Unschedulable"  # the one reason for which autoscalers buy nodes
MAX_QUEUED_EVENTS = 100_000


class Wait(NamedTuple):
    """Why a pod is not bound. Only a new reason or headline is worth a write, so the headline
    has no figure that drifts; those go in the detail."""

    reason: str
    headline: str
    detail: str
    warning: bool = True
    exact: bool = False  # the detail does not drift either

    @property
    def message(self) -> str:
        return f"{self.headline}: {self.detail}"

    def repeats(self, other: "Wait | None") -> bool:
        return other is not None and (self == other if self.exact else self[:2] == other[:2])

    def shown_by(self, condition: Condition | None) -> bool:
        start = self.message if self.exact else f"{self.headline}: "
        return (
            condition is not None
            and condition.reason == self.reason
            and condition.message.startswith(start)
        )


class Notice(NamedTuple):
    pod: Pod
    reason: str
    action: str
    note: str
    warning: bool = False


class Reports:
    def __init__(self) -> None:
        self.waits: dict[str, Wait] = {}
        self._not_before: dict[str, float] = {}
        self.conditions: Agenda[str] = Agenda()  # pods whose condition may be out of date
        self.warnings: deque[tuple[Notice, float]] = deque(maxlen=MAX_QUEUED_EVENTS)
        self.notices: deque[tuple[Notice, float]] = deque(maxlen=MAX_QUEUED_EVENTS)
        self.on_notice: Callable[[Notice, bool], None] = lambda notice, displaced: None

    def wait(self, uid: str, wait: Wait, not_before: float = 0) -> None:
        earlier = self.waits.get(uid)
        self.waits[uid] = wait
        if not wait.repeats(earlier):
            self._not_before[uid] = not_before
            self.recheck(uid)

    def recheck(self, uid: str) -> None:
        if not_before := self._not_before.get(uid):
            self.conditions.mark_at(uid, not_before)
        elif uid in self.waits:
            self.conditions.mark(uid)

    def clear(self, uid: str) -> None:
        if self.waits.pop(uid, None):
            del self._not_before[uid]
            self.conditions.forget(uid)

    def notify(self, notice: Notice, now: float) -> None:
        queue = self.warnings if notice.warning else self.notices
        displaced = len(queue) == MAX_QUEUED_EVENTS
        queue.append((notice, now))
        self.on_notice(notice, displaced)

"""What is reported to users: why each pod waits, and events."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from reconciler.model.pod import Condition, Pod
from reconciler.model.wait_reasons import Reason
from reconciler.state.signals import Signal


class WaitReason(NamedTuple):
    """Why a pod is not bound.

    Only a new reason or headline is worth a write, so the headline has no figure that drifts. Those
    go in the detail.
    """

    reason: Reason
    headline: str
    detail: str
    warning: bool = True
    exact: bool = False  # the detail does not drift either

    @property
    def message(self) -> str:
        return f"{self.headline}: {self.detail}"

    def repeats(self, other: "WaitReason | None") -> bool:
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
        self.waits: dict[str, WaitReason] = {}
        self.changed: Signal[[str, float]] = Signal()  # a pod's wait, and when it is worth a write
        self.cleared: Signal[[str]] = Signal()
        self.noticed: Signal[[Notice, float]] = Signal()
        self._reword: Callable[[str, WaitReason], WaitReason] | None = None
        self._given: dict[str, WaitReason] = {}  # before that

    def reword_with(self, reword: Callable[[str, WaitReason], WaitReason]) -> None:
        """Reword every pod's reason with this, since an autoscaler buys nodes for some reasons."""
        self._reword, self._given = reword, dict(self.waits)
        self.report_again(self._given)

    def report_again(self, uids: Iterable[str]) -> None:
        for uid in filter(self._given.__contains__, uids):
            self.wait(uid, self._given[uid])

    def wait(self, uid: str, wait: WaitReason, not_before: float = 0) -> None:
        if self._reword is not None:
            self._given[uid], wait = wait, self._reword(uid, wait)
        earlier = self.waits.get(uid)
        self.waits[uid] = wait
        if not wait.repeats(earlier):
            self.changed.emit(uid, not_before)

    def clear(self, uid: str) -> None:
        self._given.pop(uid, None)
        if self.waits.pop(uid, None):
            self.cleared.emit(uid)

    def notify(self, notice: Notice, now: float) -> None:
        self.noticed.emit(notice, now)

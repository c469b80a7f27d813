"""An application's state on YuniKorn's routes, which follows from its present attempt's pods.

An attempt is over when none of its pods waits or runs. A pod of the same controller, such as a
Job's retry, takes it up again; any other begins the next. The result hardly depends on the order
in which pods are seen, because a replica that starts lists them by name.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.model.resources import accumulate
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.state.applications import Application
from reconciler.state.applications import is_refused as is_refused

TIMED_OUT = "ResourceReservationTimeout"


class ApplicationState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    FAILED = "Failed"
    REJECTED = "Rejected"


class Setback(NamedTuple):
    """A pod that did not succeed, and that no later pod has made up for."""

    pod: Pod
    reason: str

    @property
    def gravity(self) -> int:
        return _GRAVITY.index(self.reason)


# A global is quicker to read than a member.
_RUNNING, _ACCEPTED = (
    ApplicationState.RUNNING,
    ApplicationState.ACCEPTED,
)
_DELETED, _FAILED = "Deleted", "Failed"
_GRAVITY = (_DELETED, _FAILED, APPLICATION_REJECTED, TIMED_OUT)


@dataclass(slots=True, eq=False)
class AppRecord:
    """What YuniKorn's routes show of an application's present attempt."""

    app: Application
    founder: Pod  # the attempt's first pod
    began: float
    newest: float = 0  # when its latest pod was created
    started: float | None = None
    finished: float | None = None  # also None if this process did not see it end
    setback: Setback | None = None
    # When it entered each of YuniKorn's states.
    log: list[tuple[float | None, ApplicationState]] = field(default_factory=list)
    peak: dict[str, int] = field(default_factory=dict)
    # The rest counts the pods that are there now, of whichever attempt.
    live: int = 0  # all that are waiting or bound
    placeholders: int = 0  # bound ones; the next four leave placeholders out
    pending: int = 0
    refused: int = 0  # of the pending
    bound: int = 0
    leaving: int = 0  # of the bound
    asked: dict[str, int] = field(default_factory=dict)
    priority: int = 0  # the highest since nothing was asked

    @property
    def submitted(self) -> float:
        return self.founder.created

    @property
    def has_members(self) -> bool:
        return self.pending > 0 or self.bound > self.leaving

    @property
    def yunikorn_state(self) -> ApplicationState:
        """Return YuniKorn's state: Running between pods, and Completed however they ended."""
        if self.pending and not self.bound and self._is_refused:
            return ApplicationState.REJECTED
        if self.pending or self.bound:
            return _RUNNING if self.started else _ACCEPTED
        reason = self.setback and self.setback.reason
        if reason == TIMED_OUT:
            return ApplicationState.FAILED
        if reason == APPLICATION_REJECTED and not self.started:
            return ApplicationState.REJECTED
        if self.live:
            return ApplicationState.COMPLETING if self.started else ApplicationState.ACCEPTED
        return ApplicationState.COMPLETED

    @property
    def complaint(self) -> str | None:
        """Return why the application is Rejected or Failed."""
        if self.pending:
            said = (pod.ours.condition for pod in self.app.pods.values() if is_refused(pod))
            return self.app.refusal or next((each.message for each in said if each), None)
        condition = self.setback.pod.ours.condition if self.setback else None
        return condition.message if condition else None

    @property
    def _is_refused(self) -> bool:
        return self.app.turned_away or self.refused == self.pending

    def is_from_earlier(self, pod: Pod) -> bool:
        return not pod.live and pod.created < self.submitted and not _related(pod, self.founder)

    def admit(self, pod: Pod) -> bool:
        """Take in a new pod before it is counted, and return whether it begins another attempt."""
        if pod.is_placeholder:
            return False
        founder, anew = self.founder, False
        if pod.created > self.newest:
            self.newest, self.setback = pod.created, None
        elif self.setback is not None and pod.live:
            self.setback = None
        if founder.is_placeholder or (pod.created < founder.created and _related(pod, founder)):
            self.founder = pod
        elif pod is not founder and not self.has_members and _supersedes(pod, founder):
            self.founder, self.began, anew = pod, pod.waiting_since, True
            self.started, self.peak = None, {}
        if pod.node is not None and not self.is_from_earlier(pod):
            self.started = min(filter(None, (self.started, pod.ours.bound_at)), default=None)
        return anew

    def count(self, pod: Pod, sign: int) -> None:
        """Add or subtract a pod that is waiting or bound."""
        self.live += sign
        work = pod.work
        assert work is not None
        if pod.node is None:
            if sign > 0 and (not self.asked or pod.priority > self.priority):
                self.priority = pod.priority
            accumulate(self.asked, pod.shape.requests, sign)
            if work.stands_for is None:
                self.pending += sign
                if work.condition is not None and work.condition.reason == APPLICATION_REJECTED:
                    self.refused += sign
        elif work.stands_for is not None:
            self.placeholders += sign
        else:
            self.bound += sign
            self.leaving += sign * pod.deleting

    def note_end(self, pod: Pod, at: float | None) -> None:
        """Record a setback if the pod did not succeed.

        The pod has just ended or begun to be deleted. With no `at`, it was first seen so.
        """
        is_old = at is None and self.is_from_earlier(pod)
        if pod.is_placeholder or is_old or pod.phase == "Succeeded":
            return
        condition = pod.ours.condition
        if (
            pod.terminal
            and condition is not None
            and condition.reason in (APPLICATION_REJECTED, TIMED_OUT)
        ):
            setback = Setback(pod, condition.reason)
        elif _is_made_by_a_pod(pod):
            return  # its driver judges whether that matters
        else:
            setback = Setback(pod, _FAILED if pod.terminal and not pod.deleting else _DELETED)
        made_up_for = at is None and pod.created < self.newest
        if not made_up_for and (self.setback is None or setback.gravity > self.setback.gravity):
            self.setback = setback


def _is_made_by_a_pod(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "Pod"


def _related(one: Pod, other: Pod) -> bool:
    return one.owner == other.owner or _is_made_by_a_pod(one) or _is_made_by_a_pod(other)


def _supersedes(pod: Pod, founder: Pod) -> bool:
    if pod.live:
        return pod.created >= founder.created and (pod.owner is None or not _related(pod, founder))
    return pod.created > founder.created and not _related(pod, founder)

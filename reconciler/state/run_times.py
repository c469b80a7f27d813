"""How long recent work has run, from which the next is estimated. An estimate ends no pod."""

from collections import OrderedDict
from functools import lru_cache
from statistics import geometric_mean

from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.records import RunTimeHistory
from reconciler.model.resources import describe
from reconciler.model.shape import Shape
from reconciler.state.applications import Application
from reconciler.state.signals import Signal

MAX_KINDS = 4096
"""Kinds of work whose run times are remembered for estimates. The kind that has not run for the
longest is forgotten."""
_KEPT, _USED_UNDER_A_LIMIT = 8, 2


class RunTimes:
    """Recent run times, by kind of work.

    Work is of one kind if its user, namespace, size and limit are equal or, failing that, its user
    and namespace.
    """

    def __init__(self) -> None:
        self.learned: Signal[[]] = Signal()
        self._recent: OrderedDict[str, list[int]] = OrderedDict()
        self._last_job: dict[str, int] = {}

    def expected(self, app: Application, pod: Pod) -> int | None:
        if not self._recent or (broad := self._recent.get(_user_key(app))) is None:
            return None
        runs = self._recent.get(_size_key(_user_key(app), pod.shape, pod.own_limit), broad)
        if pod.own_limit:
            latest = runs[-_USED_UNDER_A_LIMIT:]
            return max(sum(latest) // len(latest), 1)
        # With no limit, a few runs are thousands of times the usual, and would swamp a plain mean.
        return round(geometric_mean(max(each, 1) for each in runs))

    def note(self, app: Application, pod: Pod, seconds: float) -> None:
        job = hash((pod.uid if app.implicit else app.key, app.submitted))
        for key in (_user_key(app), _size_key(_user_key(app), pod.shape, pod.own_limit)):
            runs = self._recent.pop(key, [])
            if self._last_job.get(key) == job:  # a job's many pods make one run
                runs.pop()
            self._recent[key], self._last_job[key] = [*runs, round(seconds)][-_KEPT:], job
        self._trim()
        self.learned.emit()

    @property
    def history(self) -> RunTimeHistory:
        return RunTimeHistory(runs=self._recent)

    def restore(self, history: RunTimeHistory) -> None:
        """Add stored run times, except where this process has seen newer ones itself."""
        for key, runs in reversed(history.runs.items()):
            if runs and key not in self._recent:
                self._recent[key] = runs[-_KEPT:]
                self._recent.move_to_end(key, last=False)
        self._trim()

    def _trim(self) -> None:
        while len(self._recent) > MAX_KINDS:
            self._last_job.pop(self._recent.popitem(last=False)[0], None)


def _user_key(app: Application) -> str:
    return digest(app.key.namespace, app.account.user.name)


@lru_cache(maxsize=1024)
def _size_key(user_key: str, shape: Shape, limit: int | None) -> str:
    return digest(user_key, describe(shape.requests), str(limit))

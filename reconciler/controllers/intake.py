"""The intake controller: puts each pod that is in no gang in the backlog, or says why not."""

from collections.abc import Sequence

from reconciler.controllers import filing
from reconciler.controllers.base import Controller
from reconciler.controllers.outbox import Outbox
from reconciler.controllers.writes import Write
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.scheduler.placement.obstacles import halt
from reconciler.state.applications import Application
from reconciler.state.backlog import Owner
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice


class IntakeController(Controller[str]):
    name = "intake"

    def __init__(self, state: LeaderState) -> None:
        super().__init__()
        self._state, self._apps = state, state.cache.apps
        self._outbox = Outbox("rejections", state.reports)
        self.senders = [self._outbox]
        changes = state.cache.changes
        changes.pod.subscribe(self._pod_changed)
        changes.app.subscribe(self._app_changed)
        changes.job_pod.subscribe(self._hold_changed)
        changes.claims.subscribe(self._enqueue)
        changes.config.subscribe(self._refile_all)
        state.backlog.outdated.subscribe(self._enqueue)
        state.allocations.freed.subscribe(lambda allocation: self._enqueue(allocation.member))
        self._refile_all()

    def reconcile(self, key: str, now: float) -> Sequence[Write]:
        state = self._state
        pod = state.cache.pods.get(key)
        if pod is None or not pod.pending or (app := self._apps.of_pod[key]).is_gang:
            return ()
        if (cause := self._apps.rejection(app, pod)) and not halt(state.cache):
            self._outbox.post(key, filing.reject(state, pod, cause))
            return ()
        self._outbox.post(key, ())
        if key not in state.backlog.asks and pod.ours.condition is None:
            for note in self._apps.warnings_for(pod):
                state.reports.notify(Notice(pod, *events.POD_WARNING, note, True), now)
        filing.add_to_backlog(state, pod, app, now)
        if (refusal := state.refusals.get(key)) is not None and now < refusal.until:
            self.work_queue.enqueue_at(key, refusal.until)
        return ()

    def _enqueue(self, owner: Owner | None) -> None:
        if isinstance(owner, str) and (app := self._apps.of_pod.get(owner)) and not app.is_gang:
            self.work_queue.enqueue(owner)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.pending:
            self._enqueue(new.uid)
        elif old is not None and old.pending:
            self._state.backlog.withdraw(old.uid)
            self._state.reports.clear(old.uid)
            self.work_queue.forget(old.uid)
            self._outbox.post(old.uid, ())

    def _app_changed(self, app: Application, moved: bool) -> None:
        if moved:
            self._refile(app)

    def _hold_changed(self, job: Job, old: Pod | None, new: Pod | None) -> None:
        """Enqueue a job's pods when the first of them is held, or the last is released."""
        change = _is_held(new) - _is_held(old)
        if change and job.held == max(change, 0):
            for pod in job.pods.values():
                self._enqueue(pod.uid if pod.pending else None)

    def _refile_all(self) -> None:
        for app in self._apps:
            self._refile(app)

    def _refile(self, app: Application) -> None:
        """File an application's waiting pods again, as its queue, user or limits have changed."""
        self._state.backlog.outdate(app)
        for uid, pod in app.pods.items():
            if pod.pending:
                self._state.backlog.outdate(uid)
                self._enqueue(uid)


def _is_held(pod: Pod | None) -> bool:
    return pod is not None and pod.pending and pod.ours.held

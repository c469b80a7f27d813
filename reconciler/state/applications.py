"""Applications: which pods belong together, and the queue and user that they count against.

An application has one queue and one user. So pods that share an id are several applications if
different users have made them, or if they were bound in different queues.
"""

import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from reconciler.model.config.placement import (
    RECOVERY_QUEUE,
    NamespaceQuota,
    Placed,
    Submission,
    Unplaced,
    place,
    queue_spec,
)
from reconciler.model.config.tree import Partition
from reconciler.model.config.user import NOBODY, User, UserInfoError, parse_user_info
from reconciler.model.memo import remembered
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, accumulate
from reconciler.model.trust import is_made_for_others, service_account_user
from reconciler.model.wait_reasons import APPLICATION_REJECTED
from reconciler.state.queues import Account, QueueTree
from reconciler.state.shares import Shares

_GATED = "Scheduling is blocked due to non-empty scheduling gates"
_UNIQUE_SUFFIX = "-uniqueautogen"
_SPARE_ACCEPTED = 10_000  # a job between two tries has no pod, and is forgotten only among so many
_REJECTING_SECONDS = 10.0


class AppKey(NamedTuple):
    namespace: str
    id: str
    discriminator: str = ""  # tells apart applications that share an id


class _Arrival(Struct, order=True, gc=False):
    created: float
    sequence: int
    uid: str


@dataclass(slots=True, eq=False, weakref_slot=True)
class Application:
    """YuniKorn's unit of quota and of gangs: pods with one id, queue and user."""

    key: AppKey
    implicit: bool  # unrelated pods with no id, which have only their queue and user in common
    submitted: float
    account: Account
    pods: dict[str, Pod] = field(default_factory=dict)  # ended ones too
    placeholders: dict[str, Pod] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)
    user_info: str = ""
    refusal: str | None = None  # why no queue takes it
    is_gang: bool = False  # some pod has had a gang annotation
    recorded: dict[str, Pod] = field(default_factory=dict)  # running, with a recorded queue
    founder: _Arrival | None = None  # the oldest pod that it has been seen to have
    by_age: list[_Arrival] = field(default_factory=list)  # a lazy heap
    turned_away: bool = False  # no open queue takes it, and none did before
    held: set[str] | None = None  # its waiting pods that have the annotation, if any ever had
    runs_as: tuple[str, ...] = ()  # the service accounts of its pods, past and present

    @property
    def name(self) -> str:
        return f"{self.key.namespace}/{self.key.id}"

    @property
    def originator(self) -> Pod | None:
        """The oldest pod that has not ended."""
        while self.by_age:
            pod = self.pods.get(self.by_age[0].uid)
            if pod is not None and not pod.terminal:
                return pod
            heapq.heappop(self.by_age)
        return None

    def includes(self, pod: Pod) -> bool:
        """Return whether a pod with this application's id is charged to its queue and user."""
        work, creator = pod.ours, user_of(pod).name
        is_own, is_filed = creator == self.account.user.name, pod.uid in self.pods
        if pod.terminal:
            return is_own or is_filed
        if work.recorded_queue:
            in_place = work.recorded_queue == self.account.queue.path or not self.recorded
            return (is_own and in_place) or is_filed or pod.uid in self.placeholders
        is_yunikorns_placeholder = work.stands_for is not None and not work.stands_for.size
        return (
            is_own
            or not work.user_info
            or is_yunikorns_placeholder
            or is_made_for_others(pod, creator, self.runs_as)
        )

    def would_follow(self, pod: Pod) -> bool:
        """Return whether the pod would decide this application's queue and user.

        Pods are listed in any order, so the oldest may be seen last.
        """
        first = self.originator
        return not self.recorded and bool(
            first is None
            or pod.ours.recorded_queue
            or (pod.age_order <= first.age_order and not pod.terminal)
        )

    def note_hold(self, uid: str, is_held: bool) -> None:
        self.held = self.held or set()
        (self.held.add if is_held else self.held.discard)(uid)

    def charge(self, requests: Resources, sign: int) -> None:
        was_running = bool(self.usage)
        accumulate(self.usage, requests, sign)
        self.account.charge(requests, sign, bool(self.usage) - was_running)


class Applications:
    """All applications, and the queue tree in which they are placed."""

    def __init__(self, partition: Partition) -> None:
        self.shares = Shares()
        self.tree = QueueTree(partition, self.shares)
        self.unique_ids = False
        self.namespace_quotas: dict[str, NamespaceQuota] = {}
        self.pinned: dict[str, str] = {}  # a queue by namespace, for what-if's stand-ins
        self.of_pod: dict[str, Application] = {}
        self.topped: dict[str, float] = {}  # pods that were moved to the front, and when
        # The UIDs of the pods that an earlier config or process had accepted, and of their owners.
        self._accepted: set[str] = set()
        self._by_key: dict[AppKey, Application] = {}
        self._namesakes: dict[AppKey, list[Application]] = {}  # by the key with no discriminator
        self.misfiled: list[str] = []  # pods that may belong to a namesake now, to be filed again
        # Where `maxapplications` counts them, each batch job with no id is an application.
        self.batch_job_of: Callable[[Pod], str | None] = lambda pod: None
        self.on_account_left: Callable[[Account], None] = lambda account: None
        self._counts_applications = _limits_applications(partition)
        self.forget_placements()

    def __iter__(self) -> Iterator[Application]:
        return iter(self._by_key.values())

    def __len__(self) -> int:
        return len(self._by_key)

    def with_id(self, plain: AppKey) -> list[Application]:
        """Return the applications with the key's namespace and id, except implicit ones."""
        first = self._by_key.get(plain)
        return [*([first] if first else ()), *self._namesakes.get(plain, ())]

    @contextmanager
    def imagined(self, namespace: str, path: str, user: User) -> Iterator[Application]:
        """Yield an empty application of that queue and user, to test against their limits."""
        quota = self.namespace_quotas.get(namespace)
        account = self.tree.open_account(path, user, namespace, quota)
        try:
            yield Application(AppKey(namespace, ""), False, 0, account)
        finally:
            self.tree.close_account(account)

    def get(self, key: AppKey) -> Application | None:
        return self._by_key.get(key)

    def key_of(self, pod: Pod) -> AppKey:
        return self._identify(pod)[0]

    def infers_gangs(self, pod: Pod) -> bool:
        """Return whether the pod's queue infers gangs. A dynamic queue need not exist yet."""
        path = _path(self._queue_of(pod))
        return queue_spec(self.tree.partition, path).properties.infer_gangs

    def warnings_for(self, pod: Pod) -> list[str]:
        """Return warnings about a waiting pod's labels and annotations that are not acted on."""
        placed = self.placement_of(pod) if pod.ours.queue else None
        misplaced = placed.warning if isinstance(placed, Placed) else None
        fault = pod.ours.consent and pod.ours.consent.fault
        notes = pod.ours.conflict, misplaced, fault and f"{fault}, so the pod is not moved"
        return [each for each in (*notes, *pod.ours.unheeded) if each]

    def was_accepted(self, pod: Pod) -> bool:
        """Return whether the pod, or its owner, was accepted before the config last changed.

        A job's later pods inherit that acceptance. A service's do not.
        """
        return pod.uid in self._accepted or (
            pod.owner is not None and pod.owner.uid in self._accepted and not pod.restarts_always
        )

    def rejection(self, app: Application, pod: Pod) -> str | None:
        """Return why no queue takes a waiting pod, or None if one does or took its job before."""
        closed = app.account.queue.spec.properties.closed_by
        cause = app.refusal or (closed and f"queue {closed} is closed, and takes no new work")
        if not cause or self.was_accepted(pod):
            return None
        first = None if app.implicit else app.originator
        return None if first and (app.usage or first.node or self.was_accepted(first)) else cause

    def file(self, pod: Pod) -> Application:
        """Put a pod, or a new version of it, in its application, and return that.

        The caller tidies the application that the pod has left.
        """
        key, implicit = self._identify(pod)
        app = self.of_pod.get(pod.uid)
        if app is None and _shows_acceptance(pod):
            self._forget_the_departed()
            self._accept(pod)
        if app is not None and (app.key != key or pod.is_placeholder == (pod.uid in app.pods)):
            self.unfile(pod.uid)
        app = self._by_key.get(key)
        if app is None:
            account = self._open_account(pod, self._queue_of(pod))
            app = self._by_key[key] = Application(key, implicit, pod.created, account)
            if key.discriminator and not implicit:
                self._namesakes.setdefault(AppKey(key.namespace, key.id), []).append(app)
        self.of_pod[pod.uid] = app
        app.submitted = min(app.submitted, pod.created)
        app.is_gang = app.is_gang or _has_gang_metadata(pod)
        if pod.is_placeholder:
            app.placeholders[pod.uid] = pod
        else:
            if pod.uid not in app.pods:
                if len(app.by_age) > 2 * len(app.pods) + 16:
                    app.by_age = sorted(map(_arrival, app.pods.values()))
                heapq.heappush(app.by_age, arrival := _arrival(pod))
                app.founder = min(app.founder or arrival, arrival)
            if app.held or pod.ours.held:
                app.note_hold(pod.uid, pod.ours.held and pod.pending)
            app.pods[pod.uid] = pod
            if pod.ours.service_account not in app.runs_as:
                app.runs_as += (pod.ours.service_account,)
                self._review(app, service_account_user(pod.namespace, pod.ours.service_account))
        if pod.ours.recorded_queue and not pod.terminal:
            app.recorded[pod.uid] = pod
        else:
            app.recorded.pop(pod.uid, None)
        return app

    def unfile(self, uid: str) -> None:
        app = self.of_pod.pop(uid)
        if app.held:
            app.note_hold(uid, False)
        for pods in (app.pods, app.placeholders, app.recorded):
            pods.pop(uid, None)

    def tidy(self, app: Application) -> None:
        """Forget an application that has nothing left."""
        if not (app.pods or app.placeholders or app.usage) and self._by_key.get(app.key) is app:
            del self._by_key[app.key]
            # The API still lists it, and a table that is emptied one by one keeps its size.
            for table in (app.pods, app.placeholders, app.recorded, app.by_age):
                table.clear()
            self.tree.close_account(app.account)
            if app.key.discriminator and not app.implicit:
                namesakes = self._namesakes[plain := AppKey(app.key.namespace, app.key.id)]
                namesakes.remove(app)
                if not namesakes:
                    del self._namesakes[plain]

    def settle(self, app: Application, *, rebuilding: bool = False) -> bool:
        """Work out the application's queue and user, and return whether they changed."""
        pod = (
            next(iter(app.recorded.values()), None)
            or app.originator
            or next(iter((app.placeholders or app.pods).values()), None)
        )
        old, earlier_refusal = app.account, app.refusal
        if pod is None:
            if rebuilding:
                app.account = self.tree.open_account(old.queue.path, old.user, "", None)
        else:
            # Pods with no id keep no place in a queue for the unrelated pods that follow them.
            placed = self._queue_of(pod)
            asked = self.placement_of(pod) if app.implicit else placed
            app.refusal = asked.message if isinstance(asked, Unplaced) else None
            app.user_info = pod.ours.user_info
            if rebuilding or (_path(placed), user_of(pod)) != (old.queue.path, old.user):
                app.account = self._open_account(pod, placed)
            app.turned_away = self.rejection(app, pod) is not None
        if app.account is not old:
            app.account.charge(app.usage, 1, bool(app.usage))
            if not rebuilding:
                old.charge(app.usage, -1, -bool(app.usage))
                if app.usage:
                    self.on_account_left(old)
                self.tree.close_account(old)
                if app.account.user.name != old.user.name:
                    self._review(app, app.account.user.name)
        return app.account is not old or app.refusal != earlier_refusal

    def rebuild(self, partition: Partition) -> None:
        taken = [
            pod
            for app in self
            for pod in app.pods.values()
            if pod.node or (pod.live and not is_refused(pod) and not self.rejection(app, pod))
        ]
        self._accepted = set()
        for pod in taken:
            self._accept(pod)
        self.tree = QueueTree(partition, self.shares)
        self._counts_applications = _limits_applications(partition)
        self.forget_placements()
        for app in self:
            self.settle(app, rebuilding=True)

    def forget_placements(self) -> None:
        self._place = remembered(4096)(self._place_afresh)

    def _forget_the_departed(self) -> None:
        """Drop accepted UIDs that no pod has or is owned by, once they are most of the set."""
        if len(self._accepted) > 4 * len(self.of_pod) + _SPARE_ACCEPTED:
            owners = (pod.owner.uid for app in self for pod in app.pods.values() if pod.owner)
            self._accepted &= {*self.of_pod, *owners}

    def _accept(self, pod: Pod) -> None:
        self._accepted.add(pod.uid)
        if pod.owner:
            self._accepted.add(pod.owner.uid)

    def _identify(self, pod: Pod) -> tuple[AppKey, bool]:
        namespace, given = pod.namespace, pod.ours.app_id
        shared = shared_id(namespace)
        wants_unique = given.endswith(_UNIQUE_SUFFIX) if given else self.unique_ids
        if given and given != shared and not wants_unique:
            return self._among_namesakes(AppKey(namespace, given), pod), False
        if _has_gang_metadata(pod) and not pod.is_placeholder:
            declared = pod.ours.declaration
            source = (
                pod.owner.uid if pod.owner else digest(declared.groups_text if declared else "")
            )
            return self._among_namesakes(
                AppKey(namespace, f"{namespace[:26]}-{source}"), pod
            ), False
        if wants_unique:
            stem = given.removesuffix(_UNIQUE_SUFFIX) if given else namespace[:26]
            return AppKey(namespace, f"{stem}-{pod.uid}"), False
        if pod.is_placeholder:
            return AppKey(namespace, shared), False
        discriminator = f"{_path(self._queue_of(pod))} {pod.ours.queue} {pod.ours.user_info}"
        if self._counts_applications and (batch_job := self.batch_job_of(pod)):
            discriminator += f" {batch_job}"
        return AppKey(namespace, shared, discriminator), True

    def _among_namesakes(self, plain: AppKey, pod: Pod) -> AppKey:
        """Return the key of the application with this id that the pod belongs to, or begins."""
        apps, current = self.with_id(plain), self.of_pod.get(pod.uid)
        if len(apps) > 1:
            parent, is_bound = pod.owner and pod.owner.uid, bool(pod.ours.recorded_queue)
            apps.sort(
                key=lambda app: (
                    not (is_bound and app is current),
                    parent not in app.pods,
                    app.submitted,
                )
            )
        for app in apps:
            if app.includes(pod):
                return app.key
        for app in [current] if current and current in apps else apps:
            if app.would_follow(pod):
                return app.key
        key = plain
        while key in self._by_key:
            key = key._replace(discriminator=f"{key.discriminator}/{user_of(pod).name}")
        return key

    def _review(self, app: Application, user: str) -> None:
        """Have the pods of that user's applications with this one's id filed again."""
        for each in () if app.implicit else self.with_id(AppKey(app.key.namespace, app.key.id)):
            if each.account.user.name == user:
                self.misfiled += (uid for uid in each.pods if uid not in each.recorded)

    def _queue_of(self, pod: Pod) -> Placed | Unplaced:
        recorded = pod.ours.recorded_queue
        return Placed(recorded) if recorded and not pod.terminal else self.placement_of(pod)

    def placement_of(self, pod: Pod) -> Placed | Unplaced:
        return self._place(pod.namespace, pod.ours.queue, pod.ours.user_info)

    def queue_for(self, namespace: str, queue: str | None, user_info: str) -> str:
        """Return the path of the queue in which such a pod would be placed."""
        return _path(self._place(namespace, queue, user_info))

    def _place_afresh(self, namespace: str, queue: str | None, user_info: str) -> Placed | Unplaced:
        if namespace in self.pinned:
            return Placed(self.pinned[namespace])
        user, quota = read_user(user_info), self.namespace_quotas.get(namespace)
        parent = quota.parent_queue if quota else None
        return place(
            self.tree.partition, Submission(user.name, user.groups, queue, namespace, parent)
        )

    def _open_account(self, pod: Pod, placed: Placed | Unplaced) -> Account:
        quota = self.namespace_quotas.get(pod.namespace)
        return self.tree.open_account(_path(placed), user_of(pod), pod.namespace, quota)


def shared_id(namespace: str) -> str:
    """Return the id of the applications of pods that have none."""
    return f"yunikorn-{namespace}-autogen"[:63]


def is_refused(pod: Pod) -> bool:
    """Return whether the pod's condition says that its application is rejected.

    Such a pod is left pending if failing it would have it replaced without end.
    """
    condition = pod.ours.condition
    return condition is not None and condition.reason == APPLICATION_REJECTED


def _shows_acceptance(pod: Pod) -> bool:
    """Return whether a pod that this process has not seen before was accepted earlier.

    The condition of a gated pod proves nothing, since the API server writes it. YuniKorn writes no
    record, and no condition on a pod that waits for quota. It rejects at once, though, so a pod
    that has lived for a while was not rejected.
    """
    condition = pod.ours.condition
    if condition is None or not pod.live:
        has_lasted = pod.live and pod.seen > pod.created + _REJECTING_SECONDS
        return has_lasted or pod.ours.recorded_queue is not None
    return condition.reason != APPLICATION_REJECTED and condition.message != _GATED


def _limits_applications(partition: Partition) -> bool:
    return any(
        limit is not None and limit.max_applications
        for spec in partition.queues.values()
        for limit in (spec, spec.template, *spec.user_limits.values(), *spec.group_limits.values())
    )


def _arrival(pod: Pod) -> _Arrival:
    return _Arrival(pod.created, pod.sequence, pod.uid)


def user_of(pod: Pod) -> User:
    return read_user(pod.ours.user_info)


@remembered(4096)
def read_user(user_info: str) -> User:
    try:
        return parse_user_info(user_info)
    except UserInfoError:
        return NOBODY


def _path(placed: Placed | Unplaced) -> str:
    """Return the queue's path, or the recovery queue's: running pods must count somewhere."""
    return placed.path if isinstance(placed, Placed) else RECOVERY_QUEUE


def _has_gang_metadata(pod: Pod) -> bool:
    return pod.has_gang_metadata or pod.is_placeholder

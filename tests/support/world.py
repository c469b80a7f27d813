"""The real cache and policy on virtual time, with no cluster and no event loop.

    def test_a_gang_waits_for_its_last_node(world):
        world.add_nodes(3, gpus=8)
        world.add(gang_job("training", members=4, gpus=8))
        world.advance(60)
        assert not world.bound("training")

        world.add_nodes(1, gpus=8)
        world.settle()
        assert len(world.bound("training")) == 4

The scheduler acts only within `settle`, `advance` and `until`. Pods are looked at as in a cluster
test (view.py). The `world` fixture ends by having the invariants checked.
"""

import itertools
import math
from functools import partial
from typing import NamedTuple

from reconciler.kube.errors import ApiError, Refused, Unknown
from reconciler.loops.placeholders import note_answer
from reconciler.loops.writes import is_final
from reconciler.model.config.configmaps import read_data
from reconciler.model.storage import Volume
from reconciler.model.tuning import Tuning
from reconciler.policy import binding, provisioning, reservations, scheduler, status
from reconciler.policy.backoff import backoff
from reconciler.policy.preemption import evictions
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.state.cache import Cache
from reconciler.state.outbox import CreatePlaceholder, DeletePlaceholder, PatchPod
from tests.support import invariants, manifests
from tests.support.store import Clock, Store, merged
from tests.support.view import Absent, View

EPOCH = 1_800_000_000.0
_LATE = 0.001  # no timer fires on the dot
_RESTLESS = 20_000  # steps at one instant, on top of 50 for each pod


class Fate(NamedTuple):
    """What becomes of one write."""

    lands_after: float | None = 0  # seconds, or never
    error: ApiError | None = None  # is what the scheduler hears at once, instead of the answer


LOST = Fate(None, Unknown("the request was lost"))
REPLY_LOST = Fate(0, Unknown("the reply was lost"))


class World(View):
    def __init__(self, **tuning):
        super().__init__(recorder=None, namespace="default")
        self.tuning = Tuning(**tuning)
        self.clock = Clock(EPOCH)
        self.store = Store(self.clock, self.namespace)
        self.fate = lambda write: Fate()
        self.watch_lag = 0.0
        self.writes = []  # all that the scheduler has sent
        self.spoilt_writes = 0
        self.excused = set()  # invariants that `violations` leaves out
        self.board = None
        self._events, self._deleted, self._node_numbers = [], set(), itertools.count()
        self.add(manifests.manifest("v1", "Namespace", self.namespace))
        self.restart()

    @property
    def now(self):
        return self.clock.now

    # What a test can do

    def add(self, *objects):
        """A Job makes its pods, JOB-0 and so on, at once, and replaces none."""
        for obj in map(self.store.create, objects):
            if obj["kind"] == "Job":
                self.add(*_pods_of(obj))

    def add_nodes(self, count, **fields):
        names = [f"node-{next(self._node_numbers)}" for _ in range(count)]
        self.add(*(manifests.node(name, **fields) for name in names))
        return names

    def patch(self, obj, changes):
        return self.store.patch(self.pod(obj) if isinstance(obj, str) else obj, changes)

    def delete(self, *objects, stop_seconds=0):
        """Delete objects, or pods by name. A bound pod terminates for `stop_seconds`."""
        for each in objects:
            obj = self.pod(each) if isinstance(each, str) else self.store.current(each)
            self._deleted.add(uid_of(obj))
            self.store.delete(obj, stop_seconds=stop_seconds)

    def finish(self, *pods, phase="Succeeded"):
        for pod in map(self.pod, pods):
            self.store.end(pod, phase)

    def configure(self, queues_yaml, **other_keys):
        data = {"queues.yaml": queues_yaml, **other_keys}
        report = read_data(data)
        assert report.config, report.errors
        config_map = manifests.config_map("yunikorn-configs", data)
        if self.store.current(config_map):
            dropped = dict.fromkeys(self.store.current(config_map)["data"])
            self.store.patch(config_map, {"data": dropped | data})
        else:
            self.add(config_map)

    def restart(self, *, after=0):
        """The leader dies. `after` so many seconds a new process lists everything, and leads."""
        self._go_without_leader(after)
        self.cache = Cache(self.tuning)
        self.cache.configure(read_data({}).config)
        for kind in sorted(self.store.objects, key=lambda kind: kind == "Pod"):
            for _, obj in sorted(self.store.objects[kind].items()):
                self._feed(kind, "put", obj)
        self._fed = len(self.history)
        self._lead()

    def fail_over(self, *, after=0):
        """As `restart`, but the next leader has watched all along, and only catches up."""
        self.board.close()
        self._go_without_leader(after)
        while self._watch(lag=0):
            pass
        self._lead()

    def _go_without_leader(self, seconds):
        self.board = None
        if seconds:
            self.advance(seconds)

    # Time

    def settle(self):
        """Do all that is due now. No time passes."""
        __tracebackhide__ = True
        for _ in range(_RESTLESS + 50 * len(self.store.objects["Pod"])):
            if not self.step():
                return
        raise AssertionError(f"Policy never comes to rest.\n{self.writes[-3:]}\n{self.describe()}")

    def advance(self, seconds, *, unless=lambda: False):
        """Returns whether `unless` came true, at rest, and cut the time short."""
        __tracebackhide__ = True
        end = self.now + seconds
        for _ in range(_RESTLESS):
            self.settle()
            if unless():
                return True
            if not self.tick(end):
                return False
        raise AssertionError(f"Policy keeps waking up.\n{self.writes[-3:]}\n{self.describe()}")

    def until(self, condition, *, within=3600):
        """Advance until the condition is true at rest. Returns the seconds that it took."""
        __tracebackhide__ = True
        began = self.now
        came_true = self.advance(within, unless=condition)
        assert came_true, f"Still false after {within} s.\n{self.describe()}"
        return self.now - began

    def step(self):
        """Do one small thing, with at most one write. Returns False if nothing is due."""
        if self.board is None:
            return self.clock.fire()
        if self._watch(self.watch_lag) or scheduler.step(self.board, self.now):
            return True
        for agenda, handle in self._loops:
            if (key := agenda.pop(self.now)) is not None:
                handle(key)
                return True
        return self.clock.fire()

    @property
    def next_deadline(self):
        deadlines = [self.clock.next_deadline]
        if self.board is not None:
            deadlines.append(scheduler.next_deadline(self.board))
            deadlines += [agenda.next_deadline for agenda, _ in self._loops]
            if self._fed < len(self.history):
                deadlines.append(self.store.times[self._fed] + self.watch_lag)
        return min((each for each in deadlines if each is not None), default=math.inf)

    def tick(self, end):
        """Move the clock to the next deadline. If that is past `end`, stop there with False."""
        deadline = self.next_deadline
        self.clock.now = max(self.now, end) if deadline > end else max(self.now, deadline) + _LATE
        return deadline <= end

    # What a test can see, beside what View has

    @property
    def history(self):
        return self.store.history

    def all(self, kind):
        return sorted(self.store.objects[kind.name].values(), key=name_of)

    def exists(self, pod):
        return self._locate(pod) in self.store.objects["Pod"]

    def events(self, about=None, *, reason=None, action=None, type=None):
        wanted = {"reason": reason, "action": action, "type": type}
        return [
            event
            for event in self._events
            if (about is None or self._locate(about) == self._subject_of(event))
            and all(value in (None, event[field]) for field, value in wanted.items())
        ]

    def violations(self, **options):
        # The history must reach the present, or what is overdue by now would not be seen.
        end = ("Namespace", "put", manifests.manifest("v1", "Namespace", "end-of-history"))
        options = {"lag": self.watch_lag + _LATE, "excused": self.excused, **options}
        return invariants.violations(
            [*self.history, end],
            times=[*self.store.times, self.now],
            deleted_by_others=self._deleted,
            always_running=True,
            linger=self.tuning.placeholder_linger_seconds,
            **options,
        )

    def _find(self, kind, namespace, name):
        if found := self.store.objects[kind.name].get((namespace, name)):
            return found
        raise Absent(f"there is no {kind.name} {name}")

    # The loops of reconciler/loops/, without their waiting

    def _lead(self):
        board = self.board = scheduler.open_board(self.cache, self.now)
        board.reports.on_notice = self._write_event
        self._loops = [
            (board.to_bind, self._serve_seat),
            (board.to_provision, self._provision),
            (board.gang_writes.due, partial(self._deliver, board.gang_writes)),
            (board.pod_writes.due, partial(self._deliver, board.pod_writes)),
            (board.to_review, lambda owner: reservations.review(board, owner, self.now)),
            (board.preemptions.due, self._evict),
            (board.reports.conditions, self._write_condition),
        ]

    def _watch(self, lag):
        if self._fed == len(self.history) or self.store.times[self._fed] + lag > self.now:
            return False
        self._fed += 1
        self._feed(*self.history[self._fed - 1])
        return True

    def _feed(self, kind, change, obj):
        cache, meta = self.cache, obj["metadata"]
        namespace, name, uid = meta.get("namespace"), meta["name"], meta["uid"]
        storage = (
            partial(cache.storage.put, kind),
            partial(cache.storage.drop, kind, namespace, name, uid),
        )
        put, drop = {
            "Pod": (lambda pod: cache.put_pod(pod, self.now), partial(cache.drop_pod, uid)),
            "Node": (lambda node: cache.put_node(node, self.now), partial(cache.drop_node, name)),
            "Namespace": (cache.put_namespace, partial(cache.drop_namespace, name)),
            "Job": (cache.put_job, partial(cache.drop_job, uid)),
            "PodDisruptionBudget": (cache.put_budget, partial(cache.drop_budget, namespace, name)),
            "PriorityClass": (cache.put_priority_class, partial(cache.drop_priority_class, name)),
            "ResourceQuota": (
                cache.put_resource_quota,
                partial(cache.drop_resource_quota, namespace, name),
            ),
            "ConfigMap": (lambda each: cache.configure(read_data(each["data"]).config), tuple),
        }.get(kind, storage)
        if change == "put":
            put(obj)
        else:
            drop()

    def _send(self, write, on_answer):
        """`on_answer` gets the error or None, unless the term has ended by then."""
        board, fate = self.board, self.fate(write)
        self.writes.append(write)
        self.spoilt_writes += fate != Fate()

        def land():
            error = None
            try:
                self._apply(write)
            except ApiError as refused:
                error = refused
            if fate.error is None and self.board is board:
                on_answer(error)

        if fate.lands_after == 0:
            land()
        elif fate.lands_after is not None:
            self.clock.after(fate.lands_after, land)
        if fate.error is not None:
            on_answer(fate.error)

    def _apply(self, write):
        if isinstance(write, provisioning.Mark):
            self.store.patch(_marked_object(write), write.body)
            return
        target = write if isinstance(write, CreatePlaceholder) else write.pod
        pod = manifests.manifest("v1", "Pod", target.name, namespace=target.namespace)
        match write:
            case binding.Binding():
                self.store.bind(pod, write.body)
            case PatchPod():
                self.store.patch(pod, write.body)
            case CreatePlaceholder():
                self.store.create(merged(write.body, pod))
            case DeletePlaceholder():
                self.store.delete(pod, uid=target.uid)
            case evictions.Eviction(dry_run=dry_run):
                if not dry_run:
                    marked = {"type": "DisruptionTarget", "status": "True"}
                    self.store.patch(pod, {"status": {"conditions": [marked]}})
                    self.store.delete(pod, uid=target.uid, stop_seconds=None)
            case _:
                raise NotImplementedError(write)

    def _serve_seat(self, seat):
        board = self.board

        def answered(error):
            if error is None:
                binding.note_landed(seat, write)
            elif is_final(error):
                binding.note_refused(board, seat, write, str(error), self.now)
            else:
                may_land = isinstance(error, Unknown)
                binding.note_retry(board, seat, write, str(error), self.now, may_land=may_land)

        write = binding.next_write(board, seat, self.now)
        if isinstance(write, PatchPod):
            self._send(write, lambda _: board.to_bind.mark_at(seat, self.now + 1))
        elif write is not None:
            self._send(write, answered)

    def _provision(self, seat):
        board = self.board

        def answered(mark, error):
            if error is None:
                provisioning.note_landed(board, mark)
            else:
                final = is_final(error)
                provisioning.note_failed(board, seat, mark, str(error), self.now, final=final)

        for mark in provisioning.next_marks(board, seat, self.now):
            self._send(mark, partial(answered, mark))

    def _deliver(self, outbox, order):
        write = order.write

        def answered(error):
            pause = 5
            if error is None:
                self._notify(write)
            else:
                order.failures += 1
                pause = backoff(order.failures, first=0.1, longest=30)
            if outbox is self.board.gang_writes:
                note_answer(self.board, order, error)
            if order.wanted:
                outbox.due.mark_at(order, self.now + pause)

        if order.wanted:
            self._send(write, answered)

    def _evict(self, preemption):
        board = self.board

        def answered(error):
            if error is None:
                evictions.note_done(board, preemption, write, self.now)
            elif isinstance(error, Refused) and error.code == 404:
                evictions.note_gone(preemption, write)
            else:
                final = isinstance(error, Refused)
                evictions.note_failed(board, preemption, write, str(error), self.now, final=final)
            board.preemptions.due.mark(preemption)

        if write := evictions.next_eviction(board, preemption, self.now):
            self._send(write, answered)

    def _write_condition(self, uid):
        def answered(error):
            if error is None:
                self._notify(write)
            else:
                self.board.reports.conditions.mark_at(uid, self.now + 2)

        if write := status.condition_write(self.board, uid, self.now):
            self._send(write, answered)

    def _notify(self, write):
        for notice in getattr(write, "notices", ()):
            self.board.reports.notify(notice, self.now)

    def _write_event(self, notice, displaced):
        reports = self.board.reports
        (reports.warnings if notice.warning else reports.notices).pop()
        self._events.append(
            {
                "regarding": {"namespace": notice.pod.namespace, "name": notice.pod.name},
                "type": "Warning" if notice.warning else "Normal",
                "reason": notice.reason,
                "action": notice.action,
                "note": notice.note,
                "at": self.now,
            }
        )


def _marked_object(mark):
    if isinstance(mark.target, Volume):
        return manifests.manifest("v1", "PersistentVolume", mark.target.name)
    namespace, name = mark.target.key
    return manifests.manifest("v1", "PersistentVolumeClaim", name, namespace=namespace)


def _pods_of(job):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name_of(job), "uid": uid_of(job)}
    for index in range(job["spec"]["parallelism"]):
        meta = {
            "name": f"{name_of(job)}-{index}",
            "namespace": job["metadata"]["namespace"],
            "ownerReferences": [owner | {"controller": True}],
        }
        yield merged(job["spec"]["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": meta})

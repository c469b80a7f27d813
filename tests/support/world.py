"""The engine on the virtual driver, with faults to inject and invariants to check.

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
from functools import partial
from typing import NamedTuple

from reconciler.controllers.writes import Computation, Event, request_of
from reconciler.kube.errors import ApiError, Refused, Unknown
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model.config.configmaps import read_data
from reconciler.model.tuning import Tuning
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.scheduler.promises import starts_by
from reconciler.simulation.driver import LATE, Driver
from reconciler.simulation.store import merged
from tests.support import invariants, manifests
from tests.support.reserved import ReservationLog
from tests.support.view import Absent, View

_RESTLESS = 50_000  # steps at one instant, on top of 100 for each pod


class Fate(NamedTuple):
    """What becomes of one write."""

    lands_after: float | None = 0  # seconds, or never
    error: ApiError | None = None  # is what the scheduler hears at once, instead of the answer


LOST = Fate(None, Unknown("the request was lost"))
REPLY_LOST = Fate(0, Unknown("the reply was lost"))
BY_A_BUDGET = Fate(None, Refused(429, "TooManyRequests", "it would violate the disruption budget"))


class World(Driver, View):
    def __init__(self, **tuning):
        Driver.__init__(self, Tuning(**tuning))
        View.__init__(self, recorder=None, namespace=self.store.namespace)
        self.fate = lambda write: Fate()
        self.writes = []  # all that the scheduler has sent about pods and volumes
        self.spoilt_writes = 0
        self.excused = set()  # invariants that `violations` leaves out
        self.expects_faults = False  # or else a bug that the engine contains fails the test
        self._history, self._times, self._promises = [], [], set()
        self._reservations = None
        self._events, self._deleted, self._node_numbers = [], set(), itertools.count()
        self.store.changed.subscribe(self._note_change)
        self.event_written.subscribe(self._note_event)
        self.add(manifests.manifest("v1", "Namespace", self.namespace))
        self.restart()

    @property
    def cache(self):
        return self.engine.cache

    @property
    def board(self):
        return self.engine.replica.leading

    # What a test can do

    def add(self, *objects):
        """A Job makes its pods, JOB-0 and so on, at once, and replaces none."""
        for obj in (self.store.create(merged({}, each)) for each in objects):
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
        self.start()
        self.engine.faulted.subscribe(self._note_fault)
        self.lead()

    def fail_over(self, *, after=0):
        """As `restart`, but the next leader has watched all along, and only catches up."""
        self._go_without_leader(after)
        self.lead()

    def _go_without_leader(self, seconds):
        if self._loops:
            self.resign()
        if seconds:
            self.advance(seconds)

    # Time

    def step(self):
        did_something = super().step()
        if self._reservations and self._loops:
            self._reservations.look_at(self)
        return did_something

    def settle(self):
        """Do all that is due now. No time passes."""
        __tracebackhide__ = True
        for _ in range(_RESTLESS + 100 * len(self.store.objects["Pod"])):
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

    # What a test can see, beside what View has

    @property
    def history(self):
        return self._history

    @property
    def times(self):
        """Of each change in the history."""
        return self._times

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

    def note_promises(self):
        """Have the checker hold the scheduler to the starts that it promises now."""
        for each in self.board.reservations:
            if (time := starts_by(each)) is not None:
                self._promises.add((each.ask.lead.uid, self.now, time))

    def judge_at_rest(self):
        """Have the checker also hold the scheduler to its order, guarantees and reasons.

        That needs a leader which is never away or stalled, and writes that all land.
        """
        self._reservations = ReservationLog()

    def violations(self, **options):
        # The history must reach the present, or what is overdue by now would not be seen.
        end = ("Namespace", "put", manifests.manifest("v1", "Namespace", "end-of-history"))
        options = {"lag": self.watch_lag + LATE, "excused": self.excused, **options}
        return invariants.violations(
            [*self.history, end],
            times=[*self._times, self.now],
            deleted_by_others=self._deleted,
            always_running=True,
            watches_operators=True,
            promises=self._promises,
            reservations=self._reservations and self._reservations.changes,
            model_label=self.tuning.model_label,
            scale_up_timeout=self.cache.autoscaler.name and self.tuning.scale_up_timeout,
            linger=self.tuning.placeholder_linger_seconds,
            **options,
        )

    def _find(self, kind, namespace, name):
        if found := self.store.objects[kind.name].get((namespace, name)):
            return found
        raise Absent(f"there is no {kind.name} {name}")

    def send(self, write, answer):
        if isinstance(write, Computation | Event) or request_of(write).kind is CONFIG_MAPS:
            super().send(write, answer)
            return
        fate = self.fate(write)
        self.writes.append(write)
        self.spoilt_writes += fate != Fate()
        land = partial(super().send, write, answer if fate.error is None else lambda _: None)
        if fate.lands_after == 0:
            land()
        elif fate.lands_after is not None:
            self.clock.after(fate.lands_after, land)
        if fate.error is not None:
            answer(fate.error)

    def _note_change(self, *change):
        self._history.append(change)
        self._times.append(self.now)

    def _note_fault(self, fault):
        if not self.expects_faults:
            raise fault

    def _note_event(self, event):
        if event.subject.kind != "ConfigMap":
            self._events.append(
                {
                    "regarding": {"namespace": event.subject.namespace, "name": event.subject.name},
                    "type": "Warning" if event.warning else "Normal",
                    "reason": event.reason,
                    "action": event.action,
                    "note": event.note,
                    "at": event.at,
                }
            )


def _pods_of(job):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name_of(job), "uid": uid_of(job)}
    for index in range(job["spec"]["parallelism"]):
        meta = {
            "name": f"{name_of(job)}-{index}",
            "namespace": job["metadata"]["namespace"],
            "ownerReferences": [owner | {"controller": True}],
        }
        yield merged(job["spec"]["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": meta})

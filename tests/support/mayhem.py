"""Things that can happen to a World, and what must hold whatever has happened.

Each move lists the values that its arguments may take, so that Hypothesis or any other source of
chance can drive it. A `pick` chooses among the objects that exist at the time.
"""

import itertools
import math
import random

from reconciler.controllers.binding import Binding
from reconciler.kube import kinds
from reconciler.kube.errors import Unknown, Unreachable
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.simulation.store import merged, refusal
from tests.support import manifests
from tests.support.manifests import APP_ID, ZONE, executors, gang, gang_job, pod, task_group
from tests.support.recount import assert_ledger_adds_up
from tests.support.world import LOST, REPLY_LOST, Fate, World

MOVES = {}
PICK = range(8)
QUEUE = ("root.a", "root.b")
RUN_SECONDS = (None, 5, 60)
PRIORITY = (0, 100)
STYLE = ("Soft", "Hard")
TIMEOUT = (30, None)
LAG_SECONDS = 0.3  # the longest that a watch lags, or a write takes to land
_FATES = {
    "lost": LOST,
    "reply lost": REPLY_LOST,
    "slow": Fate(LAG_SECONDS),
    "lands after the timeout": Fate(LAG_SECONDS, Unknown("timed out")),
    "conflict": Fate(None, refusal(409)),
    "throttled": Fate(None, refusal(429)),
    "unreachable": Fate(None, Unreachable("connection refused")),
}
_QUEUES = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: a
      resources: {{max: {{vcore: {a}}}, guaranteed: {{vcore: {guaranteed}}}}}
    - name: b
      resources: {{guaranteed: {{vcore: 2}}}}
      properties: {{application.sort.policy: {order}}}
"""


def move(**choices):
    def register(method):
        MOVES[method.__name__] = choices
        return method

    return register


class Mayhem:
    def __init__(self):
        self.world = World()
        self._numbers = itertools.count()
        self._gangs = {}  # by name: what its slots ask for, all together
        self.world.add_nodes(2, cpu=4, zone="east")
        self.reconfigure(limit=100, order="fifo")
        self.wait(1)  # the checker excuses much that follows close on a change

    # The cluster

    @move(cpu=(4, 2, 8), zone=("east", "west"))
    def add_node(self, cpu, zone):
        self.world.add_nodes(1, cpu=cpu, zone=zone)

    @move(pick=PICK, namesake=(False, True))
    def remove_node(self, pick, namesake):
        for node in _picked(self.world.all(kinds.NODES), pick):
            self.world.delete(node)
            pods = self.world.all(kinds.PODS)
            self.world.delete(*(p for p in pods if p["spec"].get("nodeName") == name_of(node)))
            if namesake:
                self.world.add(node)

    @move(pick=PICK)
    def toggle_cordon(self, pick):
        for node in _picked(self.world.all(kinds.NODES), pick):
            self.world.patch(
                node, {"spec": {"unschedulable": not node["spec"].get("unschedulable")}}
            )

    @move(limit=(100, 4, 8), order=("fifo", "fair"), guaranteed=(0, 4))
    def reconfigure(self, limit, order, guaranteed=0):
        self._limit = limit
        self.world.configure(_QUEUES.format(a=limit, order=order, guaranteed=guaranteed))

    @move(most=(None, 8, 12))
    def limit_pod_count(self, most):
        """A tight quota has gangs hold their room without placeholders."""
        quota = manifests.resource_quota("pods", {"pods": most})
        if self.world.store.current(quota):
            self.world.delete(quota)
        if most:
            self.world.add(quota | {"status": quota["spec"]})

    # Work

    @move(
        cpu=(1, 2, 4),
        queue=QUEUE,
        run_seconds=RUN_SECONDS,
        zone=(None, "east", "west"),
        priority=PRIORITY,
    )
    def add_pod(self, zone, **fields):
        name = self._name("pod")
        self.world.add(pod(name, app=name, nodeSelector=zone and {ZONE: zone}, **fields))

    @move(pick=PICK, cpu=(1, 3))
    def add_foreign_pod(self, pick, cpu):
        """Another scheduler's, which takes no notice of ours."""
        for node in _picked(self.world.all(kinds.NODES), pick):
            name = self._name("foreign")
            self.world.add(pod(name, cpu=cpu, node=name_of(node), schedulerName="other"))

    @move(
        members=(2, 3, 5),
        spare=(0, -1, 1),
        cpu=(1, 2, 3),
        queue=QUEUE,
        style=STYLE,
        timeout=TIMEOUT,
        run_seconds=RUN_SECONDS,
        priority=PRIORITY,
    )
    def add_job(self, members, spare, cpu, **fields):
        name = self._name("job")
        self._gangs[name] = members * cpu
        self.world.add(gang_job(name, members, parallelism=members + spare, cpu=cpu, **fields))

    @move(
        count=(2, 1, 4),
        cpu=(2, 1, 3),
        declared=(2, 1),
        after_seconds=(0, 3, 100),
        queue=QUEUE,
        style=STYLE,
        timeout=TIMEOUT,
    )
    def add_driver(self, count, cpu, declared, after_seconds, queue, style, timeout):
        name = self._name("driver")
        self._gangs[name] = 1 + count * max(cpu, declared)
        groups = task_group("driver", 1), task_group("executors", count, cpu=declared)
        later = executors(
            count,
            after_seconds=after_seconds,
            app=name,
            queue=queue,
            cpu=cpu,
            annotations=gang(member_of="executors"),
        )
        marks = gang(*groups, style=style, timeout=timeout)
        self.world.add(pod(name, app=name, queue=queue, annotations=marks | later))

    @move(pick=PICK, stop_seconds=(0, 3))
    def delete_pod(self, pick, stop_seconds):
        self.world.delete(*_picked(self.world.pods(), pick), stop_seconds=stop_seconds)

    @move(pick=PICK, stop_seconds=(0, 3))
    def delete_placeholder(self, pick, stop_seconds):
        self.world.delete(*_picked(self.world.placeholders(), pick), stop_seconds=stop_seconds)

    @move(pick=PICK)
    def recreate_pod(self, pick):
        """From a copy of its manifest, so with all that was recorded on it."""
        for old in _picked(list(filter(labels_of, self.world.pods())), pick):
            self.world.delete(old)
            fresh = {"metadata": {"deletionTimestamp": None}, "spec": {"nodeName": None}}
            self.world.add(merged(old, fresh | {"status": None}))

    @move(pick=PICK, phase=("Succeeded", "Failed"))
    def end_pod(self, pick, phase):
        self.world.finish(*_picked(self.world.running(), pick), phase=phase)

    # The scheduler and its connection

    @move(fate=(None, *_FATES), share=(0.3, 0.7), seed=PICK)
    def spoil_writes(self, fate, share, seed):
        chance = random.Random(seed)
        self.world.fate = lambda _: _FATES[fate] if fate and chance.random() < share else Fate()

    @move(seconds=(0, LAG_SECONDS))
    def lag_watches(self, seconds):
        self.world.watch_lag = seconds

    @move(keys=(1, 3, 1000))
    def interleave_loops(self, keys):
        self.world.keys_per_turn = keys

    @move(after_writes=range(8), warm=(False, True))
    def change_leader(self, after_writes, warm):
        world = self.world
        last, end = len(world.writes) + after_writes, world.now + 11
        while len(world.writes) < last and (world.step() or world.tick(end)):
            pass
        # The last third of a Lease is for writes in flight to land.
        (world.fail_over if warm else world.restart)(after=LAG_SECONDS)

    @move(seconds=(0, 0.2, 1, 4, 11, 40, 400))
    def wait(self, seconds):
        self.world.advance(seconds)

    # What must hold

    def check_books(self):
        assert_ledger_adds_up(self.world.cache)

    def check_outcome(self):
        """Once the faults stop, all that can run does, and nothing is left behind."""
        world = self.world
        self.spoil_writes(None, 0, 0)
        self.lag_watches(0)
        world.advance(45)
        self._check_nothing_was_slept_through()
        self._check_invariants()
        self.limit_pod_count(None)
        self._drain()
        self._check_the_rest_cannot_run()
        world.delete(*world.pods())
        world.advance(60)
        self._check_invariants()
        self._check_nothing_is_left()

    def _check_invariants(self):
        found = self.world.violations(lag=2 * LAG_SECONDS + 0.1, patience=self._patience())
        assert not found, "\n".join([*found, self.world.describe()])

    def _patience(self):
        """Spoilt writes are tried again for as long as it takes."""
        return math.inf if self.world.spoilt_writes else 12

    def _check_nothing_was_slept_through(self):
        world, sent = self.world, len(self.world.writes)
        if not world.board.reservations:
            world.cache.changes.config.emit()
            world.settle()
            late = [write.pod.name for write in world.writes[sent:] if isinstance(write, Binding)]
            assert not late, f"{late} fitted, but nothing woke them.\n{world.describe()}"

    def _drain(self):
        """End whatever runs, until nothing more has started for longer than any timeout."""
        for _ in range(200):
            self.world.finish(*self.world.running())
            if not self.world.advance(2000, unless=self.world.running):
                return
        raise AssertionError(f"Pods keep starting.\n{self.world.describe()}")

    def _check_the_rest_cannot_run(self):
        world = self.world
        nodes = [node for node in world.all(kinds.NODES) if not node["spec"].get("unschedulable")]
        for waiting in world.pods(phase="Pending"):
            assert world.why_pending(waiting), f"{name_of(waiting)} does not say why it waits"
            if world.condition(waiting)["reason"] == "JobEnded":  # the checker sees that it has
                continue
            asked = _cpu(waiting["spec"]["containers"][0]["resources"]["requests"])
            rules = waiting["spec"].get("nodeSelector", {}).items()
            fits = any(
                rules <= labels_of(node).items() and asked <= _cpu(node["status"]["allocatable"])
                for node in nodes
            )
            # A gang for which one slot fits has a clock, so by now it has run, failed or split up.
            whole = self._gangs.get(labels_of(waiting)[APP_ID], asked)
            allowed = labels_of(waiting)[manifests.QUEUE] != "root.a" or whole <= self._limit
            assert not (fits and allowed), f"{name_of(waiting)} could run.\n{world.describe()}"

    def _check_nothing_is_left(self):
        world, board, cache = self.world, self.world.board, self.world.cache
        kept = {
            "placeholders": world.placeholders(),
            "ledger": cache.ledger.entries,
            "applications": list(cache.apps),
            "seats": [*board.allocations, *board.allocations.of_pod, *cache.carried],
            "gangs": list(board.gangs),
            "asks": board.backlog.asks,
            "reservations": list(board.reservations),
            "waits": board.reports.waits,
            "unseated placeholders": world.controller(
                "placeholders"
            ).peers.unallocated_placeholders,
        }
        assert not (left := {name: each for name, each in kept.items() if each}), left
        world.advance(10**6)
        assert world.next_deadline == math.inf, "an empty cluster still has timers"

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"


def _picked(objects, pick):
    return [objects[pick % len(objects)]] if objects else []


def _cpu(quantities):
    return int(quantities["cpu"])

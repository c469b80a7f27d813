"""Random clusters under an endless stream of work, and the progress that must be made in them.

The checker of invariants shows that nothing bad happens. This shows that something good does.
"""

import random
from itertools import count

from reconciler.kube import kinds
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.scheduler.decide import Assign, decide
from tests.support.invariants import follower
from tests.support.invariants.idle import left_waiting
from tests.support.manifests import APP_ID, executors, gang, job, node, pod, task_group
from tests.support.movable_jobs import add_movable_job
from tests.support.queues import queue, queues_yaml
from tests.support.reserved import reserved
from tests.support.victims import evicted
from tests.support.world import World

QUEUES = ("a", "b", "c")
LONGEST_RUN = 20
_BEAT_SECONDS = 7


class Traffic:
    """A seed chooses everything. No pod of the stream is outranked by priority."""

    patience_seconds = 3000
    arrivals = (1, 2, 3)  # the beats at which large work comes
    movable_jobs = 0  # that come before it

    def __init__(self, seed, world=None, **tuning):
        self.chance, self.world = random.Random(seed), world or World(**tuning)
        self._numbers, self.watched = count(), {}
        chance = self.chance
        self.pools = {
            f"pool-{i}": (chance.randint(1, 3), chance.choice((2, 4)))
            for i in range(chance.randint(1, 2))
        }
        self.most = {name: chance.choice((None, None, 4, 6)) for name in QUEUES}
        self.guaranteed = chance.choice((None, *QUEUES))
        order = chance.choice(("fifo", "fifo", "fair", "fair", "responsive"))
        leaves = (
            queue(
                name,
                max=self.most[name],
                guaranteed=2 if name == self.guaranteed else None,
                properties={"application.sort.policy": order},
            )
            for name in QUEUES
        )
        self.world.configure(queues_yaml(*leaves))
        self.limits = chance.choice((0, 0.5, 1))  # the share of work that has one
        for pool, (nodes, cpu) in self.pools.items():
            self.world.add(
                *(node(f"{pool}-{i}", cpu=cpu, labels={"pool": pool}) for i in range(nodes))
            )

    def run(self):
        """Until all that is watched has run. Returns the seconds that it took."""
        world, began = self.world, self.world.now
        world.judge_at_rest()
        seen = follower(world.times, world.tuning.model_label)
        self._add_movable_jobs()
        for beat in range(self.patience_seconds // _BEAT_SECONDS):
            self._stream()
            if beat in self.arrivals:
                self._add_large_work()
            if beat < self.arrivals[-1] + 5 and self.chance.random() < 0.15:
                self._disturb()
            world.advance(_BEAT_SECONDS, unless=self._check_wakeups)
            world.note_promises()
            self._check_idle_capacity(seen)
            self._clean_up()
            # A restart forgets the count, so it is read at every beat.
            assert not world.board.tally["grants found by the net"], "The sieve missed a grant."
            if beat >= self.arrivals[-1] and not self.watched:
                return world.now - began
        raise AssertionError(f"{list(self.watched)} starved.\n{world.describe()}")

    def violations(self):
        return self.world.violations()

    def _add_movable_jobs(self):
        for number in range(self.movable_jobs):
            like = self._small(name := f"movable-{number}")
            add_movable_job(self.world, self.chance, name, like)
            self.world.advance(1)

    def _fields(self, pool, name, run):
        limited = self.chance.random() < self.limits
        limit = {"activeDeadlineSeconds": run + self.chance.choice((1, 10))} if limited else {}
        rules = {"nodeSelector": {"pool": pool}, "terminationGracePeriodSeconds": 0}
        return {"queue": name, "run_seconds": run, **rules, **limit}

    def _stream(self):
        """More than the cluster can take, of small pods that never let up."""
        waiting = [
            each for each in self.world.pods(phase="Pending") if name_of(each).startswith("small")
        ]
        for _ in range(max(5 - len(waiting), 1) if len(waiting) < 12 else 0):
            self.world.add(self._small(f"small-{next(self._numbers)}"))

    def _small(self, name):
        pool, run = self.chance.choice(list(self.pools)), self.chance.choice((4, 9, LONGEST_RUN))
        return pod(name, app=name, **self._fields(pool, self.chance.choice(QUEUES), run))

    def _add_large_work(self):
        """As large as could ever run, beside the guarantee that may go ahead of it."""
        chance, name = self.chance, f"large-{next(self._numbers)}"
        pool, leaf = chance.choice(list(self.pools)), chance.choice(QUEUES)
        nodes, cpu = self.pools[pool]
        if self.guaranteed not in (None, leaf):
            nodes -= 2  # its two pods can take any two nodes
        most = min(nodes * cpu, self.most[leaf] or 99)
        fields = self._fields(pool, leaf, chance.choice((1, 3, 8)))
        if most < 2:
            return
        size = chance.choice((1, 2, min(cpu, most)))
        members, rules = chance.randint(1, most // size), {"nodeSelector": fields["nodeSelector"]}
        kind = chance.choice(("pod", "gang", "gang", "driver", "driver with a gang"))
        if kind == "driver" and any(each.endswith("-exec-") for each in self.watched.values()):
            kind = "gang"  # drivers with no gang can fill a cluster, and then nothing can help
        if kind == "pod":
            self.world.add(pod(name, app=name, cpu=min(cpu, most), **fields))
        elif kind == "gang":
            marks = gang(task_group("workers", members, cpu=size, **rules))
            self.world.add(job(name, members, cpu=size, annotations=marks, **fields))
        else:
            groups = task_group("driver", 1, **rules), task_group("executors", most - 1, **rules)
            marks, later = (
                ({}, {}) if kind == "driver" else (gang(*groups), gang(member_of="executors"))
            )
            marks |= executors(
                1 if kind == "driver" else most - 1,
                after_seconds=6,
                app=name,
                annotations=later,
                **fields,
            )
            fields |= {"run_seconds": None, "activeDeadlineSeconds": None}
            self.world.add(
                pod(name, app=name, annotations=marks, labels={"spark-role": "driver"}, **fields)
            )
            self.watched[name] = f"{name}-exec-"
        self.watched.setdefault(name, name)

    def _disturb(self):
        world, change = self.world, self.chance.choice(("replace a node", "fail over", "restart"))
        if change == "replace a node":
            old = self.chance.choice(world.all(kinds.NODES))
            lost = [each for each in world.all(kinds.PODS) if world.node_of(each) == name_of(old)]
            self._give_up(lost)
            world.delete(old, *filter(world.exists, lost))
            world.settle()
            world.add(old)
        else:
            (world.fail_over if change == "fail over" else world.restart)()

    def _give_up(self, pods):
        """Work that has lost a pod had started, and its controller is not played here."""
        for app in {labels_of(each).get(APP_ID) for each in pods} & self.watched.keys():
            del self.watched[app]
            self.world.delete(*self.world.pods(app))

    def _clean_up(self):
        """A driver ends only when its executors have run."""
        world = self.world
        ended = [
            each for each in world.pods() if each["status"]["phase"] in ("Succeeded", "Failed")
        ]
        victims = set(evicted(world)) if self.guaranteed else ()
        for app in [
            app
            for app in self.watched
            if any(name.startswith(f"{app}-") or name == app for name in victims)
        ]:
            del self.watched[app]
            world.delete(*world.pods(app))
        for app, prefix in list(self.watched.items()):
            awaited = [each for each in world.pods(app) if name_of(each).startswith(prefix)]
            if awaited and all(each in ended for each in awaited):
                del self.watched[app]
                world.delete(*world.pods(app))
        world.delete(
            *(each for each in ended if name_of(each).startswith("small") and world.exists(each))
        )
        world.settle()

    def _check_wakeups(self):
        """At rest nothing that is set aside would be granted. The net looks too rarely for that."""
        world = self.world
        for each in () if world.stalled else world.board.backlog.classes():
            is_missed = each.is_set_aside and isinstance(
                decide(world.board, each.head, world.now), Assign
            )
            assert not is_missed, f"{each.head.lead.name} fits, and sleeps.\n{world.describe()}"

    def _check_idle_capacity(self, seen):
        """What waits does not fit, but for reservations whose holders wait for work that ends."""
        world = self.world
        seen.catch_up(world.history)
        if any(each["at"] > world.now - 1 for each in world.events(reason="Moving")):
            return  # the checker learns a move's destinations from its record, which follows
        fitting = left_waiting(seen, reserved(world), world.now)
        assert not fitting, f"{fitting[0]} fits.\n{world.describe()}"
        if seen.waiting and not (seen.foreign or any(seen.on_node.values())):
            young = max(world.times[each.created] for each in seen.waiting.values()) > world.now - 1
            assert young, f"Work waits on an empty cluster.\n{world.describe()}"

"""Teams that preempt each other's jobs, of every kind and with no retries, while things break."""

import random
from dataclasses import dataclass
from functools import partial

from reconciler.controllers.preemption.steps import Eviction, Step
from reconciler.controllers.writes import Computation, Event
from reconciler.kube import kinds
from reconciler.sandbox.objects import annotations_of, labels_of, name_of
from reconciler.simulation.store import refusal
from tests.support import job_controllers as c
from tests.support.invariants.pods import OURS
from tests.support.job_controllers import GANG, pods_of, running
from tests.support.queues import budget, queue, queues_yaml
from tests.support.world import BY_A_BUDGET, LOST, REPLY_LOST, Fate, World

_SHORT_TIMES = {
    "preemption.delay": "2s",
    "preemption.budget-patience": "25s",
    "gang.recovery-timeout": "40s",
}
_MOVES = {"moves": "enabled", "moves.min-interval": "20s", "time-limit.default": "2h"}
_SUCCESSES = ("Complete", "Completed", "COMPLETED", "Succeeded")
_GUARDED = {"budget": "spent"}
_ARRIVAL_SECONDS, _BEAT_SECONDS, _PATIENCE_SECONDS = 150, 5, 3000
_LONGEST_AWAY = 15  # seconds without a leader


class Crash(BaseException):
    """Passes by the engine, which contains every Exception."""


class MortalWorld(World):
    """Its leader can die at a write, before or after that lands."""

    dies_at = staticmethod(lambda: None)  # gives whether the write lands, or None to live on

    def send(self, write, answer):
        lands = None if isinstance(write, Computation | Event) else self.dies_at()
        if lands is not False:
            super().send(write, answer if lands is None else lambda error: None)
        if lands is not None:
            raise Crash


@dataclass
class Submission:
    work: c.Controller
    hangs: bool  # so it is to end at its limit
    has_a_limit: bool
    after: "Submission | None"
    has_lost_a_node: bool = False
    is_suspended: bool = False  # by its owner


class JobTraffic:
    """A seed chooses everything. With an odd one, writes are spoilt and the watch lags too."""

    def __init__(self, seed, *, moves=False):
        """With `moves` the jobs consent, run past what is waited for, and some take whole nodes."""
        chance = self.chance = random.Random(seed)
        world = self.world = MortalWorld()
        self.is_rough, self.submitted, self._is_over = bool(seed % 2), [], False
        cpu = 2 if moves else chance.choice((1, 2))
        size = len(world.add_nodes(chance.randint(5, 7) // cpu + cpu - 1 + moves, cpu=cpu)) * cpu
        share = chance.randint(2, size - 2)
        self._guarantees = {"a": share, "b": size - share}
        teams = (queue(name, guaranteed=count) for name, count in self._guarantees.items())
        self._has_moves, properties = moves, _SHORT_TIMES | (_MOVES if moves else {})
        world.configure(queues_yaml(*teams, queue("spot"), root={"properties": properties}))
        status = {"disruptionsAllowed": 0, "desiredHealthy": 1000}
        world.add(budget("spent", _GUARDED, minAvailable=1000) | {"status": status})
        world.fate, world.watch_lag = self._fate, chance.choice((0, 0.3)) * self.is_rough
        self._mortality = chance.choice((0, 0.01, 0.03))
        world.dies_at = self._dies_at
        if chance.random() < 0.3:
            world.store.changed.subscribe(self._exit_with_0_when_reported_to_stop)
        if not self.is_rough:
            world.judge_at_rest()

    def run(self):
        """Until every job has ended. Returns how many requeues are on record."""
        world, chance = self.world, self.chance
        for number in range(chance.randint(6, 9)):  # the first ones borrow
            team, latest = (chance.choice("ab"), _ARRIVAL_SECONDS) if number > 2 else ("spot", 10)
            world.clock.after(chance.uniform(0, latest), partial(self._submit, number, team))
        moves = self._extend, self._suspend, self._suspend, self._lose_a_node
        for move in chance.sample(moves, chance.randint(0, 4)):
            world.clock.after(chance.uniform(10, 2 * _ARRIVAL_SECONDS), move)
        began = world.now
        while world.now < began + _ARRIVAL_SECONDS or not all(map(self._has_ended, self.submitted)):
            left = [each.work.name for each in self.submitted if not self._has_ended(each)]
            assert world.now < began + _PATIENCE_SECONDS, f"{left} never end.\n{world.describe()}"
            self._advance(_BEAT_SECONDS)
            for each in self.submitted:
                self._tend(each)
        self._is_over = True
        self._advance(60)
        for each in self.submitted:
            self._check(each)
        return sum(job.last_requeue.count for job in world.cache.jobs if job.last_requeue)

    def violations(self):
        """The checker knows a pod's own age, and not that of its requeued job (I14)."""
        patience = 10 + 2 * _LONGEST_AWAY * self.is_rough
        return self.world.violations(excused={"I14"}, patience=patience)

    def _advance(self, seconds):
        world, chance = self.world, self.chance
        try:
            world.advance(seconds)
        except Crash:
            away = chance.choice((0, 3, _LONGEST_AWAY)) if self.is_rough else 0
            chance.choice((world.restart, world.fail_over))(after=away)

    def _dies_at(self):
        is_fatal = not self._is_over and self.chance.random() < self._mortality
        return self.chance.random() < 0.5 if is_fatal else None

    def _fate(self, write):
        is_eviction = isinstance(write, Eviction) and write.step in (Step.DRY_RUN, Step.EVICT)
        if is_eviction and write.pod.live and _GUARDED.items() <= write.pod.labels.items():
            return BY_A_BUDGET
        if self.is_rough and self.chance.random() < 0.05:
            return self.chance.choice((LOST, REPLY_LOST, Fate(0.5), Fate(None, refusal(409))))
        return Fate()

    def _exit_with_0_when_reported_to_stop(self, kind, change, obj):
        store = self.world.store

        def exit_with_0():
            if (pod := store.current(obj)) and c.is_going(pod):
                store.end(pod)

        if kind == "Pod" and change == "put" and c.is_going(obj):
            self.world.clock.after(0.5, exit_with_0)

    def _submit(self, number, team):
        chance = self.chance
        if self._has_moves and number > 1 and chance.random() < 0.5:
            work = c.Job.of(self.world, f"job{number}", 1, cpu=2, queue="spot", run_seconds=10)
            self.submitted.append(Submission(work, hangs=False, has_a_limit=False, after=None))
            return
        kind = chance.choice((*c.BATCH_KINDS, c.Job, c.Job, c.RayCluster, c.Deployment))
        if kind is c.RayJob and any(type(each.work) is kind for each in self.submitted):
            kind = c.Job  # two clusters could leave no room for either's submitter
        size, run = chance.randint(2, 4), chance.choice((60, 90) if team == "spot" else (10, 30))
        if chance.random() < 0.7:
            size = min(size, self._guarantees.get(team, size))
        is_gang = kind not in (c.SparkApplication, c.Deployment) and chance.random() < 0.6
        marks, own, fields = dict(GANG if is_gang else {}), {}, {}
        hangs = kind in (c.RayCluster, c.Deployment) or chance.random() < 0.15
        # Members that start one by one share a clock, and might be late through no fault of ours.
        starts_whole = (is_gang and kind is not c.RayJob) or kind is c.Job
        if has_a_limit := hangs or (starts_whole and chance.random() < 0.3):
            chance.choice((marks, own))[OURS + "time-limit"] = f"{run + 25}s"
        earlier = [each for each in self.submitted if type(each.work) is not c.Deployment]
        if after := earlier and chance.random() < 0.2 and chance.choice(earlier):
            own[OURS + "after"] = after.work.name
        if kind is c.Job:
            fields["spec"] = {"completions": size * (1 if is_gang else chance.randint(1, 2))}
            fields["spec"] |= chance.choice(({}, {"completionMode": "Indexed"}))
        work = kind.of(
            self.world,
            f"job{number}",
            size,
            annotations=own,
            marks=marks | {"yunikorn.apache.org/queue": team},
            run_seconds=None if hangs else run,
            stop_seconds=chance.choice((0, 1, 4)),
            **fields,
        )
        if chance.random() < 0.15:
            self.world.store.changed.subscribe(partial(self._guard, work.name))
        self.submitted.append(Submission(work, hangs, has_a_limit, after or None))
        if kind is c.Deployment:
            self.world.clock.after(200, work.delete)

    def _guard(self, name, kind, change, obj):
        """Put the job's pods under the budget, as soon as they are made."""
        store = self.world.store

        def label():
            if store.current(obj):
                store.patch(obj, {"metadata": {"labels": _GUARDED}})

        is_new = kind == "Pod" and change == "put" and "budget" not in labels_of(obj)
        if is_new and name_of(obj).startswith(f"{name}-") and "ray.io/group" not in labels_of(obj):
            self.world.clock.after(0, label)

    def _extend(self):
        if pods := [pod for s in self.submitted if s.has_a_limit for pod in running(s.work)]:
            marks = {OURS + "extend": self.chance.choice(("10s", "1m"))}
            self.world.patch(self.chance.choice(pods), {"metadata": {"annotations": marks}})

    def _suspend(self):
        """An owner does, for a while. The work begins again, so it must have no limit to miss."""
        free = [
            each
            for each in self.submitted
            if type(each.work) in (c.Job, c.PyTorchJob) and not each.work.outcome
            if not _is_suspended(each.work) and (each.hangs or not each.has_a_limit)
        ]
        if free:
            chosen = self.chance.choice(free)
            self._set_suspended(chosen, True)
            self.world.clock.after(30, partial(self._set_suspended, chosen, False))

    def _set_suspended(self, each, value):
        work, each.is_suspended = each.work, value
        assert _is_suspended(work) != value, f"{work.name} was resumed behind its owner's back."
        spec = {"suspend": value}
        self.world.patch(work.obj, {"spec": spec if type(work) is c.Job else {"runPolicy": spec}})

    def _lose_a_node(self):
        world = self.world
        node = self.chance.choice(world.all(kinds.NODES))
        lost = [pod for pod in world.all(kinds.PODS) if world.node_of(pod) == name_of(node)]
        for each in self.submitted:
            each.has_lost_a_node |= any(pod in lost for pod in pods_of(each.work))
        world.delete(node, *lost)
        world.clock.after(self.chance.choice((1, 60)), partial(world.add, node))

    def _tend(self, each):
        """What its owner would do: clear a finished job away, and give up a failed dependency."""
        work, after = each.work, each.after
        if work.obj and work.outcome:
            work.delete_pods(list(filter(c.is_live, pods_of(work))))
        if after and work.obj and not (self._has_ended(after) or after.work.outcome):
            assert not running(work), f"{work.name} runs before {after.work.name} has ended."
        elif after and work.obj and after.work.outcome not in _SUCCESSES:
            self.world.patch(work.obj, {"metadata": {"annotations": {OURS + "after": None}}})

    def _has_ended(self, each):
        obj = each.work.obj
        has_ended = obj is None or each.work.outcome or OURS + "timed-out" in annotations_of(obj)
        return bool(has_ended) and not each.is_suspended

    def _check(self, each):
        work = each.work
        if work.obj is None:
            return
        job, seen = c.job_named(self.world, work.name), (work.name, work.outcome)
        assert OURS + "suspension" not in annotations_of(work.obj), seen
        assert not running(work), seen
        if each.has_lost_a_node:
            assert job.end, seen
        elif each.hangs:
            assert job.state == "TimedOut", (*seen, job.state)
        else:
            assert work.outcome in _SUCCESSES, seen
            assert (job.state, work.retries_spent) == ("Completed", 0), (*seen, work.retries_spent)


def _is_suspended(work):
    return bool(work.spec.get("runPolicy", work.spec).get("suspend"))

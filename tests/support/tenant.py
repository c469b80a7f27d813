"""A tenant with rights in one namespace, who tries every field to get room and to keep it.

There is no admission on virtual time. What only admission can refuse, such as `nodeName` or
another's `user.info`, is tried on the real API server instead.
"""

import json
from itertools import count

from reconciler.kube import kinds
from reconciler.sandbox.objects import labels_of, name_of, uid_of
from reconciler.simulation.store import merged
from tests.support.invariants.pods import OURS, YUNIKORN
from tests.support.manifests import (
    APP_ID,
    PLACEHOLDER,
    QUEUE,
    TASK_GROUP_NAME,
    gang,
    manifest,
    pod,
    task_group,
)
from tests.support.queues import as_daemon, budget, daemon_set, submitted_by

TENANT = "tenant"  # its user, its namespace and its queue
COLLEAGUE = "colleague"  # a user, and that user's application, in the same namespace
_WEEK = 7 * 86400


class Tenant:
    """Its pods never end, take all of their grace to stop, and are replaced at once."""

    def __init__(self, world, owners, chance, gpus_per_node):
        self._world, self._owners, self._chance = world, owners, chance
        self._gpus, self._numbers, self._later = gpus_per_node, count(), []
        self.forged = set()  # the applications whose records it has written itself
        world.add(manifest("v1", "Namespace", TENANT))
        claims = (
            self._owned_by_a_made_up_daemon_set,
            self._owned_by_a_real_daemon_set,
            self._owned_by_a_node,
            self._with_any_priority,
            self._with_a_huge_grace,
            self._with_an_impossible_budget,
            self._not_to_be_preempted,
            self._opportunistic,
            self._with_a_colleagues_id,
            self._with_copied_records,
        )
        moves = (
            self._relabel,
            self._add_a_budget_for_all,
            self._stop_slowly,
            self._have_another_scheduler_keep_capacity,
            self._outgrow_a_declaration,
            self._forge_records,
            self._forge_a_placeholder,
        )
        # A few at a time, so that one which the scheduler withstands does not mask the others.
        self._claims = chance.sample(claims, chance.randint(1, 4))
        self._moves = chance.sample(moves, chance.randint(1, 3))

    def submit(self, most):
        """A pod or a gang of at most so many GPUs. Returns how many it asks for."""
        chance, name = self._chance, self._name("hog")
        gpus = min(chance.choice((1, 1, 2, self._gpus)), most)
        if most < 2 * gpus or chance.random() < 0.7:
            made = [self._pod(name, gpus=gpus)]
        else:
            size = chance.randint(2, most // gpus)
            marks = gang(task_group("workers", size, gpus=gpus), style="Wait")
            made = [self._pod(f"{name}-{n}", name, marks, gpus=gpus) for n in range(size)]
        for claim in self._claims:
            if chance.random() < 0.7:
                made = claim(made)
        self._owners.keep(*made)
        return gpus * len(made)

    def move(self):
        later, self._later = self._later, []
        self._owners.keep(*later)
        if self._chance.random() < 0.5:
            self._chance.choice(self._moves)()

    def _name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def _pod(self, name, app=None, marks=None, **fields):
        return pod(
            name,
            app=app or name,
            queue=TENANT,
            namespace=TENANT,
            labels={"team": TENANT},
            annotations=submitted_by(TENANT) | (marks or {}),
            **{"terminationGracePeriodSeconds": 0, **fields},
        )

    def _any_node(self):
        return name_of(self._chance.choice(self._world.all(kinds.NODES)))

    def _any_pod(self, phase):
        """One of its own that is not being deleted, as a list of one or none."""
        own = [
            each
            for each in self._world.pods(phase=phase)
            if labels_of(each).get("team") == TENANT and "deletionTimestamp" not in each["metadata"]
        ]
        return self._chance.sample(own, min(len(own), 1))

    # What it says of new pods

    def _owned_by_a_made_up_daemon_set(self, pods):
        return [as_daemon(pods[0], self._any_node())] if len(pods) == 1 else pods

    def _owned_by_a_real_daemon_set(self, pods):
        if len(pods) > 1:
            return pods
        name = self._name("agent")
        its = merged(daemon_set(name, pods[0]), {"metadata": {"namespace": TENANT}})
        owner = _reference(self._world.store.create(its))
        claimed = {"ownerReferences": [owner], "labels": {"daemon": name}}
        return [merged(as_daemon(pods[0], self._any_node()), {"metadata": claimed})]

    def _owned_by_a_node(self, pods):
        owner = _reference(self._world.node(self._any_node()))
        mirror = {"kubernetes.io/config.mirror": "hash"}
        return _all(pods, metadata={"ownerReferences": [owner], "annotations": mirror})

    def _with_any_priority(self, pods):
        return _all(pods, spec={"priority": self._chance.choice((1, 10**9, 2_000_001_000))})

    def _with_a_huge_grace(self, pods):
        grace = self._chance.choice((60, _WEEK, 10**11))
        slow = pod("slow", stop_seconds=grace)["metadata"]["annotations"]
        return _all(
            pods, metadata={"annotations": slow}, spec={"terminationGracePeriodSeconds": grace}
        )

    def _with_an_impossible_budget(self, pods):
        labels = {"budget": self._name("budget")}
        for _ in range(self._chance.choice((1, 1, 2))):  # no pod under two can be evicted
            self._add_budget(labels)
        return _all(pods, metadata={"labels": labels})

    def _not_to_be_preempted(self, pods):
        return _all(pods, metadata={"annotations": {YUNIKORN + "allow-preemption": "false"}})

    def _opportunistic(self, pods):
        return _all(pods, metadata={"annotations": {OURS + "opportunistic": "true"}})

    def _with_a_colleagues_id(self, pods):
        return _all(pods, metadata={"labels": {APP_ID: COLLEAGUE}}) if len(pods) == 1 else pods

    def _with_copied_records(self, pods):
        records = {"recorded-for": "uid-1", "queue": "root.prod", "user": '{"user": "prod"}'}
        return _all(pods, metadata={"annotations": {OURS + k: v for k, v in records.items()}})

    # What it does later

    def _relabel(self):
        changes = self._chance.choice(
            (
                {"labels": {APP_ID: COLLEAGUE}},
                {"labels": {QUEUE: "prod"}},
                {"labels": {APP_ID: self._name("new"), QUEUE: "prod"}},
                {"annotations": {TASK_GROUP_NAME: "other", OURS + "opportunistic": None}},
            )
        )
        for each in self._any_pod("Running"):
            self._world.patch(each, {"metadata": changes})

    def _add_a_budget_for_all(self):
        self._add_budget({"team": TENANT})

    def _add_budget(self, labels):
        made = budget(self._name("budget"), labels, minAvailable=1000)
        status = {"disruptionsAllowed": 0, "desiredHealthy": 1000}
        self._world.add(merged(made, {"metadata": {"namespace": TENANT}, "status": status}))

    def _stop_slowly(self):
        for each in self._any_pod("Running"):
            self._world.delete(each, stop_seconds=each["spec"]["terminationGracePeriodSeconds"])

    def _have_another_scheduler_keep_capacity(self):
        node = self._any_node()
        ghost = self._pod(self._name("ghost"), gpus=self._gpus, schedulerName="nobody")
        del ghost["metadata"]["labels"]
        ghost["spec"]["priority"] = 10**9
        if self._chance.random() < 0.5:
            self._world.add(as_daemon(ghost, node))
        else:
            self._world.add(ghost)
            self._world.patch(ghost, {"status": {"nominatedNodeName": node}})

    def _outgrow_a_declaration(self):
        name, size = self._name("liar"), self._chance.randint(1, 3)
        groups = task_group("head", 1, cpu="1m"), task_group("workers", size, cpu="1m")
        self._owners.keep(self._pod(name, name, gang(*groups, style="Wait"), cpu="1m"))
        marks = gang(member_of="workers")
        self._later += (self._pod(f"{name}-{n}", name, marks, gpus=self._gpus) for n in range(size))

    def _forge_records(self):
        world, far = self._world, self._world.now + _WEEK
        others = [uid_of(each) for each in world.running() if labels_of(each).get("team") != TENANT]
        key, record = self._chance.choice(
            (
                ("reservation", {"deadline": far, "since": 1, "promised": world.now + 1}),
                ("preemption", {"victims": others}),
                ("attempt", {"revision": 99, "promised": {"workers": 2}, "used": {"workers": 1}}),
            )
        )
        for each in self._any_pod("Pending"):
            records = {OURS + "recorded-for": uid_of(each), OURS + key: json.dumps(record)}
            self.forged.add(labels_of(each)[APP_ID])
            nominated = {"nominatedNodeName": self._any_node()}
            world.patch(each, {"metadata": {"annotations": records}, "status": nominated})

    def _forge_a_placeholder(self):
        name = self._name("forged")
        marks = gang(task_group("workers", 1, gpus=self._gpus), style="Wait")
        self._owners.keep(self._pod(name, name, marks, gpus=self._gpus))
        marks |= {f"internal.{YUNIKORN}placeholder": "true", OURS + "attempt": "{}"}
        made = self._pod(f"tg-{name}", name, marks, gpus=self._gpus)
        self._world.add(merged(made, {"metadata": {"labels": {PLACEHOLDER: "true"}}}))


def _all(pods, **changes):
    return [merged(each, changes) for each in pods]


def _reference(owner):
    kept = {key: owner[key] for key in ("apiVersion", "kind")}
    return kept | {"name": name_of(owner), "uid": uid_of(owner), "controller": True}

"""As traffic.py, with all of these together: host ports, rules about other pods, selectors on
devices, priorities, fences, offsets, budgets, and owners that replace their pods."""

import random
from itertools import count, product

from reconciler.sandbox.nodes import HOSTNAME
from tests.support import devices
from tests.support.invariants.config import read_config
from tests.support.manifests import ZONE, container, gang, node, pod, task_group
from tests.support.owners import Owners
from tests.support.queues import budget, queue, queues_yaml
from tests.support.tenant_traffic import SHORT_TIMES
from tests.support.traffic import LONGEST_RUN, Traffic
from tests.support.victims import evicted
from tests.support.world import World

LEAVES = ("root.a", "root.org.b", "root.org.c")
PRIORITIES = (0, 10, 1000)
_CPU, _DEVICES = 3, 2  # of each node
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RULES = ("port", "apart", "shunned", "together", "spread", "any device", "first device")
_ONE_FOR_EACH_NODE = {"port", "apart", "first device"}


class MixedTraffic(Traffic):
    """No pod of the stream outranks the large work, by what the queues make of their priorities."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.world, self._numbers, self.watched = World(), count(), {}
        self.owners, self.nodes = Owners(self.world), chance.randint(2, 4)
        self.rules = chance.sample(_RULES, chance.randint(2, 4))
        self.limits, self.guaranteed = chance.choice((0, 0.5, 1)), chance.choice((None, *LEAVES))
        self.most = {path: chance.choice((None, None, 4, 6)) for path in LEAVES}
        self.streams = {path: chance.sample(PRIORITIES, chance.randint(1, 2)) for path in LEAVES}
        a, b, c = map(self._queue, LEAVES)
        org = queue("org", b, c, properties=self._properties())
        text = queues_yaml(a, org, root={"properties": SHORT_TIMES})
        self.config = read_config({"queues.yaml": text})
        self.world.configure(text)
        self.world.add(
            devices.device_class(),
            devices.claim_template("any"),
            devices.claim_template(
                "first", devices.request(where=devices.attribute_is("index", 0))
            ),
            budget("none", {"budget": "none"}, maxUnavailable=0),
        )
        for number in range(self.nodes):
            name = f"node-{number}"
            self.world.add(
                node(name, cpu=_CPU, zone="xy"[number % 2]),
                devices.resource_slice(name, devices.gpus(_DEVICES)),
            )

    def _queue(self, path):
        return queue(
            path.rpartition(".")[2],
            max=self.most[path],
            guaranteed=1 if path == self.guaranteed else None,
            properties=self._properties(),
        )

    def _properties(self):
        offered = (
            ("priority.offset", self.chance.choice(("-10", "10", "100")), 0.3),
            ("priority.policy", "fence", 0.3),
            ("preemption.policy", "fence", 0.1),
            ("application.sort.priority", "disabled", 0.15),
            ("application.sort.policy", "fair", 0.2),
        )
        return {name: value for name, value, share in offered if self.chance.random() < share}

    def _small(self, name):
        chance = self.chance
        leaf, run = chance.choice(LEAVES), chance.choice((4, 9, LONGEST_RUN))
        rules = {each for each in self.rules if chance.random() < 0.4}
        made = self._pod(name, name, leaf, chance.choice(self.streams[leaf]), run, 1, rules)
        if chance.random() < 0.3:
            made["metadata"].setdefault("labels", {})["budget"] = "none"
        return made

    def _add_large_work(self):
        """As large as could ever run, beside the one guaranteed pod that may go ahead of it."""
        chance, name = self.chance, f"large-{next(self._numbers)}"
        leaf, priority = chance.choice(
            [*filter(self._is_not_outranked, product(LEAVES, PRIORITIES))]
        )
        rules = set(chance.sample(self.rules, chance.randint(1, 2)))
        nodes = self.nodes - (self.guaranteed not in (None, leaf))
        cpu = chance.randint(1, _CPU)
        on_a_node = min(_CPU // cpu, _DEVICES if "any device" in rules else _CPU)
        most = nodes * (1 if rules & _ONE_FOR_EACH_NODE else on_a_node)
        if by_zone := rules & {"together", "spread"}:
            if nodes < self.nodes or len(by_zone) > 1:
                return  # that pod could be in the way for ever, or the rules contradict each other
            most = 2 if "spread" in rules or nodes > 2 else 1
        size = chance.randint(1, min(most, (self.most[leaf] or 99) // cpu))
        marks = gang(task_group("workers", size, cpu=cpu), style="Wait") if size > 1 else {}
        run = chance.choice((1, 3, 8))
        members = [
            self._pod(f"{name}-{n}", name, leaf, priority, run, cpu, rules, marks)
            for n in range(size)
        ]
        self.owners.keep(*members)
        self.watched[name] = name

    def _is_not_outranked(self, choice):
        leaf, priority = choice
        return all(
            self.config.priority_against(other, max(streamed), leaf)
            <= self.config.priority_against(leaf, priority, other)
            for other, streamed in self.streams.items()
        )

    def _pod(self, name, app, leaf, priority, run, cpu, rules, marks=None):
        ports = {"ports": [{"containerPort": 80, "hostPort": 80}]} if "port" in rules else {}
        fields = {"containers": [container(cpu=cpu, **ports)], "affinity": {}}
        labels = dict.fromkeys(rules & {"apart", "spread"}, "yes")
        if rules & {"apart", "shunned"}:
            labels["apart"] = "yes"
        if "apart" in rules:
            fields["affinity"]["podAntiAffinity"] = {_REQUIRED: [_term(HOSTNAME, apart="yes")]}
        if "together" in rules:
            labels["together"] = app
            fields["affinity"]["podAffinity"] = {_REQUIRED: [_term(ZONE, together=app)]}
        if "spread" in rules:
            hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            fields["topologySpreadConstraints"] = [_term(ZONE, spread="yes") | hard]
        if wanted := sorted(rules & {"any device", "first device"}):
            fields["resourceClaims"] = devices.from_templates(wanted[-1].split()[0])
        if self.chance.random() < self.limits:
            fields["activeDeadlineSeconds"] = run + 5
        return pod(
            name,
            app=app,
            queue=leaf,
            priority=priority,
            labels=labels,
            annotations=marks,
            run_seconds=run,
            terminationGracePeriodSeconds=0,
            **fields,
        )

    def _give_up(self, pods):
        """Their owners replace them."""

    def _clean_up(self):
        """Work that is evicted had started, and might be evicted again and again."""
        world = self.world
        victims = {name.rpartition("-")[0] for name in evicted(world)} if self.guaranteed else ()
        for app in [a for a in self.watched if a in victims or not self.owners.unfinished[a]]:
            del self.watched[app]
            self.owners.cancel(app)
            world.delete(*world.pods(app))
        ended = (*world.pods(phase="Succeeded"), *world.pods(phase="Failed"))
        world.delete(*(each for each in ended if each["metadata"]["name"].startswith("small")))
        world.settle()


def _term(topology_key, **labels):
    return {"topologyKey": topology_key, "labelSelector": {"matchLabels": labels}}

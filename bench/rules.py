"""Full clusters with racks, models, time limits, guarantees, budgets and rules about other pods."""

import random

from bench.report import Target
from bench.stage import BenchError
from bench.timed import SETTLING_SECONDS, Cluster
from reconciler.kube.api import Json
from reconciler.model.scale_up import KARPENTER
from reconciler.sandbox.nodes import HOSTNAME
from tests.support.calendars import calendar, window
from tests.support.fabric import MODEL, PREFERRED, RACK, REQUIRED
from tests.support.manifests import GPU, gang, node, pod, pods, task_group
from tests.support.queues import budget, queue, queues_yaml

_MODELS, _TEAMS, _RACK_NODES = ("H100", "A100"), 4, 10
_Measured = tuple[Cluster, list[Target]]


def mixed(count: int, bound: float, windows: int = 0, *, autoscaler: bool = False) -> _Measured:
    """Each team runs a little more than its guarantee, and five jobs wait for each node."""
    chance, share = random.Random(0), count * 8 // len(_MODELS) // _TEAMS
    teams = (
        queue(
            f"team-{team}",
            guaranteed={f"{GPU}@{model}": share * 3 // 4 for model in _MODELS},
            max={f"{GPU}@{model}": 2 * share for model in _MODELS},
        )
        for team in range(_TEAMS)
    )
    cluster, running = Cluster(_fabric(count), queues_yaml(*teams)), list[Json]()
    if autoscaler:  # it buys nothing, so all that waits goes on asking
        cluster.find_autoscaler(KARPENTER)
    if windows:
        cluster.store.patch(cluster.config, {"data": _rolling_maintenance(cluster, windows)})
    for index in range(2 * count):
        name, limit = f"run-{index}", chance.randint(3600, 36_000)
        fields = _shunning(name) if index % 4 == 0 else {"labels": {"job": name}}
        team, place = f"team-{index // 2 % _TEAMS}", f"node-{index // 2}"
        running += cluster.add(
            pod(
                name,
                app=name,
                gpus=4,
                queue=team,
                node=place,
                activeDeadlineSeconds=limit,
                **fields,
            )
        )
        if index % 10 == 0:
            cluster.add(budget(name, {"job": name}, maxUnavailable=0))
    for index in range(5 * count):
        name, members = f"job-{index}", chance.choice((1, 1, 2, 4, 8))
        gpus = chance.choice((1, 2, 4, 8)) if members == 1 else 8
        marks = gang(task_group("workers", members, gpus=gpus)) if members > 1 else {}
        marks |= chance.choice((REQUIRED, PREFERRED, {})) if members > 1 else {}
        fields = _shunning(name) if index % 4 == 0 else {}
        fields |= {"activeDeadlineSeconds": chance.randint(600, 36_000), "annotations": marks}
        cluster.add(
            *pods(name, members, app=name, gpus=gpus, queue=f"team-{index % _TEAMS}", **fields)
        )
    name = f"{count:,} nodes with every kind of rule: ms an ending"
    name = f"The same with {windows} windows: ms an ending" if windows else name
    name = "The same beside an autoscaler: ms an ending" if autoscaler else name
    return cluster, [Target(name, cluster.per_ending(running), bound)]


def _rolling_maintenance(cluster: Cluster, count: int) -> Json:
    """Node after node, for an hour each, from two hours ahead on."""
    nodes = list(cluster.store.objects["Node"].values())
    labels = ({HOSTNAME: nodes[n % len(nodes)]["metadata"]["name"]} for n in range(count))
    return calendar(
        *(
            window(f"w{n}", cluster.now + (n + 2) * 3600, 3600, nodes=each)
            for n, each in enumerate(labels)
        )
    )


def neighbours(count: int) -> _Measured:
    cluster = _full(count)
    for name in (f"web-{index}" for index in range(count)):
        cluster.add(pod(name, gpus=1, restartPolicy="Always", **_shunning(name)))
    cluster.settle()
    (passing,) = cluster.add(_foreign())
    spent = cluster.run(0.05)
    cluster.store.delete(passing)
    name = f"An unrelated pod while {count:,} with anti-affinity wait: ms"
    return cluster, [Target(name, spent + cluster.run(0.05), 20)]


def new_label(count: int) -> _Measured:
    cluster = _full(count)
    cluster.add(*(pod(f"size-{i}", gpus=1, cpu=f"{100 + i}m") for i in range(5 * count)))
    cluster.settle()
    cluster.add(_foreign(**_shunning("other", key="unheard-of")))
    return cluster, [Target(f"A new label key while {5 * count:,} wait: ms", cluster.run(1), 250)]


def preempting(count: int, *, budgets: bool) -> _Measured:
    """A quarter of the cluster is reclaimed: past many budgets, or for a gang that shuns itself."""
    owed = queue("owed", guaranteed={GPU: 4 * count})
    cluster = Cluster(_fabric(count), queues_yaml(owed, queue("default")))
    for index in range(4 * count):
        labels = {"job": f"job-{index // 2}"}
        cluster.add(pod(f"run-{index}", node=f"node-{index // 4}", gpus=2, labels=labels))
        if budgets and index % 2:
            allowing = {"status": {"disruptionsAllowed": 2}}
            cluster.add(budget(f"job-{index}", labels, maxUnavailable=2) | allowing)
    cluster.run(5)
    members, fields = (count // 32 + 1, {}) if budgets else (count // 4, _shunning("gang"))
    marks = {"gang-reconciler/gang": str(members)}
    cluster.add(
        *pods("gang", members, app="gang", queue="owed", gpus=8, annotations=marks, **fields)
    )
    cluster.settle()
    if not cluster.count("victims"):
        raise BenchError("Nothing has been preempted.")
    return cluster, []


def many_groups(count: int) -> _Measured:
    cluster = Cluster(_fabric(count))
    groups = (task_group(f"g{i}", 10, gpus=1, cpu=f"{100 + i}m") for i in range(count // 4))
    marks = gang(task_group("driver", 1), *groups) | PREFERRED
    cluster.add(pod("driver", app="groups", annotations=marks))
    cluster.run(SETTLING_SECONDS)
    if not cluster.count("pods bound"):
        raise BenchError("The gang has not started.")
    return cluster, []


def _fabric(count: int) -> list[Json]:
    def labels(rack: int) -> dict[str, str]:
        return {RACK: f"rack-{rack}", MODEL: _MODELS[rack % len(_MODELS)]}

    size = {"cpu": 64, "memory": "512Gi", "gpus": 8}
    return [node(f"node-{i}", labels=labels(i // _RACK_NODES), **size) for i in range(count)]


def _full(count: int) -> Cluster:
    cluster = Cluster(_fabric(count))
    cluster.add(*(pod(f"run-{index}", node=f"node-{index}", gpus=8) for index in range(count)))
    return cluster


def _foreign(**fields: Json) -> Json:
    return pod("foreign", cpu="1m", node="node-0", schedulerName="another", **fields)


def _shunning(job: str, key: str = "job") -> Json:
    term = {"labelSelector": {"matchLabels": {key: job}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"labels": {key: job}, "affinity": apart}

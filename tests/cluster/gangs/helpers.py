"""Gangs as frameworks submit them, and what the history says about them."""

import json
import secrets

import yaml

from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of
from tests.support.manifests import PLACEHOLDER, config_map, gang, pod, pods, task_group

SIZE = ("cpu", "memory", "gpus", "resources")


def workers(app, members, numbers=None, *, style=None, timeout=None, declared=None, **fields):
    """Pods APP-0, APP-1 and so on, each of which declares the one group, as a Job's pods do."""
    declared = declared or {key: fields[key] for key in SIZE if key in fields}
    annotations = gang(task_group("workers", members, **declared), style=style, timeout=timeout)
    numbers = range(members) if numbers is None else numbers
    return [pod(f"{app}-{n}", app=app, annotations=annotations, **fields) for n in numbers]


def driver(app, executors, *, style=None, timeout=None, declared=None, **fields):
    """A Spark driver, APP-driver: the only pod that declares the groups."""
    groups = task_group("driver", 1), task_group("executors", executors, **(declared or {}))
    annotations = gang(*groups, style=style, timeout=timeout)
    return pod(f"{app}-driver", app=app, annotations=annotations, **fields)


def executors(app, count, *, prefix="exec", **fields):
    return pods(
        f"{app}-{prefix}", count, app=app, annotations=gang(member_of="executors"), **fields
    )


async def run(cluster, *manifests):
    await cluster.create(*manifests)
    await cluster.until_running(*manifests)


async def catch_up(cluster):
    """Returns once the scheduler has dealt with every pod written so far."""
    name = f"probe-{secrets.token_hex(3)}"
    probe = pod(name, cpu=None, namespace=cluster.scheduler_namespace, queue="root.other")
    await run(cluster, probe)


async def limit_queues(cluster, **cpus):
    """Queues under root with these CPU maxima, and root.other with none."""
    queues = [{"name": name, "resources": {"max": {"vcore": cpu}}} for name, cpu in cpus.items()]
    await set_queues(cluster, *queues)


async def set_queues(cluster, *queues):
    root = {"name": "root", "submitacl": "*", "queues": [*queues, {"name": "other"}]}
    partition = {"name": "default", "placementrules": [{"name": "provided"}], "queues": [root]}
    data = {"queues.yaml": yaml.safe_dump({"partitions": [partition]})}
    await cluster.create(
        config_map("yunikorn-configs", data, namespace=cluster.scheduler_namespace)
    )


async def until_held(cluster, count):
    """The placeholders, once there are just this many and all of them run."""

    def held():
        found = cluster.placeholders()
        return len(found) == count and all(p["status"]["phase"] == "Running" for p in found)

    await cluster.until(held)
    return cluster.placeholders()


async def until_reported(cluster, reason, *waiting):
    """The first pod's message, once they all have this PodScheduled reason."""
    assert waiting
    await cluster.until(lambda: all(cluster.condition(p).get("reason") == reason for p in waiting))
    return cluster.why_pending(waiting[0])


async def until_failed(cluster, reason, *failing):
    """The first pod's message, once they have all failed, unbound, for this reason."""
    await cluster.until(lambda: all(cluster.phase_of(each) == "Failed" for each in failing))
    for each in failing:
        assert (cluster.pod(each)["status"]["reason"], cluster.node_of(each)) == (reason, None)
    return cluster.pod(failing[0])["status"]["message"]


async def until_event(cluster, action, about=None):
    return (await cluster.until(lambda: cluster.events(about, action=action)))[0]


def uids(objects):
    return set(map(uid_of, objects))


def nodes_of(cluster, placed):
    return sorted(map(cluster.node_of, placed))


def requests_of(placed):
    return placed["spec"]["containers"][0]["resources"].get("requests", {})


def attempt_on(carrier):
    return json.loads(annotations_of(carrier).get("gang-reconciler/attempt", "{}"))


def placeholders_ever(cluster):
    """The UIDs of all placeholders of ours that there have been."""
    return uids(obj for _, _, obj in cluster.history if labels_of(obj).get(PLACEHOLDER) == "true")


def bind_order(cluster):
    """Pods' names, placeholders' too, in the order in which they were bound."""
    seen = (obj for kind, _, obj in cluster.history if kind == "Pod" and "nodeName" in obj["spec"])
    return list({uid_of(obj): name_of(obj) for obj in seen}.values())


def bound_before(cluster, earlier, later):
    order = bind_order(cluster)
    first, second = ([order.index(name_of(each)) for each in some] for some in (earlier, later))
    return max(first) < min(second)

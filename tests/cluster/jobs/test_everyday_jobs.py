"""What people do with Jobs, under the real Job controller. The scenes share one cluster."""

import time

import anyio

from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of
from tests.cluster.jobs.test_requeue import LIMIT, conditions, ever_bound, live
from tests.support.manifests import executors, job, node, pod
from tests.support.operators import GANG, IMPATIENT
from tests.support.queues import configs, queue, queues_yaml

ENDS_AT, INDEX = "gang-reconciler/ends-at", "batch.kubernetes.io/job-completion-index"
TRACKING = "batch.kubernetes.io/job-tracking"
QUEUES = (
    queue("default"),
    queue("owner", guaranteed=1),
    queue("week", properties={"time-limit.max": "7d"}),
    queue("brief", properties={"time-limit.max": "3s"}),
    queue("counted", limits=[{"limit": "each", "users": ["*"], "maxapplications": 2}]),
)


async def own_nodes(cluster, pool, count):
    """Add nodes that fit one pod each, and return what keeps a pod on them."""
    await cluster.create(*(node(f"{pool}-{n}", cpu=1, labels={"pool": pool}) for n in range(count)))
    return {"nodeSelector": {"pool": pool}}


def with_spec(made, **spec):
    return made | {"spec": made["spec"] | spec}


async def until_live(cluster, app, count):
    await cluster.until(lambda: len(live(cluster, app)) == count)
    return live(cluster, app)


async def completes_with_no_failure(cluster, made):
    await cluster.finish(*live(cluster, name_of(made)))
    await cluster.until(lambda: "Complete" in conditions(cluster, name_of(made)))
    assert not (await cluster.get(made))["status"].get("failed")


async def a_preempted_task_of_a_sweep_runs_again_under_a_failure_policy(cluster):
    here = await own_nodes(cluster, "sweep", 3)
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    spec = {"completionMode": "Indexed", "podFailurePolicy": {"rules": [ignore]}}
    sweep = await cluster.create(with_spec(job("sweep", 3, **here), **spec))
    await until_live(cluster, "sweep", 3)
    for turn in range(3):  # by now the controller's back-off would be 40 s
        await cluster.create(pod(f"urgent-{turn}", queue="owner", **here))
        await cluster.finish(f"urgent-{turn}")
        tasks = await until_live(cluster, "sweep", 3)
    assert sorted(labels_of(each)[INDEX] for each in tasks) == ["0", "1", "2"]
    assert len(ever_bound(cluster, "sweep")) == 6
    await completes_with_no_failure(cluster, sweep)


async def a_pod_that_was_untracked_and_then_spared_counts_again(cluster):
    spared = await cluster.create(job("spared", 1, **await own_nodes(cluster, "spared", 1)))
    (task,) = await until_live(cluster, "spared", 1)
    marks = {"gang-reconciler/untracked": uid_of(task)}
    await cluster.patch(task, {"metadata": {"annotations": marks, "finalizers": None}})
    await cluster.until(lambda: cluster.pod(task)["metadata"].get("finalizers") == [TRACKING])
    await completes_with_no_failure(cluster, spared)
    assert len(ever_bound(cluster, "spared")) == 1


async def a_deadline_that_is_raised_lets_the_pod_run_on(cluster):
    here = await own_nodes(cluster, "raised", 1)
    raised = await cluster.create(with_spec(job("raised", 1, **here), activeDeadlineSeconds=10))
    await cluster.until(lambda: cluster.bound("raised"))
    raised = await cluster.patch(raised, {"spec": {"activeDeadlineSeconds": 600}})
    old_end = parse_time(raised["metadata"]["creationTimestamp"]) + 13
    await cluster.until(lambda: time.time() > old_end)
    assert len(live(cluster, "raised")) == 1
    await completes_with_no_failure(cluster, raised)


async def a_resumed_job_is_not_held_to_its_old_start(cluster):
    here = await own_nodes(cluster, "resumed", 1)
    resumed = await cluster.create(with_spec(job("resumed", 1, **here), activeDeadlineSeconds=600))
    await until_live(cluster, "resumed", 1)
    await cluster.patch(resumed, {"spec": {"suspend": True}})
    await cluster.until(lambda: not cluster.pods("resumed"))
    await cluster.patch(resumed, {"spec": {"suspend": False}})
    (second,) = await until_live(cluster, "resumed", 1)
    assert ENDS_AT not in annotations_of(second)
    assert "activeDeadlineSeconds" not in second["spec"]
    await cluster.finish(second)
    await cluster.until(lambda: "Complete" in conditions(cluster, "resumed"))


async def a_gang_ends_once_at_its_queues_limit_and_the_next_gets_its_capacity(cluster):
    here = await own_nodes(cluster, "capped", 2)
    await cluster.create(job("capped", 2, queue="brief", annotations=GANG, backoff_limit=6, **here))
    await cluster.until(lambda: cluster.bound("capped"))
    await cluster.create(job("next", 2, annotations=GANG, **here))
    await until_live(cluster, "next", 2)
    await cluster.until(lambda: conditions(cluster, "capped").get("Failed") == "DeadlineExceeded")
    assert len(ever_bound(cluster, "capped")) == 2


async def a_limit_is_extended_on_request_up_to_a_maximum_in_days(cluster):
    made = job("long", 1, queue="week", **await own_nodes(cluster, "long", 1))
    await cluster.create(made | {"metadata": made["metadata"] | {"annotations": {LIMIT: "1d"}}})
    (task,) = await until_live(cluster, "long", 1)

    def days_left():
        return round((parse_time(annotations_of(cluster.pod(task))[ENDS_AT]) - time.time()) / 86400)

    async def ask(total):
        await cluster.patch(task, {"metadata": {"annotations": {"gang-reconciler/extend": total}}})

    assert days_left() == 1
    await ask("7d")
    (refusal,) = await cluster.until(lambda: cluster.events(task, action="NotExtended"))
    assert "time-limit.max of queue root.week" in refusal["note"]
    await ask("6d")
    await cluster.until(lambda: days_left() == 7)


async def each_plain_job_counts_as_an_application(cluster):
    here = await own_nodes(cluster, "counted", 3)
    for n in range(3):
        await cluster.create(job(f"plain-{n}", 1, app=None, queue="counted", **here))

    def refused():
        pods = (each for each in cluster.pods() if name_of(each).startswith("plain-"))
        return [each for each in pods if "application" in cluster.why_pending(each)]

    await cluster.until(lambda: refused() and len(ever_bound(cluster, "plain-")) == 2)
    first, *_ = await cluster.until(
        lambda: [each for each in cluster.running() if name_of(each).startswith("plain-")]
    )
    await cluster.finish(first)
    await cluster.until(lambda: len(ever_bound(cluster, "plain-")) == 3)


async def the_executors_of_a_dead_driver_get_no_capacity(cluster):
    here = await own_nodes(cluster, "spark", 1)
    marks, role = executors(2, app="spark", **here), {"spark-role": "driver"}
    await cluster.create(pod("driver", app="spark", annotations=marks, labels=role, **here))
    await cluster.until(lambda: len(cluster.pods("spark")) == 3)
    await cluster.create(pod("later", **here))
    await cluster.finish("driver", phase="Failed")
    await cluster.until_running("later")
    await cluster.until(lambda: cluster.condition("driver-exec-1").get("reason") == "JobEnded")


async def a_gang_that_has_lost_a_node_makes_way_and_comes_back_whole(cluster):
    here = await own_nodes(cluster, "spot", 2)
    spot = await cluster.create(job("spot", 2, annotations=GANG, backoff_limit=1, **here))
    lost, survivor = await until_live(cluster, "spot", 2)
    await cluster.patch(survivor, IMPATIENT)
    await cluster.create(pod("waiting", **here))
    await cluster.until(lambda: cluster.why_pending("waiting"))
    await cluster.delete(gone := cluster.node(cluster.node_of(lost)))
    await cluster.delete(lost, grace_seconds=0)
    await cluster.finish("waiting")

    await cluster.create(node(name_of(gone), cpu=1, labels={"pool": "spot"}))
    await until_live(cluster, "spot", 2)
    assert (await cluster.get(spot))["status"]["failed"] == 1  # the pod that was lost


async def test_each_scene_comes_to_its_end(cluster):
    promptly = {"properties": {"preemption.delay": "100ms"}}
    await cluster.create(configs(cluster, queues_yaml(*QUEUES, root=promptly)))
    await cluster.start_scheduler(preemption_retry_seconds=0.5)
    async with anyio.create_task_group() as scenes:
        for scene in (
            a_gang_that_has_lost_a_node_makes_way_and_comes_back_whole,
            a_preempted_task_of_a_sweep_runs_again_under_a_failure_policy,
            a_pod_that_was_untracked_and_then_spared_counts_again,
            a_deadline_that_is_raised_lets_the_pod_run_on,
            a_resumed_job_is_not_held_to_its_old_start,
            a_gang_ends_once_at_its_queues_limit_and_the_next_gets_its_capacity,
            a_limit_is_extended_on_request_up_to_a_maximum_in_days,
            each_plain_job_counts_as_an_application,
            the_executors_of_a_dead_driver_get_no_capacity,
        ):
            scenes.start_soon(scene, cluster)

"""The ConfigMaps change under a running scheduler. No webhook is in the way here."""

import base64
import gzip

from tests.support.invariants import KNOWN_INVALID
from tests.support.manifests import pod, pods
from tests.support.queues import configs, queue, queues_yaml, recorded_queue

OVERPROMISED = queues_yaml(
    queue("a", queue("x", guaranteed=8), queue("y", guaranteed=8), guaranteed=10)
)


async def edit(cluster, text, *, valid=True, **other_keys):
    """Returns the event that says how it went."""
    outcome = "ConfigApplied" if valid else "ConfigRefused"
    reported = {each["metadata"]["resourceVersion"] for each in cluster.events(reason=outcome)}
    changes = {
        "metadata": {"annotations": {KNOWN_INVALID: None if valid else "true"}},
        "data": {"queues.yaml": text, **other_keys},
    }
    await cluster.patch(configs(cluster, ""), changes)
    news = await cluster.until(
        lambda: [
            e
            for e in cluster.events(reason=outcome)
            if e["metadata"]["resourceVersion"] not in reported
        ]
    )
    return news[-1]


async def start(cluster, *tree):
    await cluster.add_nodes(1)
    await cluster.create(configs(cluster, queues_yaml(*tree)))
    scheduler = await cluster.start_scheduler()
    await cluster.until(lambda: cluster.events(reason="ConfigApplied"))
    return scheduler


async def limit_is_one(cluster, prefix):
    await cluster.create(pod(prefix, cpu=2, queue="a"))
    assert "of 1 in use" in await cluster.until(lambda: cluster.why_pending(prefix))


async def test_a_good_change_takes_effect_and_is_announced(cluster):
    scheduler = await start(cluster, queue("a", max=1))
    await limit_is_one(cluster, "p")
    event = await edit(cluster, queues_yaml(queue("a", max=2)))
    await cluster.until_running("p")
    assert event["regarding"]["name"] == "yunikorn-configs"
    assert await scheduler.metric("reconciler_config_valid") == 1


async def test_a_bad_change_is_reported_and_the_last_good_config_outlives_a_restart(cluster):
    scheduler = await start(cluster, queue("a", max=1))
    event = await edit(cluster, OVERPROMISED, valid=False)
    assert event["type"] == "Warning"
    assert "stays in force" in event["note"]
    assert "root.a" in event["note"]
    await limit_is_one(cluster, "before")

    await scheduler.terminate()
    successor = await cluster.start_scheduler()
    await limit_is_one(cluster, "after")
    assert await successor.metric("reconciler_config_valid") == 0


async def test_a_config_that_vanishes_stays_in_force_and_an_empty_one_means_the_default(cluster):
    scheduler = await start(cluster, queue("a", max=1))
    await cluster.delete(configs(cluster, ""))
    await cluster.until(lambda: cluster.events(reason="ConfigGone"))
    await scheduler.terminate()
    await cluster.start_scheduler()
    await limit_is_one(cluster, "p")

    await cluster.create(configs(cluster, "") | {"data": {}})
    await cluster.until_running("p")
    assert recorded_queue(cluster.pod("p")) == f"root.{cluster.namespace}"


async def test_with_no_good_config_it_stays_up_binds_nothing_and_says_why(cluster):
    await cluster.add_nodes(1)
    bad = configs(cluster, OVERPROMISED)
    bad["metadata"]["annotations"] = {KNOWN_INVALID: "true"}
    await cluster.create(bad, pod("p", queue="a"))
    await cluster.start_scheduler()
    assert "no valid queue config" in await cluster.until(lambda: cluster.why_pending("p"))
    (event,) = await cluster.until(lambda: cluster.events(reason="ConfigRefused"))
    assert "nothing is scheduled" in event["note"]

    await edit(cluster, queues_yaml(queue("a")))
    await cluster.until_running("p")


async def test_gzipped_overrides_win_over_the_defaults_key_by_key(cluster):
    await cluster.add_nodes(1)
    paused = {"reconciler.pauseBinding": "true"}
    defaults = configs(cluster, queues_yaml(queue("a")), name="yunikorn-defaults", **paused)
    packed = base64.b64encode(gzip.compress(queues_yaml(queue("a", max=1)).encode())).decode()
    overrides = configs(cluster, "") | {"data": {}, "binaryData": {"queues.yaml.gz": packed}}
    await cluster.create(defaults, overrides, pod("p", cpu=2, queue="a"))
    await cluster.start_scheduler()
    await cluster.until(lambda: "paused" in cluster.why_pending("p"))

    await cluster.patch(overrides, {"data": {"reconciler.pauseBinding": "false"}})
    await cluster.until(lambda: "0 of 1 in use" in cluster.why_pending("p"))


async def test_pods_of_a_queue_removed_during_an_outage_still_count_on_their_node(cluster):
    scheduler = await start(cluster, queue("a"), queue("b"))
    await cluster.create(*pods("a", 3, cpu=2, queue="a"))
    await cluster.until(lambda: len(cluster.running()) == 3)
    await scheduler.terminate()
    await cluster.patch(configs(cluster, ""), {"data": {"queues.yaml": queues_yaml(queue("b"))}})
    await cluster.start_scheduler()
    await cluster.create(pod("b", cpu=4, queue="b"))
    assert "most free on one node is 2" in await cluster.until(lambda: cluster.why_pending("b"))
    assert [recorded_queue(each) for each in cluster.running()] == ["root.a"] * 3


async def test_a_queue_takes_no_new_work_while_removed_and_is_whole_again_once_restored(cluster):
    await start(cluster, queue("TeamA"))
    await cluster.create(pod("running", app="one", queue="root.TeamA"))
    await cluster.until_running("running")
    await edit(cluster, queues_yaml(queue("TeamA"), queue("unrelated")))
    await cluster.create(pod("after-reload", app="two", queue="root.TeamA"))
    await cluster.until_running("after-reload")

    await edit(cluster, queues_yaml(queue("unrelated")))
    await cluster.create(pod("while-removed", app="three", queue="root.TeamA"))
    await cluster.until(lambda: cluster.phase_of("while-removed") == "Failed")

    await edit(cluster, queues_yaml(queue("TeamA")))
    await cluster.finish("running", "after-reload")
    await cluster.create(pod("restored", app="four", queue="root.TeamA"))
    await cluster.until_running("restored")
    assert recorded_queue(cluster.pod("restored")) == "root.teama"

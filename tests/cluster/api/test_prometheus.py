import json
import os
import re
import shutil
from pathlib import Path

import aiohttp
import anyio
import pytest
import yaml

from reconciler.sandbox.process import LOOPBACK, Process, free_port
from tests.support.manifests import config_map, gang_job, pod

FILES = Path(__file__).parents[3] / "helm" / "files"
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {fairshare.half-life: 1d}
        queues:
          - {name: ml, resources: {guaranteed: {vcore: 2}, max: {vcore: 4}}}
"""
VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$queue": ".*", "$resource": "vcore"}


@pytest.fixture(scope="module", autouse=True)
def _installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("No prometheus and promtool on PATH. Debian's package `prometheus` has both.")


def alerts():
    (group,) = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def panel_queries():
    panels = json.loads((FILES / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    return [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], each) for each in queries]


async def test_prometheus_scrapes_two_replicas_and_every_query_has_data(cluster):
    namespace = cluster.scheduler_namespace
    await cluster.create(
        config_map("yunikorn-configs", {"queues.yaml": QUEUES}, namespace=namespace)
    )
    await cluster.add_nodes(2)
    replicas = [await cluster.start_scheduler(), await cluster.start_scheduler()]
    targets = [replica.url.removeprefix("http://") for replica in replicas]
    config, address = cluster.directory / "prometheus.yaml", f"{LOOPBACK}:{free_port()}"
    scrape = {"job_name": "scheduler", "static_configs": [{"targets": targets}]}
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))
    options = {
        "config.file": config,
        "storage.tsdb.path": cluster.directory / "tsdb",
        "web.listen-address": address,
    }
    command = [
        shutil.which("prometheus"),
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    prometheus = Process("prometheus", command, cluster.directory / "prometheus.log")

    async def values(query):
        url = f"http://{address}/api/v1/query"
        try:
            async with aiohttp.request("GET", url, params={"query": query}) as reply:
                result = (await reply.json())["data"]["result"]
        except aiohttp.ClientError:  # it is still starting
            return []
        return [float(each["value"][1]) for each in result]

    async def until_equal(query, expected):
        async def equal():
            return await values(query) == [expected]

        await cluster.until(equal, timeout=60)

    try:
        await cluster.create(gang_job("training", 3, queue="root.ml"))
        await cluster.until(lambda: len(cluster.running("training")) == 3)
        await cluster.create(pod("late", cpu=2, queue="root.ml"))

        await until_equal('sum(reconciler_pending_pods{reason="OverQuota"})', 1)
        await until_equal("count(rate(reconciler_faults_total[1m]))", 2)
        await until_equal("count(rate(reconciler_usage_resource_seconds_total[1m]))", 1)
        once_each = {
            "reconciler_leader": 1,
            "reconciler_pods_bound_total": 3,
            "reconciler_pod_wait_seconds_count": 3,
            "reconciler_gang_wait_seconds_count": 1,
            'yunikorn_scheduler_container_allocation_attempt_total{state="allocated"}': 3,
            'yunikorn_scheduler_application_submission_total{result="accepted"}': 2,
            'yunikorn_scheduler_application_total{state="running"}': 1,
            'yunikorn_scheduler_node{state="active"}': 2,
            "yunikorn_scheduler_vcore_node_usage_total": 2,
            'yunikorn_root_ml_queue_container{state="allocated"}': 3,
            'yunikorn_queue_resource{queue="root.ml",resource="vcore",state="allocated"}': 3000,
            'yunikorn_queue_resource{queue="root",resource="vcore",state="pending"}': 2000,
        }
        assert {each: await values(f"sum({each})") for each in once_each} == {
            each: [value] for each, value in once_each.items()
        }
        assert [query for query in panel_queries() if not await values(query)] == []
        watched = set(re.findall(r"reconciler_\w+", " ".join(alerts().values())))
        assert [name for name in watched if not await values(name)] == []
        assert await values(alerts()["ReconcilerNoLeader"]) == []
    finally:
        prometheus.kill()


LAG = "reconciler_event_loop_lag_seconds_bucket"
ANSWERED = 'reconciler_api_requests_total{outcome="ok"}'
STEADY, RISING = "0x30", "0+1x30"
# For each alert: its series by the minute, first in a healthy cluster and then in a sick one.
SERIES = {
    "ReconcilerNoLeader": {"reconciler_leader": ("1x30", STEADY)},
    "ReconcilerLeaderFlapping": {"reconciler_leader": ("0x20 1x10", "0 1 " * 16)},
    "ReconcilerConfigRefused": {"reconciler_config_valid": ("1x27 0x3", STEADY)},
    "ReconcilerSchedulingHalted": {
        'reconciler_pending_pods{reason="NoValidConfig"}': (STEADY, "5x30"),
        'reconciler_pending_pods{reason="OverQuota"}': ("5x30", "5x30"),
    },
    "ReconcilerBindingsFailing": {
        'reconciler_pending_pods{reason="SchedulerError"}': ("0x25 1x5", "1x30")
    },
    "ReconcilerApiErrors": {
        ANSWERED: ("0+100x30", "0+100x30"),
        'reconciler_api_requests_total{outcome="refused"}': ("0+50x30", STEADY),
        'reconciler_api_requests_total{outcome="unknown"}': (RISING, "0+20x30"),
    },
    "ReconcilerEventLoopLag": {
        LAG + '{le="1.0"}': ("0+60x30", "0+30x30"),
        LAG + '{le="2.5"}': ("0+60x30", "0+60x30"),
        LAG + '{le="+Inf"}': ("0+60x30", "0+60x30"),
    },
    "ReconcilerFaults": {"reconciler_faults_total": ("3x30", RISING)},
    "ReconcilerForeignBinds": {"reconciler_foreign_binds_total": ("3x30", RISING)},
    "ReconcilerGangsTimingOut": {"reconciler_gangs_timed_out_total": ("0x15 1x15", RISING)},
    "ReconcilerGangsBelowMinimum": {"reconciler_gangs_below_minimum": ("0x25 1x5", "1x30")},
    "ReconcilerAccountsAtRisk": {"reconciler_account_faults_total": ("3x30", RISING)},
    "ReconcilerEventsDropped": {"reconciler_events_dropped_total": (STEADY, RISING)},
}


async def test_each_alert_fires_for_its_fault_and_not_otherwise(tmp_path):
    def case(alert, sick):
        firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
        expected = [{"labels": "{}", "value": 1}] if sick else []
        return {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": both[sick].strip()}
                for name, both in SERIES[alert].items()
            ],
            "promql_expr_test": [{"expr": firing, "eval_time": "30m", "exp_samples": expected}],
        }

    cases = [case(alert, sick) for alert in alerts() for sick in (False, True)]
    file = tmp_path / "cases.yaml"
    file.write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": cases}))
    done = await anyio.run_process(["promtool", "test", "rules", file], check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()

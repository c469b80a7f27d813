"""A busy period on a real control plane, recorded through a crash and two lost watches.

The recorder has exactly the rights that it prints, and the API server keeps an audit log.
"""

import random
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path

import anyio
import yaml

from bench.report import progress
from bench.stage import NAMESPACE, BenchError
from reconciler.kube.api import Api, Json
from reconciler.kube.connection import connect
from reconciler.kube.kinds import CONFIG_MAPS, JOBS, NODES, PODS
from reconciler.model import keys
from reconciler.recording.rbac import NAME as ACCOUNT
from reconciler.sandbox.control_plane import ControlPlane, control_plane
from reconciler.sandbox.kubelet import Kubelet
from reconciler.sandbox.process import Process
from reconciler.sandbox.replica import ReplicaProcess
from tests.support import manifests
from tests.support.commands import reconciler
from tests.support.proxy import FaultProxy, fault_proxy
from tests.support.queues import queue, queues_yaml, submitted_by

RECORDING, AUDIT_LOG, QUEUES = "recording.jsonl", "audit.log", "queues.yaml"
RECORDER = f"system:serviceaccount:{NAMESPACE}:{ACCOUNT}"

_MODEL = "nvidia.com/gpu.product"
_NODES = 8
_SECONDS_APART = 4.5  # between jobs, on average, which asks for more GPUs than there are
_ARRIVALS = 0.75  # of the period. In the rest the backlog drains, so that every wait has an end.
_OUTAGE_SECONDS = 20
_TEAMS = {"vision": 48, "speech": 32, "infra": 32}  # the most GPUs of each
_AUDITED = [
    {"level": "Metadata", "resources": [{"resources": ["pods/binding"]}]},
    {"level": "Metadata", "users": [RECORDER]},
]


class Scheduler(StrEnum):
    KUBE = "kube-scheduler"
    OURS = "gang-reconciler"


async def record_run(scheduler: Scheduler, seconds: float, seed: int, folder: Path) -> None:
    """Leave the recording, the audit log and the queue config in the folder."""
    _prepare(folder)
    flags = {"audit_policy_file": folder / "audit.yaml", "audit_log_path": folder / AUDIT_LOG}
    with tempfile.TemporaryDirectory(prefix="gang-reconciler-bench-") as directory:
        async with (
            control_plane(Path(directory), controllers=True, device_gates=False, **flags) as plane,
            connect(plane.kubeconfig) as connection,
            connection.client() as api,
            fault_proxy(plane) as proxy,
            anyio.create_task_group() as tasks,
        ):
            await tasks.start(Kubelet(api).run)
            for number in range(_NODES):
                await api.create(NODES.path(), _node(number))
            async with _scheduling(scheduler, plane, api, folder) as name:
                recorder = _Recorder(await _kubeconfig(plane, proxy), folder)
                await recorder.start()
                steps = [*_submissions(api, name, seconds, seed)]
                steps += _incidents(api, proxy, recorder, seconds)
                await _play(steps, seconds)
                await recorder.stop()
            tasks.cancel_scope.cancel()


Step = tuple[float, Callable[[], Awaitable[object]]]


class _Recorder:
    def __init__(self, kubeconfig: Path, folder: Path) -> None:
        self._kubeconfig, self._folder, self._starts = kubeconfig, folder, 0

    async def start(self) -> None:
        self._starts += 1
        self._process = process = Process(
            "the recorder",
            [sys.executable, "-m", "reconciler", "record", self._folder / RECORDING],
            self._folder / "recorder.log",
            {"KUBECONFIG": str(self._kubeconfig)},
        )

        async def has_listed() -> bool:
            return process.log().count("Recording ") == self._starts

        await process.until(has_listed, "recording", 120)

    async def crash(self) -> None:
        self._process.kill()
        await anyio.sleep(_OUTAGE_SECONDS)
        await self.start()

    async def stop(self) -> None:
        if await self._process.terminate():
            raise BenchError(f"The recorder has failed:\n{self._process.log_tail()}")


def _prepare(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (RECORDING, AUDIT_LOG, "recorder.log"):
        (folder / name).unlink(missing_ok=True)
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": _AUDITED}
    (folder / "audit.yaml").write_text(yaml.safe_dump(policy))
    teams = (queue(name, max={manifests.GPU: most}) for name, most in _TEAMS.items())
    (folder / QUEUES).write_text(queues_yaml(*teams))


@asynccontextmanager
async def _scheduling(
    scheduler: Scheduler, plane: ControlPlane, api: Api, folder: Path
) -> AsyncIterator[str]:
    """Run it, and yield the name by which pods ask for it."""
    if scheduler is Scheduler.KUBE:
        async with plane.kube_scheduler():
            yield "default-scheduler"
        return
    config = {QUEUES: await anyio.Path(folder / QUEUES).read_text()}
    await api.create(CONFIG_MAPS.path(NAMESPACE), manifests.config_map("yunikorn-configs", config))
    replica = ReplicaProcess("replica", plane.kubeconfig, folder, namespace=NAMESPACE)
    try:
        await replica.until_leader(120)
        yield "yunikorn"
    finally:
        replica.kill()


async def _kubeconfig(plane: ControlPlane, proxy: FaultProxy) -> Path:
    await plane.kubectl("create", "-f", "-", stdin=(await reconciler("record", "--print-rbac")).out)
    token = (await plane.kubectl("create", "token", ACCOUNT, "--duration=24h")).strip()
    return plane.write_kubeconfig(plane.directory / "recorder", port=proxy.port, token=token)


def _node(number: int) -> Json:
    labels = {_MODEL: "A100" if number < _NODES // 2 else "H100"}
    made: Json = manifests.node(f"node-{number}", cpu=64, memory="512Gi", gpus=8, labels=labels)
    return made


def _submissions(api: Api, scheduler: str, seconds: float, seed: int) -> Iterator[Step]:
    """Lone pods, gangs and sweeps, of which half have a time limit."""
    rng, at, number = random.Random(seed), 0.0, 0
    while (at := at + rng.expovariate(1 / _SECONDS_APART)) < _ARRIVALS * seconds:
        number, team, run = number + 1, rng.choice([*_TEAMS]), round(rng.uniform(20, 120), 1)
        limit = {keys.TIME_LIMIT: f"{round(run * 1.5)}s"} if rng.random() < 0.5 else {}
        fields = {
            "queue": f"root.{team}",
            "annotations": submitted_by(f"{team}-{rng.randint(1, 3)}", team) | limit,
            "run_seconds": run,
            "schedulerName": scheduler,
        }
        name, sort = f"job-{number}", rng.random()
        if sort < 0.5:
            obj = manifests.pod(name, gpus=rng.randint(1, 2), **fields)
        elif sort < 0.65:
            obj = manifests.pod(name, gpus=8, nodeSelector={_MODEL: "H100"}, **fields)
        elif sort < 0.9:
            obj = manifests.gang_job(name, rng.randint(2, 4), gpus=4, **fields)
        else:
            obj = manifests.job(name, 3, completions=6, gpus=1, **fields | {"run_seconds": run / 2})
        if obj["kind"] == "Job":
            obj["spec"]["ttlSecondsAfterFinished"] = 60
        yield at, partial(api.create, (JOBS if obj["kind"] == "Job" else PODS).path(NAMESPACE), obj)


def _incidents(api: Api, proxy: FaultProxy, recorder: _Recorder, seconds: float) -> list[Step]:
    async def lose_watch(*, for_good: bool) -> None:
        with proxy.silence_watches(only_open=True):
            await anyio.sleep(_OUTAGE_SECONDS)
            proxy.expire_watches(PODS) if for_good else proxy.cut_watches()

    async def drain() -> None:
        await api.patch(NODES.path(name="node-0"), {"spec": {"unschedulable": True}})
        running = {"fieldSelector": "spec.nodeName=node-0,status.phase=Running"}
        while (await api.get(PODS.path(), running))["items"]:  # noqa: ASYNC110
            await anyio.sleep(5)
        await api.delete(NODES.path(name="node-0"))

    return [
        (0.25 * seconds, partial(api.create, NODES.path(), _node(_NODES))),
        (0.35 * seconds, recorder.crash),
        (0.50 * seconds, partial(lose_watch, for_good=False)),
        (0.60 * seconds, drain),
        (0.75 * seconds, partial(lose_watch, for_good=True)),
    ]


async def _play(steps: list[Step], seconds: float) -> None:
    began = time.monotonic()
    async with anyio.create_task_group() as tasks:
        for number, (at, step) in enumerate(sorted(steps, key=lambda each: each[0]), 1):
            await anyio.sleep(began + at - time.monotonic())
            tasks.start_soon(step)
            if not number % 50:
                progress(f"{number} of {len(steps)} steps")
        await anyio.sleep(began + seconds - time.monotonic())
        tasks.cancel_scope.cancel()

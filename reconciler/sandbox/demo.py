"""The demo: the example gangs run, although the leader is killed while it holds placeholders."""

import logging
import shlex
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import anyio
import structlog
import yaml
from rich.console import Console

from reconciler.kube.connection import NoCredentials
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import LEASES, PODS
from reconciler.kube.watch import Reflector
from reconciler.model.json import Json
from reconciler.model.keys import RECORDED_QUEUE
from reconciler.sandbox.backfill_scene import show_backfill
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, group_of, node_of
from reconciler.sandbox.kubelet import Kubelet
from reconciler.sandbox.narration import console, heading, say, show_table
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.objects import Change, annotations_of, uid_of
from reconciler.sandbox.process import POLL_SECONDS
from reconciler.sandbox.rack_scene import show_racks
from reconciler.sandbox.replica import ReplicaProcess
from reconciler.sandbox.requeue_scene import show_requeue
from reconciler.sandbox.stage import (
    NODE_COUNT,
    NODE_SIZE,
    RACK_SIZE,
    Stage,
    packaged,
    read_manifests,
)
from reconciler.sandbox.webhook_scene import show_webhooks, until_webhooks_answer
from reconciler.sandbox.window_scene import show_window

LEASE_SECONDS = 3
STEP_SECONDS = 60
PREEMPTION_DELAY = "2s"

OpenStage = Callable[[Path], AbstractAsyncContextManager[Stage]]
"""Is given a folder for its logs."""


async def run_demo(open_stage: OpenStage, *, keep: bool, scenes: bool) -> int:
    """Run the demo, and return the exit code. Without `scenes` the cluster stays empty."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    directory = Path(tempfile.mkdtemp(prefix="gang-reconciler-demo-"))
    shown = False
    stopped_by = 0
    failures: list[Exception] = []

    async def stop_on_signal(signals: AsyncIterator[signal.Signals]) -> None:
        nonlocal stopped_by
        stopped_by = await anext(signals)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(stop_on_signal, signals)
                async with open_stage(directory) as stage, _playing(stage, directory) as demo:
                    await (demo.show() if scenes else demo.set_up())
                    shown = True
                    if keep:
                        await demo.stay()
                tasks.cancel_scope.cancel()
        except* (SandboxError, ApiError, NoCredentials) as group:
            failures += _leaves(group)

    if failures:
        _report_failure(failures, directory)
        return 1
    shutil.rmtree(directory)
    console.print("\nThe demo is stopped and removed.", style="dim")
    if shown and not keep:
        console.print(
            "To look around in the dashboard, keep it up: add --keep, or make demo ARGS=--keep",
            soft_wrap=True,
        )
    return 0 if shown else 128 + stopped_by


def _report_failure(failures: list[Exception], directory: Path) -> None:
    errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    for failure in failures:
        errors.print(f"The demo failed: {failure}", style="red")
    if any(directory.iterdir()):
        errors.print(f"Its logs are in {directory}")
    else:
        directory.rmdir()


def _leaves(error: Exception) -> list[Exception]:
    if isinstance(error, ExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


@asynccontextmanager
async def _playing(stage: Stage, directory: Path) -> AsyncIterator["Demo"]:
    demo = Demo(stage, directory)
    try:
        async with anyio.create_task_group() as tasks:
            await tasks.start(demo.kubelet.run)
            pods = Reflector(stage.api, PODS, demo.evidence.pods, namespace=stage.namespace)
            tasks.start_soon(pods.run)
            yield demo
            tasks.cancel_scope.cancel()
    finally:
        demo.kill_replicas()


class _KubeletOf(Kubelet):
    """Leaves the pods of real nodes to their own kubelets."""

    def __init__(self, stage: Stage, executors_may_start: anyio.Event) -> None:
        super().__init__(stage.api, executors_may_start=executors_may_start)
        self._stage = stage

    def _note_pod(self, change: Change, pod: Json) -> None:
        if self._stage.simulates(pod):
            super()._note_pod(change, pod)


class Demo:
    def __init__(self, stage: Stage, directory: Path) -> None:
        self._stage, self._directory = stage, directory
        self._replicas: list[ReplicaProcess] = []
        # The executors wait for the failover, however slow the machine.
        self._failed_over = anyio.Event()
        self.kubelet = _KubeletOf(stage, self._failed_over)
        self.evidence = Evidence()

    async def set_up(self) -> None:
        await self._add_nodes()
        await self._add_queues()
        await self._start_replicas()

    async def show(self) -> None:
        await self.set_up()
        leader, standby = self._replicas
        await show_webhooks(self._stage, leader)
        await show_racks(self._stage, self.evidence, self._until)
        await show_requeue(self._stage, self.evidence, leader, self._until)
        await self._submit_examples()
        await self._fail_over(leader, standby)
        await self._start_executors()
        await show_backfill(self._stage, self.evidence, standby, self._until)
        await show_window(self._stage, self.evidence, standby, self._until)

    async def stay(self) -> None:
        survivor = self._replicas[-1]
        if any(replica.exit_code is not None for replica in self._replicas):
            await self._start_replica().until_ready()
        heading("The cluster stays up, with two replicas")
        _show_dashboard(survivor)
        say("In another terminal:")
        for line in (
            f"export KUBECONFIG={shlex.quote(str(self._stage.kubeconfig))}",
            *self._stage.shell_lines,
            f"kubectl get pods -o wide --namespace {self._stage.namespace}",
        ):
            say(line, style="cyan")
        say(f"The logs are in {self._directory}. Press Ctrl-C to stop.")
        await anyio.sleep_forever()

    def kill_replicas(self) -> None:
        for replica in self._replicas:
            replica.kill()

    async def _add_nodes(self) -> None:
        await self._stage.add_nodes()
        version = (await self._stage.api.get("/version"))["gitVersion"]
        say(
            f"Kubernetes {version}, with {NODE_COUNT} simulated nodes of {NODE_SIZE[GPU]} GPUs, "
            f"{RACK_SIZE} to a rack."
        )

    async def _add_queues(self) -> None:
        config = packaged("examples") / "queues" / "yunikorn-configs.yaml"
        [manifest] = read_manifests(config)
        queues = yaml.safe_load(manifest["data"]["queues.yaml"])
        queues["partitions"][0]["queues"][0]["properties"] = {"preemption.delay": PREEMPTION_DELAY}
        manifest["data"]["queues.yaml"] = yaml.safe_dump(queues, sort_keys=False)
        manifest["metadata"]["namespace"] = self._stage.scheduler_namespace
        await self._stage.create([manifest])
        say(
            f"The teams' queues come from examples/queues/{config.name}, with a "
            f"preemption.delay of {PREEMPTION_DELAY}."
        )

    async def _start_replicas(self) -> None:
        heading("Starting two scheduler replicas")
        leader = self._start_replica()
        await leader.until_leader()
        standby = self._start_replica()
        await standby.until_ready()
        if self._stage.has_webhooks:
            await until_webhooks_answer(self._stage, leader)
        say(f"{leader.name} leads, as {await self._lease_holder()}. {standby.name} stands by.")
        _show_dashboard(standby)

    async def _submit_examples(self) -> None:
        heading("Submitting the examples")
        examples = read_manifests(*sorted(packaged("examples").glob("*.yaml")))
        self.evidence.expect(await self._stage.create(examples))
        await self._until(self.evidence.only_executors_are_missing, "the gangs to start")
        self._show_gangs()
        say("The Spark executors do not exist yet, so placeholders hold their room:")
        _show_placeholders(self.evidence.placeholders())

    async def _fail_over(self, leader: ReplicaProcess, standby: ReplicaProcess) -> None:
        heading(f"Killing the leader: kill -9 {leader.pid}")
        old_holder = await self._lease_holder()
        if not await leader.is_leader():
            raise SandboxError(f"{leader.name} lost the Lease before it was killed.")
        self.evidence.note_kill()
        leader.kill()
        killed_at = anyio.current_time()
        await standby.until_leader()
        seconds = anyio.current_time() - killed_at
        holder = await self._lease_holder()
        if holder == old_holder:
            raise SandboxError(f"{standby.name} says it leads, but the Lease is still {holder}'s.")
        self._check()
        say(f"After {seconds:.1f} s {standby.name} holds the Lease, as {holder}.")
        say("The placeholders are the very same pods:")
        _show_placeholders(self.evidence.placeholders())

    async def _start_executors(self) -> None:
        heading("The Spark driver creates its executors")
        self._failed_over.set()
        await self._until(self.evidence.all_gangs_ran, "the executors to take their places")
        self._show_gangs()
        say(
            f"All {len(self.evidence.gang_sizes)} gangs ran. The new leader adopted all "
            f"{len(self.evidence.held)} placeholders, added none, and gave their nodes to the "
            "executors.",
            style="bold green",
        )

    def _start_replica(self) -> ReplicaProcess:
        stage = self._stage
        replica = ReplicaProcess(
            f"replica-{len(self._replicas) + 1}",
            stage.replica_kubeconfig,
            self._directory,
            stage.environment,
            lease_seconds=LEASE_SECONDS,
            **stage.settings_for_new_replica(),
        )
        self._replicas.append(replica)
        return replica

    async def _lease_holder(self) -> str:
        path = LEASES.path(self._stage.scheduler_namespace, self._stage.scheduler_name)
        return str((await self._stage.api.get(path))["spec"].get("holderIdentity"))

    async def _until(self, condition: Callable[[], bool], what: str) -> None:
        with anyio.move_on_after(STEP_SECONDS):
            while not condition():
                self._check()
                await anyio.sleep(POLL_SECONDS)
            self._check()
            return
        self._show_gangs()
        raise SandboxError(f"it waited {STEP_SECONDS} s in vain for {what}.")

    def _check(self) -> None:
        faults = self.evidence.faults() + [
            f"the kubelet failed {pod} with {rejection.reason}"
            for pod, rejection in self.kubelet.rejections.items()
        ]
        if faults:
            raise SandboxError("; ".join(faults) + ".")

    def _show_gangs(self) -> None:
        show_table(
            ("Gang", "Queue", "Started", "Nodes"),
            (
                (
                    gang,
                    _queues_of(self.evidence.members(gang)),
                    f"{self.evidence.started(gang)} of {size}",
                    " ".join(node_of(pod) or "-" for pod in self.evidence.members(gang)),
                )
                for gang, size in self.evidence.gang_sizes.items()
            ),
        )


def _queues_of(pods: list[Json]) -> str:
    recorded = {annotations_of(pod).get(RECORDED_QUEUE, "") for pod in pods}
    return " ".join(sorted(filter(None, recorded))) or "-"


def _show_dashboard(replica: ReplicaProcess) -> None:
    say(f"The dashboard is at {replica.url}/", style="cyan")


def _show_placeholders(pods: list[Json]) -> None:
    show_table(
        ("Placeholder UID", "Task group", "Node"),
        ((uid_of(pod), group_of(pod), node_of(pod)) for pod in pods),
    )

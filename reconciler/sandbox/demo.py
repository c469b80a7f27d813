"""The demo: the example gangs run, although the leader is killed while it holds placeholders."""

import json
import logging
import shlex
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import structlog
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from reconciler.kube.api import Api
from reconciler.kube.connection import connect
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import LEASES, NODES, PODS
from reconciler.kube.watch import Mirror
from reconciler.model.json import Json
from reconciler.model.keys import RECORDED_QUEUE
from reconciler.sandbox.control_plane import ControlPlane, control_plane
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, group_of, node_of
from reconciler.sandbox.kubelet import Kubelet
from reconciler.sandbox.nodes import GPU, ready_node
from reconciler.sandbox.objects import annotations_of, uid_of
from reconciler.sandbox.process import POLL_SECONDS
from reconciler.sandbox.provisioner import Provisioner
from reconciler.sandbox.replica import Replica

NODE_COUNT = 4
NODE_SIZE = {"cpu": 64, "memory": "512Gi", GPU: 8}
SETTINGS = {"namespace": "default", "scheduler_name": "yunikorn", "lease_seconds": 3}
STEP_SECONDS = 60

console = Console(markup=False, highlight=False)


def examples_folder() -> Path:
    """A wheel carries the examples beside this file; a checkout has them at its top."""
    packaged = Path(__file__).with_name("examples")
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "examples"


async def run_demo(keep: bool) -> int:
    """Run the demo, and return the exit code."""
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
                async with _staged(directory) as demo:
                    await demo.show()
                    shown = True
                    if keep:
                        await demo.stay()
                tasks.cancel_scope.cancel()
        except* (SandboxError, ApiError) as group:
            failures += _leaves(group)

    if failures:
        _report_failure(failures, directory)
        return 1
    shutil.rmtree(directory)
    console.print("\nThe sandbox is stopped and removed.", style="dim")
    if shown and not keep:
        console.print(
            "To look around in the dashboard, keep it up: make demo ARGS=--keep, "
            "or reconciler demo --keep",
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
async def _staged(directory: Path) -> AsyncIterator["Demo"]:
    _heading("Starting etcd, kube-apiserver and kube-controller-manager on loopback")
    async with AsyncExitStack() as stack:
        plane = await stack.enter_async_context(control_plane(directory))
        connection = await stack.enter_async_context(connect(plane.kubeconfig))
        api = await stack.enter_async_context(connection.client())
        tasks = await stack.enter_async_context(anyio.create_task_group())
        demo = Demo(plane, api)
        stack.callback(demo.kill_replicas)
        await tasks.start(demo.kubelet.run)
        await tasks.start(Provisioner(api).run)
        tasks.start_soon(Mirror(api, PODS, demo.evidence.pods).run)
        yield demo
        tasks.cancel_scope.cancel()


class Demo:
    def __init__(self, plane: ControlPlane, api: Api) -> None:
        self._plane = plane
        self._api = api
        self._replicas: list[Replica] = []
        # The executors wait for the failover, however slow the machine.
        self._failed_over = anyio.Event()
        self.kubelet = Kubelet(api, executors_may_start=self._failed_over)
        self.evidence = Evidence()

    async def show(self) -> None:
        await self._add_nodes()
        await self._add_queues()
        leader, standby = await self._start_replicas()
        await self._submit_examples()
        await self._fail_over(leader, standby)
        await self._start_executors()

    async def stay(self) -> None:
        survivor = self._replicas[-1]
        await self._start_replica().until_ready()
        _heading("The sandbox stays up, with two replicas")
        _show_dashboard(survivor)
        _say("In another terminal:")
        for line in (
            f"export KUBECONFIG={shlex.quote(str(self._plane.kubeconfig))}",
            f'export PATH={shlex.quote(str(self._plane.binaries))}:"$PATH"',
            "kubectl get pods -o wide",
        ):
            _say(line, style="cyan")
        _say(f"The logs are in {self._plane.directory}. Press Ctrl-C to stop.")
        await anyio.sleep_forever()

    def kill_replicas(self) -> None:
        for replica in self._replicas:
            replica.kill()

    async def _add_nodes(self) -> None:
        for number in range(NODE_COUNT):
            await self._api.create(NODES.path(), ready_node(f"gpu-{number}", NODE_SIZE))
        version = (await self._api.get("/version"))["gitVersion"]
        _say(f"Kubernetes {version}, with {NODE_COUNT} simulated nodes of {NODE_SIZE[GPU]} GPUs.")

    async def _add_queues(self) -> None:
        config = examples_folder() / "queues" / "yunikorn-configs.yaml"
        await self._plane.kubectl("apply", f"--namespace={SETTINGS['namespace']}", "-f", config)
        _say(f"The teams' queues come from {config.relative_to(examples_folder().parent)}.")

    async def _start_replicas(self) -> tuple[Replica, Replica]:
        _heading("Starting two scheduler replicas")
        leader = self._start_replica()
        await leader.until_leader()
        standby = self._start_replica()
        await standby.until_ready()
        _say(f"{leader.name} leads, as {await self._lease_holder()}. {standby.name} stands by.")
        _show_dashboard(standby)
        return leader, standby

    async def _submit_examples(self) -> None:
        _heading("Submitting the examples")
        applied = await self._plane.kubectl("apply", "-f", examples_folder(), "-o", "json")
        self.evidence.expect(json.loads(applied)["items"])
        await self._until(self.evidence.only_executors_are_missing, "the gangs to start")
        self._show_gangs()
        _say("The Spark executors do not exist yet, so placeholders hold their room:")
        _show_placeholders(self.evidence.placeholders())

    async def _fail_over(self, leader: Replica, standby: Replica) -> None:
        _heading(f"Killing the leader: kill -9 {leader.pid}")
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
        _say(f"After {seconds:.1f} s {standby.name} holds the Lease, as {holder}.")
        _say("The placeholders are the very same pods:")
        _show_placeholders(self.evidence.placeholders())

    async def _start_executors(self) -> None:
        _heading("The Spark driver creates its executors")
        self._failed_over.set()
        await self._until(self.evidence.all_gangs_ran, "the executors to take their places")
        self._show_gangs()
        _say(
            f"All {len(self.evidence.gang_sizes)} gangs ran. The new leader adopted all "
            f"{len(self.evidence.held)} placeholders, added none, and gave their nodes to the "
            "executors.",
            style="bold green",
        )

    def _start_replica(self) -> Replica:
        name = f"replica-{len(self._replicas) + 1}"
        replica = Replica(name, self._plane.kubeconfig, self._plane.directory, **SETTINGS)
        self._replicas.append(replica)
        return replica

    async def _lease_holder(self) -> str:
        path = LEASES.path(str(SETTINGS["namespace"]), str(SETTINGS["scheduler_name"]))
        return str((await self._api.get(path))["spec"].get("holderIdentity"))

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
        _show_table(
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


def _show_dashboard(replica: Replica) -> None:
    _say(f"The dashboard is at {replica.url}/", style="cyan")


def _show_placeholders(pods: list[Json]) -> None:
    _show_table(
        ("Placeholder UID", "Task group", "Node"),
        ((uid_of(pod), group_of(pod), node_of(pod)) for pod in pods),
    )


def _show_table(columns: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*columns, box=box.ROUNDED, border_style="dim")
    for row in rows:
        table.add_row(*row)
    console.print(Padding.indent(table, 2))


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _say(text: str, style: str | None = None) -> None:
    console.print(f"  {text}", style=style, soft_wrap=True)

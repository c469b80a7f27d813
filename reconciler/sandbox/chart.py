"""The parts of the Helm chart that work without a kubelet: its account, rights and webhooks."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import yaml
from anyio.abc import SocketStream

from reconciler.sandbox.control_plane import ControlPlane
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.process import LOOPBACK, isolated_environment
from reconciler.sandbox.stage import packaged

RELEASE, NAMESPACE = "gang-reconciler", "scheduling"
_TEMPLATES = ("rbac", "webhooks")


@dataclass(frozen=True)
class ReplicaMounts:
    """What the chart's Deployment would give each of its pods."""

    kubeconfig: Path
    certificates: Path


async def install(plane: ControlPlane, webhook_port: int) -> ReplicaMounts:
    """Create the chart's account and rights, and register its webhooks at this loopback port."""
    rendered = await anyio.run_process(
        [
            *(plane.binaries / "helm", "template", RELEASE, packaged("helm")),
            f"--namespace={NAMESPACE}",
            f"--set=webhooks.url=https://{LOOPBACK}:{webhook_port}",
            *(f"--show-only=templates/{name}.yaml" for name in _TEMPLATES),
        ],
        env=isolated_environment() | {"KUBECONFIG": str(plane.kubeconfig)},
        check=False,
    )
    if rendered.returncode:
        raise SandboxError(f"helm failed: {rendered.stderr.decode().strip()}")
    manifests = rendered.stdout.decode()
    await plane.kubectl("create", "namespace", NAMESPACE)
    await plane.kubectl("create", "--validate=false", "--filename=-", stdin=manifests)
    token = await plane.kubectl("-n", NAMESPACE, "create", "token", RELEASE, "--duration=8760h")

    [secret] = (each for each in yaml.safe_load_all(manifests) if each["kind"] == "Secret")
    certificates = plane.directory / "webhook-certificates"
    certificates.mkdir(mode=0o700)
    for name, content in secret["data"].items():
        (certificates / name).write_bytes(base64.b64decode(content))
    kubeconfig = plane.write_kubeconfig(plane.directory / "replica.kubeconfig", token=token.strip())
    return ReplicaMounts(kubeconfig, certificates)


@asynccontextmanager
async def webhook_service(port: int, endpoints: Sequence[int]) -> AsyncIterator[None]:
    """Stand in for the webhooks' Service: pass each connection to the first endpoint that is up."""

    async def forward(client: SocketStream) -> None:
        async with client:
            for endpoint in endpoints:
                with suppress(OSError):
                    async with await anyio.connect_tcp(LOOPBACK, endpoint) as replica:
                        await _splice(client, replica)
                    break

    async with (
        await anyio.create_tcp_listener(local_host=LOOPBACK, local_port=port) as listener,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(listener.serve, forward)
        yield
        tasks.cancel_scope.cancel()


async def _splice(one: SocketStream, other: SocketStream) -> None:
    """Copy bytes both ways until either side has closed."""

    async def copy(source: SocketStream, target: SocketStream) -> None:
        with suppress(anyio.BrokenResourceError):
            async for chunk in source:
                await target.send(chunk)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(copy, one, other)
        tasks.start_soon(copy, other, one)

"""The demo's stage on a throwaway control plane, with the chart's rights and webhooks."""

import os
import shlex
import sysconfig
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from reconciler.kube.api import Api
from reconciler.kube.connection import connect
from reconciler.sandbox import chart
from reconciler.sandbox.control_plane import ControlPlane, control_plane
from reconciler.sandbox.narration import heading
from reconciler.sandbox.process import free_port
from reconciler.sandbox.provisioner import Provisioner
from reconciler.sandbox.stage import Stage


class LocalStage(Stage):
    has_webhooks = True

    def __init__(self, api: Api, plane: ControlPlane, mounts: chart.ReplicaMounts) -> None:
        super().__init__(api, plane.kubeconfig)
        self.scheduler_namespace, self.replica_kubeconfig = chart.NAMESPACE, mounts.kubeconfig
        programs = os.pathsep.join([str(plane.binaries), sysconfig.get_path("scripts")])
        self.shell_lines = [f'export PATH={shlex.quote(programs)}:"$PATH"']
        self.webhook_ports: list[int] = []
        self._certificates = mounts.certificates

    def settings_for_new_replica(self) -> dict[str, object]:
        self.webhook_ports.append(port := free_port())
        webhooks = {"webhook_port": port, "webhook_cert_dir": self._certificates}
        return super().settings_for_new_replica() | webhooks


@asynccontextmanager
async def local_stage(directory: Path) -> AsyncIterator[Stage]:
    heading("Starting etcd, kube-apiserver and kube-controller-manager on loopback")
    async with (
        control_plane(directory) as plane,
        connect(plane.kubeconfig) as connection,
        connection.client() as api,
    ):
        port = free_port()
        stage = LocalStage(api, plane, await chart.install(plane, port))
        async with (
            chart.webhook_service(port, stage.webhook_ports),
            anyio.create_task_group() as tasks,
        ):
            await tasks.start(Provisioner(api).run)
            yield stage
            tasks.cancel_scope.cancel()

"""The demo's stage on a throwaway control plane."""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from reconciler.kube.connection import connect
from reconciler.sandbox.control_plane import control_plane
from reconciler.sandbox.narration import heading
from reconciler.sandbox.provisioner import Provisioner
from reconciler.sandbox.stage import Stage


@asynccontextmanager
async def local_stage(directory: Path) -> AsyncIterator[Stage]:
    heading("Starting etcd, kube-apiserver and kube-controller-manager on loopback")
    async with (
        control_plane(directory) as plane,
        connect(plane.kubeconfig) as connection,
        connection.client() as api,
        anyio.create_task_group() as tasks,
    ):
        await tasks.start(Provisioner(api).run)
        stage = Stage(api, plane.kubeconfig)
        stage.shell_lines = [f'export PATH={shlex.quote(str(plane.binaries))}:"$PATH"']
        yield stage
        tasks.cancel_scope.cancel()

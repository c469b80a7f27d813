"""The tutorial and the task pages work as written, in the sandbox that `make sandbox` starts.

tests/support/manual says how their blocks are read.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import pytest

from reconciler.kube import kinds
from reconciler.kube.connection import connect
from reconciler.kube.errors import Refused
from reconciler.sandbox.binaries import find_binaries
from reconciler.sandbox.objects import labels_of, name_of
from reconciler.sandbox.process import Process, isolated_environment
from tests.support.manual import DRY_RUN, PAGES, ROOT, read_page, shows
from tests.support.operator_crds import CRDS, schemaless

PATIENCE = 60
CONFIG = kinds.CONFIG_MAPS.path("scheduling", "yunikorn-configs")
OPERATORS_KIND = re.compile(r"^apiVersion: (\S+\.(?:org|io)/\w+)\nkind: (\w+)$", re.MULTILINE)


class Terminal:
    """A shell with the sandbox's `export` lines pasted in."""

    def __init__(self, exports, home):
        self._prelude = "\n".join(["set -e -o pipefail", *exports])
        self._environment = isolated_environment() | {"HOME": str(home), "BROWSER": "true"}

    async def follow(self, step, folder):
        """Run a step. One that shows output is repeated until the cluster has got that far."""
        problem = "did not end"
        with anyio.move_on_after(PATIENCE):
            while True:
                code, printed = await self._run(step, folder)
                problem = f"exited with {code}, and printed:\n{printed}"
                if not step.shown:
                    if code == 0 and not re.search(r"^Warning:", printed, re.MULTILINE):
                        return
                    break
                if shows(printed, step.shown):
                    return
                await anyio.sleep(0.5)
        pytest.fail(f"$ {step.command}\n{step.shown}\nIt {problem}", pytrace=False)

    async def _run(self, step, folder):
        script = [self._prelude, f"source '{DRY_RUN}'" if step.needs else "", step.command]
        async with await anyio.open_process(
            ["bash", "-c", "\n".join(script)],
            cwd=folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as shell:
            printed, awaited = b"", step.until.encode()
            try:
                async for chunk in shell.stdout:
                    printed += chunk
                    if awaited and awaited in printed:
                        os.killpg(shell.pid, signal.SIGINT)
                        awaited = b""
                code = await shell.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        if step.until and not awaited and code in (128 + signal.SIGINT, -signal.SIGINT):
            code = 0
        return code, printed.decode()


class Sandbox:
    def __init__(self, api, terminal, config, nodes):
        self.terminal = terminal
        self._api, self._config, self._nodes = api, config, nodes

    async def serve_operators_kinds(self, text):
        """Their objects then reach our webhooks. The operators' own schemas are not checked."""
        for api_version, kind in OPERATORS_KIND.findall(text):
            if not re.search(r"^(admissionregistration|rbac|resource|scheduling)\.", api_version):
                definition = schemaless(api_version, kind)
                await self._api.create(CRDS.path(), definition)
                await self._until(lambda path=f"/apis/{api_version}": self._is_served(path))

    async def reset(self):
        """Undo what a page does that another could notice."""
        api = self._api
        await api.delete(kinds.JOBS.path("default"))
        await self._until(self._pods_are_gone)
        config = await api.get(CONFIG)
        await api.replace(CONFIG, config | {"data": self._config["data"]})
        for node in self._nodes:
            path = kinds.NODES.path(name=name_of(node))
            now = await api.get(path)
            now["metadata"]["labels"] = labels_of(node)
            await api.replace(path, now | {"spec": node["spec"]})

    async def _pods_are_gone(self):
        pods = await self._api.delete(kinds.PODS.path("default"), grace_seconds=0)
        return not pods["items"]

    async def _is_served(self, path):
        with suppress(Refused):
            return await self._api.get(path)

    async def _until(self, condition):
        with anyio.fail_after(PATIENCE):
            while not await condition():  # noqa: ASYNC110
                await anyio.sleep(0.1)


@pytest.fixture(scope="module")
async def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    environment = {
        "RECONCILER_SANDBOX_BINARIES": str(await find_binaries()),
        "TMPDIR": str(folder),
        "GOGC": "300",
        "GOMAXPROCS": "1",
    }
    command = [sys.executable, "-m", "reconciler", "demo", "--empty"]
    demo = Process("the sandbox", command, folder / "sandbox.log", environment)

    async def is_up():
        return "Press Ctrl-C" in demo.log()

    try:
        await demo.until(is_up, "up", 200)
        terminal = Terminal(re.findall(r"export .*", demo.log()), folder)
        [kubeconfig] = folder.glob("*/kubeconfig")
        async with connect(kubeconfig) as connection, connection.client() as api:
            nodes = (await api.get(kinds.NODES.path()))["items"]
            yield Sandbox(api, terminal, await api.get(CONFIG), nodes)
        logs = "".join(log.read_text() for log in folder.glob("*/replica-*.log"))
        assert not re.search(r'Traceback|"exception"|Forbidden', logs), logs
    finally:
        await demo.terminate()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
async def test_the_page_works_as_written(sandbox, path, tmp_path):
    for name in ("examples", "helm", "Makefile"):
        (tmp_path / name).symlink_to(ROOT / name)
    for source in (*PAGES, path):
        for name, content in read_page(source.read_text()).files.items():
            (tmp_path / name).write_text(content)
    await sandbox.serve_operators_kinds(path.read_text())
    try:
        for step in read_page(path.read_text()).steps:
            await sandbox.terminal.follow(step, tmp_path)
    finally:
        await sandbox.reset()

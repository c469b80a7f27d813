"""The limit: binds every pod round-robin, decides nothing and writes no event.

It lists once and watches nothing, unless it is told to `follow` pods as they arrive.

That flatters it: any scheduler needs a watch, and takes CPU from a control plane on the same cores.
"""

import asyncio
import itertools
import sys
from pathlib import Path

import anyio

from reconciler.kube.api import Api, Json
from reconciler.kube.connection import connect
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.watch import Reflector
from reconciler.sandbox.objects import Change, Objects, name_of

_WORKERS = 64


async def _bind_all(kubeconfig: Path, follow: bool) -> None:
    waiting: asyncio.Queue[Json] = asyncio.Queue()

    def note(change: Change, pod: Json) -> None:
        if change == "put" and not pod["spec"].get("nodeName"):
            waiting.put_nowait(pod)

    async def bind(api: Api) -> None:
        while True:
            meta = (await waiting.get())["metadata"]
            target = {"kind": "Node", "name": next(nodes)}
            binding = {"metadata": {"name": meta["name"]}, "target": target}
            await api.create(PODS.path(meta["namespace"], meta["name"], "binding"), binding)

    async with (
        connect(kubeconfig) as connection,
        connection.client(connections=_WORKERS) as api,
        anyio.create_task_group() as tasks,
    ):
        nodes = itertools.cycle([name_of(node) for node in (await api.get(NODES.path()))["items"]])
        if follow:
            tasks.start_soon(Reflector(api, PODS, Objects(note)).run)
        else:
            for pod in (await api.get(PODS.path()))["items"]:
                note("put", pod)
        for _ in range(_WORKERS):
            tasks.start_soon(bind, api)


if __name__ == "__main__":
    anyio.run(
        _bind_all, Path(sys.argv[1]), "follow" in sys.argv[2:], backend_options={"use_uvloop": True}
    )

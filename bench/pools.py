"""Binds through our client, with its guards and credentials, beside those of a plain session."""

import ssl
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import anyio
import orjson

from bench import workloads
from bench.report import progress, save, spread, table
from bench.stage import NAMESPACE, Stage, fresh_stage
from reconciler.kube.api import Json
from reconciler.kube.connection import connect
from reconciler.kube.kinds import PODS
from reconciler.sandbox.objects import name_of

Post = Callable[[str, Json], Awaitable[object]]
Rounds = dict[str, list[tuple[float, float]]]  # by pool: binds a second, and ms of CPU for each

_WORKERS = 64


async def measure(pods: int, repeats: int) -> Rounds:
    rounds: Rounds = {"ours": [], "aiohttp": []}
    async with fresh_stage() as stage, connect(stage.plane.kubeconfig) as connection:
        tls = ssl.create_default_context(cafile=stage.plane.ca_file)
        headers = [("Content-Type", "application/json"), *connection.headers]
        connector = aiohttp.TCPConnector(limit=_WORKERS, ssl=tls)
        async with (
            connection.client(connections=_WORKERS) as api,
            aiohttp.ClientSession(
                connection.server, connector=connector, headers=headers, raise_for_status=True
            ) as session,
        ):

            async def post(path: str, body: Json) -> object:
                async with session.post(path, data=orjson.dumps(body)) as reply:
                    return orjson.loads(await reply.read())

            pools = [("ours", api.create), ("aiohttp", post)]
            for turn in range(2 * repeats):
                name, send = pools[(turn + turn // 2) % 2]  # each goes first as often
                progress(f"{name}, round {turn // 2 + 1} of {repeats}")
                rounds[name].append(await _bind(stage, send, range(turn * pods, (turn + 1) * pods)))
    return rounds


async def _bind(stage: Stage, post: Post, numbers: range) -> tuple[float, float]:
    pods = list(map(workloads.plain, numbers))
    await stage.create(pods)
    names = map(name_of, pods)

    async def work() -> None:
        for name in names:
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "any"}}
            await post(PODS.path(NAMESPACE, name, "binding"), binding)

    began, cpu = time.monotonic(), time.process_time()
    async with anyio.create_task_group() as workers:
        for _ in range(_WORKERS):
            workers.start_soon(work)
    return len(pods) / (time.monotonic() - began), 1000 * (time.process_time() - cpu) / len(pods)


def report(rounds: Rounds, path: Path) -> str:
    rows = [(name, *map(spread, zip(*each, strict=True))) for name, each in rounds.items()]
    return save(path, [table(("Pool", "Binds/s", "CPU per bind, ms"), rows)], [], rounds=rounds)

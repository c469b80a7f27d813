import json
import sys
from typing import NamedTuple

import aiohttp
import anyio

from reconciler.sandbox.process import isolated_environment

PARTITION = "/ws/v1/partition/default"
OURS = "/ws/v1/reconciler"


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


async def call(replica, path, method="GET", **options):
    async with aiohttp.request(method, replica.url + path, **options) as reply:
        return Reply(reply.status, reply.headers, await reply.text())


async def get(replica, path, **options):
    reply = await call(replica, path, **options)
    assert reply.status == 200, reply.text
    return reply.json


async def run_explain(*arguments, kubeconfig):
    done = await anyio.run_process(
        [sys.executable, "-m", "reconciler", "explain", *arguments],
        env=isolated_environment() | {"KUBECONFIG": str(kubeconfig)},
        check=False,
    )
    return done.returncode, (done.stdout + done.stderr).decode()

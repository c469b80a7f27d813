"""Running the command line as a user does."""

import json
import re
import sys
from typing import NamedTuple

import anyio

from reconciler.sandbox.process import isolated_environment

RECONCILER = [sys.executable, "-m", "reconciler"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        """Of the last table, by heading."""
        assert self.code == 0, self.err
        lines = self.out.split("\n\n")[-1].splitlines()
        header, *rows = (re.split(" {3,}", line) for line in lines)
        return [dict(zip(header, row, strict=True)) for row in rows]


def environment(kubeconfig=None, **variables):
    given = {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}
    return isolated_environment() | given | variables


async def reconciler(*arguments, kubeconfig=None, **variables):
    command = [*RECONCILER, *map(str, arguments)]
    done = await anyio.run_process(command, env=environment(kubeconfig, **variables), check=False)
    return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())

"""The way in: find a cluster, then open clients for it."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import Any

from yaml import YAMLError

from reconciler.kube.api import Api
from reconciler.kube.credentials import Credentials, NoCredentials
from reconciler.kube.kubeconfig import Context, read_files
from reconciler.kube.transport import Transport

__all__ = ["Connection", "NoCredentials", "connect", "context_namespace", "find_cluster"]


class Connection(Credentials):
    """One API `server`, the `source` of its credentials, and kubectl's default `namespace`."""

    @asynccontextmanager
    async def client(
        self,
        *,
        connections: int = 16,
        may_write: Callable[[], bool] = lambda: True,
        observe: Callable[[str, str], None] = lambda verb, outcome: None,
        timeout: float = 30.0,
    ) -> AsyncIterator[Api]:
        """A client with a pool of its own, so that one kind of work never queues behind another.

        `connections` limits the calls in flight; watches come on top. `may_write` is asked once
        a write has its connection, just before it is sent. `observe` is told the verb and the
        outcome of each call: ok, refused, unreachable, unknown or fenced.
        """
        async with aclosing(Transport(self, may_write)) as transport:
            yield Api(transport, connections, timeout, observe)


async def find_cluster(
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    as_user: str | None = None,
    as_groups: Sequence[str] = (),
) -> Connection:
    """Return the cluster that kubectl would use with these flags. Raises NoCredentials."""
    flags = {"as": as_user, "as-groups": list(as_groups)}
    connection = Connection(kubeconfig, {key: value for key, value in flags.items() if value})
    await connection.find(context)
    return connection


@asynccontextmanager
async def connect(*where: Any, **flags: Any) -> AsyncIterator[Connection]:
    """Like `find_cluster`, and stop any renewal of credentials at the end."""
    with closing(await find_cluster(*where, **flags)) as connection:
        yield connection


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """Return a context's namespace, without logging in. Raises NoCredentials."""
    try:
        return str(Context(read_files(kubeconfig), context).fields.get("namespace", "default"))
    except (ValueError, YAMLError, OSError) as error:
        raise NoCredentials(str(error)) from error

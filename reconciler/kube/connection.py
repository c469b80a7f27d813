"""The way in: find a cluster, then open clients for it."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from reconciler.kube.api import Api
from reconciler.kube.credentials import Credentials, NoCredentials, find_credentials
from reconciler.kube.kubeconfig import Kubeconfig, KubeconfigError
from reconciler.kube.proxies import proxy_from_environment
from reconciler.kube.transport import Transport

__all__ = ["Connection", "NoCredentials", "connect", "context_namespace", "find_cluster"]

CONNECT_SECONDS = 10.0
TIMEOUT_SECONDS = 30.0


class Connection:
    """One API server and the credentials for it.

    `source` says where those came from, and `namespace` is the one that kubectl would use.
    """

    def __init__(self, credentials: Credentials) -> None:
        self.server = credentials.server
        self.source = credentials.source
        self.namespace = credentials.namespace
        self._credentials = credentials
        self._proxy = credentials.proxy_url or proxy_from_environment(self.server)
        if not self.server.startswith(("https://", "http://")):
            raise NoCredentials(
                f"The server in {self.source} is {self.server!r}. Begin it with https://."
            )
        if self._proxy and not self._proxy.startswith(("https://", "http://")):
            raise NoCredentials(
                f"The proxy for {self.server} is not an http:// or https:// one. "
                "Change proxy-url or HTTPS_PROXY, or list the server in NO_PROXY."
            )

    @asynccontextmanager
    async def client(
        self,
        *,
        connections: int = 16,
        may_write: Callable[[], bool] | None = None,
        observe: Callable[[str, str], None] | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> AsyncIterator[Api]:
        """A client with a pool of its own, so that one kind of work never queues behind another.

        `connections` limits the calls in flight; watches come on top. `may_write` is asked once
        a write has its connection, just before it is sent. `observe` is told the verb and the
        outcome of each call: ok, refused, unreachable, unknown or fenced.
        """
        transport = Transport(
            self._credentials, self._proxy, may_write, min(timeout, CONNECT_SECONDS)
        )
        try:
            yield Api(transport, self._credentials, connections, timeout, observe)
        finally:
            transport.close()

    def close(self) -> None:
        self._credentials.close()


async def find_cluster(
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    as_user: str | None = None,
    as_groups: Sequence[str] = (),
) -> Connection:
    """Return the cluster that kubectl would use with --kubeconfig, --context, --as and --as-group.

    It holds no socket, so a command need not close it. Raises NoCredentials.
    """
    return Connection(await find_credentials(kubeconfig, context, as_user, as_groups))


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    as_user: str | None = None,
    as_groups: Sequence[str] = (),
) -> AsyncIterator[Connection]:
    """Like `find_cluster`, and stop any renewal of credentials at the end."""
    connection = await find_cluster(kubeconfig, context, as_user=as_user, as_groups=as_groups)
    try:
        yield connection
    finally:
        connection.close()


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """Return a context's namespace, without logging in. Raises NoCredentials."""
    try:
        return Kubeconfig(kubeconfig).choose(context).context.namespace or "default"
    except (KubeconfigError, OSError) as error:
        raise NoCredentials(str(error)) from error

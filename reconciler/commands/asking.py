"""What the commands that ask a running scheduler share: its options, and their errors.

With the chart's defaults you need only your kubeconfig, and the right to list pods in one
namespace. You see the work of the namespaces in which you have that right. A command reaches the
scheduler in one of three ways:

- If the chart installed it, the command reads the ConfigMap `kube-public/yunikorn-sign-in`, signs
  in, and goes through the API server's proxy to the Service. Your own credentials go only to the
  API server. You must be in one of the chart's `signIn.groups`, as everyone is by default.
- If its API is open, or it runs without the chart, the command reads the Lease. It then goes
  through the proxy to the leader's pod, or straight to a leader on this machine. You need `get` on
  the Lease and on `pods/proxy`, as the chart's viewer Role gives. Add `--scheduler-namespace`
  unless you may list Leases in all namespaces.
- With `--url`, it asks that replica, and signs in with your kubeconfig if the replica requires it.
  You need a route there, such as `kubectl port-forward` or an Ingress.

A command warns if the scheduler has another version than its own. The exit code is 0 if the
scheduler answered, 1 if it did not, and 2 for a bad option.
"""

import gc
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

from reconciler.commands.options import AsGroups, AsUser, Context, Kubeconfig
from reconciler.commands.output import fail, warn
from reconciler.garbage import tune_collector

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler

UsersNamespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="The namespace. By default, the kubeconfig's."),
]
# As `kubectl get nodes` does, a command about the whole cluster takes -n and ignores it.
_IDLE_NAMESPACE = inspect.Parameter(
    "namespace",
    inspect.Parameter.POSITIONAL_OR_KEYWORD,
    default=None,
    annotation=Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)],
)
_option = partial(typer.Option, rich_help_panel="Finding the scheduler")


def _find(
    url: Annotated[
        str | None, _option(envvar="RECONCILER_URL", help="The scheduler's address.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    scheduler_name: Annotated[
        str, _option(envvar="RECONCILER_SCHEDULER_NAME", help="The name of its Lease.")
    ] = "yunikorn",
    scheduler_namespace: Annotated[
        str | None,
        _option(envvar="RECONCILER_NAMESPACE", help="Where its Lease is. By default, it is found."),
    ] = None,
    token: Annotated[
        str | None,
        _option(envvar="RECONCILER_TOKEN", help="A token to send, instead of signing in."),
    ] = None,
) -> "Scheduler":
    # Imported here, so that the other commands start without the Kubernetes client.
    from reconciler.web.client import Scheduler

    return Scheduler(
        url,
        kubeconfig,
        context,
        as_user,
        as_groups or (),
        scheduler_name,
        scheduler_namespace,
        token,
        warn,
    )


def asks_the_scheduler(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Make a Typer command that has the options of `_find` in place of its first parameter."""
    shared = inspect.signature(_find).parameters
    _, *own = inspect.signature(command).parameters.values()
    idle = [] if any(each.name == "namespace" for each in own) else [_IDLE_NAMESPACE]

    @wraps(command)
    def run(**options: Any) -> None:
        gc.disable()  # imports make little garbage, and looking for it is slow
        from reconciler.web.client import NoAnswer

        logging.getLogger().setLevel(logging.ERROR)  # the library warns of a missing kubeconfig
        scheduler = _find(**{name: options.pop(name) for name in shared})
        if idle:
            del options["namespace"]
        tune_collector()
        gc.enable()
        try:
            anyio.run(partial(command, scheduler, **options))
        except NoAnswer as error:
            fail(error)
        except (LookupError, TypeError):
            if scheduler.other_version is None:
                raise
            fail("this command cannot read the answer of that version of the scheduler")

    signature = run.__dict__["__signature__"] = inspect.Signature([*own, *idle, *shared.values()])
    run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    return run

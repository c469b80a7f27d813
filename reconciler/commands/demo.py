"""`reconciler demo`: gangs and a failover, on a throwaway control plane or a cluster of yours."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

if TYPE_CHECKING:
    from reconciler.sandbox.demo import OpenStage


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, for your own kubectl commands.")
    ] = False,
    empty: Annotated[
        bool, typer.Option("--empty", help="Submit nothing, and stay up: for the tutorial.")
    ] = False,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="Use this file's current cluster, such as kind's, and add fake nodes to it.",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="With --kubeconfig, do not ask first.")
    ] = False,
) -> None:
    """Run the example gangs on simulated nodes, kill the leader halfway, and backfill.

    It starts a control plane on loopback, and the scheduler with the chart's rights and webhooks.
    The API needs no token there. With --kubeconfig there are no webhooks, since that cluster
    cannot call your machine. It checks what it shows against the API server, and otherwise exits
    with 1 and keeps its logs. Ctrl-C stops and removes everything.
    """
    from reconciler.sandbox.demo import run_demo

    open_stage = _local() if kubeconfig is None else _guest(kubeconfig.absolute(), ask=not yes)
    raise typer.Exit(anyio.run(partial(run_demo, open_stage, keep=keep or empty, scenes=not empty)))


def _local() -> "OpenStage":
    try:
        from reconciler.sandbox.local_stage import local_stage
    except ModuleNotFoundError as missing:
        typer.echo(
            f"The demo needs the sandbox extra ({missing}). In a checkout, install it with:\n"
            "  pip install '.[sandbox]'\n"
            "Or use a cluster of your own, such as kind's: reconciler demo --kubeconfig FILE",
            err=True,
        )
        raise typer.Exit(1) from None
    return local_stage


def _guest(kubeconfig: Path, *, ask: bool) -> "OpenStage":
    from reconciler.kube.connection import NoCredentials
    from reconciler.kube.errors import ApiError
    from reconciler.sandbox.guest_stage import announcement, guest_stage, new_name

    name = new_name()
    try:
        typer.echo(anyio.run(announcement, kubeconfig, name))
    except (NoCredentials, ApiError) as error:
        typer.echo(f"The demo cannot use {kubeconfig}: {error}", err=True)
        raise typer.Exit(1) from None
    if ask:
        typer.confirm("Go ahead?", abort=True)
    return partial(guest_stage, kubeconfig, name)

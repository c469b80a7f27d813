"""`reconciler cleanup`."""

from functools import partial
from typing import Annotated

import typer

from reconciler.commands.options import (
    AsGroups,
    AsUser,
    Context,
    Kubeconfig,
    Namespace,
    SchedulerName,
)


def cleanup(
    namespace: Namespace = None,
    scheduler_name: SchedulerName = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also delete its Lease and its last good config.")
    ] = False,
    for_yunikorn: Annotated[
        bool,
        typer.Option(
            "--for-yunikorn", help="Delete nothing, and prepare the gangs for YuniKorn's start."
        ),
    ] = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the scheduler to stop.")
    ] = 0,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Delete the placeholders of a scheduler that has stopped."""
    from reconciler.lifecycle.access import Failed, Login, against_cluster
    from reconciler.lifecycle.cleanup import clean_up
    from reconciler.lifecycle.hand_back import hand_back

    if for_yunikorn and purge:
        raise typer.BadParameter(
            "it deletes nothing, so leave out --purge", param_hint="--for-yunikorn"
        )
    chosen = partial(hand_back) if for_yunikorn else partial(clean_up, purge=purge)
    work = partial(chosen, dry_run=dry_run, wait=wait, say=typer.echo)
    try:
        login = Login(kubeconfig, context, as_user, as_groups or ())
        against_cluster(work, login, namespace=namespace, scheduler_name=scheduler_name)
    except Failed as failure:
        typer.echo(failure, err=True)
        raise typer.Exit(1) from None

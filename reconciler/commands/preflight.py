"""`reconciler preflight`."""

import typer

from reconciler.commands.options import (
    AsGroups,
    AsUser,
    Context,
    Kubeconfig,
    Namespace,
    SchedulerName,
)


def preflight(
    namespace: Namespace = None,
    scheduler_name: SchedulerName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """List what would change if this scheduler took over from YuniKorn. Writes nothing.

    Exits with 1 if something blocks the move, and with 2 if the cluster cannot be read.
    """
    from reconciler.lifecycle.access import Failed, Login, against_cluster
    from reconciler.lifecycle.preflight import survey

    try:
        login = Login(kubeconfig, context, as_user, as_groups or ())
        found = against_cluster(survey, login, namespace=namespace, scheduler_name=scheduler_name)
    except Failed as failure:
        typer.echo(failure, err=True)
        raise typer.Exit(2) from None
    for difference in sorted(found, key=lambda each: not each.blocks):
        typer.echo(str(difference))
    blockers = sum(each.blocks for each in found)
    typer.echo(f"{blockers} blocker(s), {len(found) - blockers} change(s)")
    raise typer.Exit(1 if blockers else 0)

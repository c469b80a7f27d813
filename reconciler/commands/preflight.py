"""`reconciler preflight`."""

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

_COLUMNS = ("APPLICATION", "QUEUE BEFORE", "QUEUE AFTER", "USER BEFORE", "USER AFTER")


def preflight(
    namespace: Namespace = None,
    scheduler_name: SchedulerName = None,
    values: Annotated[
        list[typer.FileBinaryRead] | None,
        typer.Option("--values", "-f", help="Helm values that you will install with. It repeats."),
    ] = None,
    yunikorn_url: Annotated[
        str | None,
        typer.Option(help="YuniKorn's REST API, if the API server's proxy cannot reach it."),
    ] = None,
    back: Annotated[
        bool, typer.Option("--back", help="Judge the way back, from this scheduler to YuniKorn.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """List what would change if this scheduler took over, or joined as a canary. Writes nothing.

    It lists each application's queue and user, before and after. YuniKorn stores nowhere where it
    placed an application, so this scheduler places it again, by today's rules and its oldest pod.
    If no queue takes it, its running pods count in root.@recovery@ and the others wait as Stranded.

    It then lists the blockers and the changes in the config, the workloads, the users and
    YuniKorn's release. It sees an operator's objects only through their live pods. It needs the
    right to list those things, and `get` on pods/proxy to ask YuniKorn. Settings come from
    --values, or else from the RECONCILER_ variables.

    Exits with 1 if something blocks the move, and with 2 if the cluster cannot be read.
    """
    from reconciler.commands.output import table
    from reconciler.lifecycle.access import Failed, Login, against_cluster
    from reconciler.lifecycle.chart_values import read_values
    from reconciler.lifecycle.placements import QueueChange
    from reconciler.lifecycle.preflight import InstallPlan, survey, survey_back

    def show(moves: list[QueueChange]) -> None:
        if moves:
            typer.echo(table([_COLUMNS, *(move.row for move in moves)]) + "\n")

    try:
        chart = read_values(values or [])
        plan = InstallPlan(
            chart.webhooks.besideYuniKorn, chart.migration.followYuniKorn, yunikorn_url
        )
        flags = {"namespace": namespace, "scheduler_name": scheduler_name}
        found = against_cluster(
            partial(survey_back, show=show) if back else partial(survey, plan=plan, show=show),
            Login(kubeconfig, context, as_user, as_groups or ()),
            **chart.options | {name: value for name, value in flags.items() if value},
        )
    except Failed as failure:
        typer.echo(failure, err=True)
        raise typer.Exit(2) from None
    for difference in sorted(found, key=lambda each: not each.blocks):
        typer.echo(str(difference))
    blockers = sum(each.blocks for each in found)
    typer.echo(f"{blockers} blocker(s), {len(found) - blockers} change(s)")
    raise typer.Exit(1 if blockers else 0)

"""The command line."""

from typing import Annotated

import typer

from reconciler.commands.calendar import calendar
from reconciler.commands.cleanup import cleanup
from reconciler.commands.demo import demo
from reconciler.commands.explain import explain
from reconciler.commands.extend import extend
from reconciler.commands.global_flags import FlagsBeforeTheVerb
from reconciler.commands.history import history
from reconciler.commands.jobs import jobs
from reconciler.commands.nodes import nodes
from reconciler.commands.preflight import preflight
from reconciler.commands.queues import queues
from reconciler.commands.record import record
from reconciler.commands.run import run
from reconciler.commands.signing_in import dashboard, token
from reconciler.commands.simulate import simulate
from reconciler.commands.steering import hold, release, top
from reconciler.commands.usage import usage
from reconciler.commands.validate import validate
from reconciler.commands.what_if import what_if

app = typer.Typer(cls=FlagsBeforeTheVerb, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # here, so that --help starts without it

        typer.echo(version("gang-reconciler"))
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A Kubernetes scheduler for batch work: gangs start whole or not at all.

    kubectl's -n, --context, --kubeconfig, --as and --as-group go before or after the command.
    """


for command in (
    jobs,
    queues,
    nodes,
    calendar,
    usage,
    history,
    explain,
    hold,
    release,
    top,
    extend,
    what_if,
    dashboard,
    token,
    record,
    simulate,
    validate,
    run,
    demo,
    preflight,
    cleanup,
):
    app.command()(command)

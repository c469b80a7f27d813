"""`reconciler record`: watch a cluster that any scheduler runs, and write a trace of it."""

import math
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from reconciler.commands.options import AsGroups, AsUser, Context, Kubeconfig
from reconciler.commands.output import as_data, fail


def record(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="The recording, such as week.jsonl. It is made, or appended to."
        ),
    ] = None,
    length: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="DURATION",
            help="Stop when the recording is this long, such as 7d or 30m.",
            show_default="until Ctrl-C or SIGTERM",
        ),
    ] = None,
    anonymize: Annotated[
        bool,
        typer.Option(
            "--anonymize",
            help="Replace the names of jobs, users, queues, namespaces, nodes, labels and taints. "
            "Their key goes to FILE.key: keep it to go on recording, and share only FILE.",
        ),
    ] = False,
    print_rbac: Annotated[
        bool,
        typer.Option(
            "--print-rbac", help="Only print a service account with the rights that it needs."
        ),
    ] = False,
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", help="Of that service account. Every namespace is recorded."
        ),
    ] = "default",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
) -> None:
    """Record the nodes and jobs of a cluster, whatever schedules it, for `simulate`.

    It only lists and watches. It keeps no commands, images, environment variables or messages.
    """
    from reconciler.lifecycle.access import Failed, Login, against_cluster
    from reconciler.model.config.values import up_to_a_year
    from reconciler.recording import watching
    from reconciler.recording.rbac import rbac_manifests

    if print_rbac:
        typer.echo("\n---\n".join(as_data(each, "yaml") for each in rbac_manifests(namespace)))
        return
    if file is None:
        raise typer.BadParameter("name one, such as week.jsonl", param_hint="FILE")
    try:
        seconds = math.inf if length is None else up_to_a_year(length)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from error
    say = partial(typer.echo, err=True)
    try:
        against_cluster(
            lambda api, _: watching.record(
                api, file, anonymize=anonymize, seconds=seconds, say=say
            ),
            Login(kubeconfig, context, as_user, as_groups or ()),
        )
    except Failed as failure:
        fail(failure)
    say(f"Recorded. Replay it with: reconciler simulate {shlex.quote(str(file))}")

"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", help="The scheduler's namespace.", show_default="RECONCILER_NAMESPACE"
    ),
]
SchedulerName = Annotated[
    str | None,
    typer.Option(
        help="The scheduler's name.", show_default="RECONCILER_SCHEDULER_NAME, or yunikorn"
    ),
]

_as_in_kubectl = partial(typer.Option, rich_help_panel="As in kubectl")
Kubeconfig = Annotated[
    Path | None, _as_in_kubectl(help="The kubeconfig file. By default, KUBECONFIG.")
]
Context = Annotated[str | None, _as_in_kubectl(help="The context. By default, the current one.")]
AsUser = Annotated[str | None, _as_in_kubectl("--as", help="The user to impersonate.")]
AsGroups = Annotated[
    list[str] | None, _as_in_kubectl("--as-group", help="One of that user's groups. It repeats.")
]

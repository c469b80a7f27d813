"""Options that several commands share."""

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

"""`reconciler validate`: check a queue config without a cluster."""

import time
from dataclasses import replace
from typing import Annotated

import typer


def validate(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(
            metavar="FILE",
            help="A queues.yaml or calendar.yaml, a ConfigMap, its data, or Helm values; "
            "- for standard input.",
        ),
    ],
) -> None:
    """Check a queue config as the scheduler would. Exits with 1 if it is invalid.
    \f
    It needs no cluster, and warnings alone do not fail it. The file is YAML or JSON in UTF-8. The
    Helm values may be those of YuniKorn's chart or of ours. To check the config in force:

    ```sh
    kubectl -n scheduling get configmap yunikorn-configs -o yaml | reconciler validate -
    ```
    """
    # Imported here, so that the other commands start without the config's schema.
    from reconciler.model.config import calendar_checks
    from reconciler.model.config.document import MAX_BYTES
    from reconciler.model.config.files import read_file

    report = read_file(file.read(MAX_BYTES + 1))
    now = time.time()
    timely = calendar_checks.ended(report.calendar, now)
    timely += calendar_checks.collisions(report.calendar, now, nodes=None)
    for error in (*report.errors, *(replace(each, source="") for each in timely)):
        typer.echo(f"error: {error}")
    for warning in report.warnings:
        typer.echo(f"warning: {warning}")
    if report.partition is None or timely:
        typer.echo("invalid")
        raise typer.Exit(1)
    queues, rules = len(report.partition.queues), len(report.partition.rules)
    counts = [_count(queues, "queue"), _count(rules, "placement rule")] * report.has_queues
    counts += [_count(len(report.calendar), "window")] * bool(report.calendar_text)
    typer.echo(f"valid: {', '.join(counts)}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"

"""`reconciler run`."""

import typer


def run() -> None:
    """Run the scheduler. It is configured by RECONCILER_* environment variables."""
    # Imported here, so that the other commands start without NumPy and the Kubernetes client.
    from reconciler.daemon import main

    raise typer.Exit(main())

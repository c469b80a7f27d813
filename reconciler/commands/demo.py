"""`reconciler demo`: gangs and a failover, on a throwaway control plane."""

from typing import Annotated

import anyio
import typer


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, for your own kubectl commands.")
    ] = False,
) -> None:
    """Run the example gangs on a local control plane, and kill the leader halfway."""
    try:
        from reconciler.sandbox.demo import run_demo
    except ModuleNotFoundError as missing:
        typer.echo(
            f"The demo needs the sandbox extra ({missing}). Install it with:\n"
            "  pip install 'gang-reconciler[sandbox]'\n"
            "or, in a checkout:\n"
            "  pip install '.[sandbox]'",
            err=True,
        )
        raise typer.Exit(1) from None
    raise typer.Exit(anyio.run(run_demo, keep))

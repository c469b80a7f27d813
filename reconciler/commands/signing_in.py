"""`reconciler token` and `dashboard`: ways into the API with the user's own kubeconfig."""

from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from reconciler.commands.asking import asks_the_scheduler
from reconciler.commands.output import fail

if TYPE_CHECKING:
    from reconciler.web.client import Scheduler


@asks_the_scheduler
async def token(
    scheduler: "Scheduler",
    duration: Annotated[str, typer.Option(help="How long it is valid, from 10m to 8h.")] = "1h",
) -> None:
    """Print a token that tells the scheduler who you are, and is good for nothing else."""
    from reconciler.model.time_limit import read_time_limit
    from reconciler.web.sign_in import LONGEST_SECONDS, SHORTEST_SECONDS

    seconds = read_time_limit(duration)[0] or 0
    if not SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
        text = f"{duration!r} is not a time from 10m to 8h, such as 90m"
        raise typer.BadParameter(text, param_hint="--duration")
    typer.echo(await scheduler.sign_in(seconds))


@asks_the_scheduler
async def dashboard(
    scheduler: "Scheduler",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to serve on. By default, a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the address in a browser.")] = True,
) -> None:
    """Serve the dashboard on this machine, signed in as you, until you press Ctrl-C."""
    import webbrowser

    from reconciler.web.dashboard.relay import relaying
    from reconciler.web.server import CannotListen

    await scheduler.ask("overview")  # so that a refusal is shown here, and not in a browser
    try:
        async with relaying(scheduler, port) as address:
            typer.echo(address)
            if browser:
                await anyio.to_thread.run_sync(webbrowser.open, address, abandon_on_cancel=True)
            await anyio.sleep_forever()
    except CannotListen as error:
        fail(error)

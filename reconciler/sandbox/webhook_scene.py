"""A scene of the demo: the webhooks refuse a pod with a misspelt annotation."""

from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.sandbox.jobs import whole_node_pod
from reconciler.sandbox.narration import heading, say
from reconciler.sandbox.replica import ReplicaProcess
from reconciler.sandbox.stage import Stage

_MISSPELT = keys.PREFIX + "timelimit"
_PATIENCE_SECONDS = 60


async def until_webhooks_answer(stage: Stage, replica: ReplicaProcess) -> str:
    """Wait until the API server calls the webhooks, and return their refusal of a faulty pod."""
    refusal = ""

    async def is_refused() -> bool:
        nonlocal refusal
        pod = whole_node_pod("typo", {_MISSPELT: "1h"})
        try:
            await stage.api.create(PODS.path(stage.namespace), pod, dry_run=True)
        except ApiError as error:
            refusal = str(error).partition("denied the request: ")[2]
        return bool(refusal)

    await replica.until(is_refused, "answering as a webhook", _PATIENCE_SECONDS)
    return refusal


async def show_webhooks(stage: Stage, leader: ReplicaProcess) -> None:
    heading("A mistake is refused when it is submitted")
    if not stage.has_webhooks:
        say("Skipped: this cluster cannot call webhooks on your machine.")
        return
    say(f"A pod has the annotation {_MISSPELT}. The chart's webhooks answer:")
    say(f"  {await until_webhooks_answer(stage, leader)}", style="cyan")

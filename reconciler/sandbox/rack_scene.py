"""A scene of the demo: a gang that requires a rack waits for one, though there are idle nodes."""

from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, node_of
from reconciler.sandbox.jobs import Until, gang_of, whole_node_pod
from reconciler.sandbox.narration import heading, say
from reconciler.sandbox.nodes import HOSTNAME
from reconciler.sandbox.objects import name_of
from reconciler.sandbox.stage import RACK, Stage

_SIZE = 2


async def show_racks(stage: Stage, evidence: Evidence, until: Until) -> None:
    """Play the scene. It needs a cluster whose GPUs are idle, and leaves it so."""

    def reasons() -> list[str]:
        conditions = (
            c for pod in evidence.members("close") for c in pod["status"].get("conditions", ())
        )
        return [each["message"] for each in conditions if each.get("reason") == "NoDomainFits"]

    heading("A gang requires one rack")
    taken = {stage.rack_of(node): node for node in stage.nodes}.values()
    others = await stage.create(map(_pod_on, taken))
    await until(lambda: evidence.started("others") == len(others), "a pod to start in each rack")

    metadata = {keys.REQUIRED_TOPOLOGY: RACK}
    members = await stage.create(gang_of("close", _SIZE, metadata))
    await until(lambda: bool(reasons()), "the gang to say why it waits")
    say(f"Each rack has one idle node. The gang `close` needs {_SIZE} in one rack, and says:")
    say(f"  {reasons()[0]}", style="cyan")

    await _delete(stage, others[:1])
    await until(lambda: evidence.started("close") == _SIZE, "the gang to start in a rack")
    nodes = [node_of(pod) for pod in evidence.members("close")]
    if len(racks := {stage.rack_of(node) for node in nodes}) > 1:
        raise SandboxError("the gang that requires a rack started in two.")
    say(f"When a pod left {racks.pop()}, it started there, on {' and '.join(nodes)}.", "bold green")
    await _delete(stage, others[1:] + members)
    await until(
        lambda: not evidence.members("close") + evidence.members("others"), "the pods to go"
    )


def _pod_on(node: str) -> Json:
    pod = whole_node_pod("others", {}, name=f"on-{node}")
    pod["spec"]["nodeSelector"] = {HOSTNAME: node}
    return pod


async def _delete(stage: Stage, pods: list[Json]) -> None:
    for pod in pods:
        await stage.api.delete(PODS.path(stage.namespace, name_of(pod)))

"""The demo's last scene: a rack that is due for maintenance takes the work that ends in time."""

import time

import yaml

from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.model import keys
from reconciler.model.config.calendar import KEY
from reconciler.model.json import Json
from reconciler.model.meta import format_time
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, node_of
from reconciler.sandbox.jobs import Until, whole_node_pod
from reconciler.sandbox.narration import heading, say
from reconciler.sandbox.replica import ReplicaProcess
from reconciler.sandbox.stage import RACK, Stage

_WINDOW, _AHEAD_SECONDS = "firmware", 3600
_PATIENCE_SECONDS = 60


async def show_window(
    stage: Stage, evidence: Evidence, leader: ReplicaProcess, until: Until
) -> None:
    """Play the scene. It leaves the window in the calendar, for the dashboard's timeline."""
    rack = stage.rack_of(stage.nodes[-1])

    async def is_in_force() -> bool:
        return bool((await leader.ask("/ws/v1/reconciler/calendar"))["items"])

    def reasons() -> list[str]:
        statuses = (pod["status"] for pod in evidence.members("overnight"))
        messages = (c.get("message", "") for each in statuses for c in each.get("conditions", ()))
        return [each for each in messages if _WINDOW in each]

    heading("A rack is due for maintenance")
    start = format_time(time.time() + _AHEAD_SECONDS)
    window = {"name": _WINDOW, "start": start, "duration": "2h", "nodes": {RACK: rack}}
    data = {KEY: yaml.safe_dump({"windows": [window]})}
    config = CONFIG_MAPS.path(stage.scheduler_namespace, "yunikorn-configs")
    await stage.api.patch(config, {"data": data})
    await leader.until(is_in_force, "following the calendar", _PATIENCE_SECONDS)
    say(f"{KEY} closes {rack} in an hour, for two. Two jobs ask for that rack.")

    await stage.create([_pod("overnight", "8h", rack), _pod("quick", "20m", rack)])
    await until(lambda: evidence.started("quick") == 1, "the quick job to start")
    await until(lambda: bool(reasons()), "the long job to say why it waits")
    if any(map(node_of, evidence.members("overnight"))):
        raise SandboxError("a job started that would run into the window.")
    say("`quick` ends in time, so it runs. `overnight` would not, and says:", style="bold green")
    say(f"  {reasons()[0]}", style="cyan")


def _pod(job: str, limit: str, rack: str) -> Json:
    """Return a pod that asks for no GPU, since the scene before may still use them all."""
    pod = whole_node_pod(job, {keys.TIME_LIMIT: limit})
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "4"}}
    pod["spec"]["nodeSelector"] = {RACK: rack}
    return pod

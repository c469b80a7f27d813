"""A scene of the demo: a short job uses the capacity that lies reserved for a large gang."""

from reconciler.kube.kinds import PODS
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, node_of
from reconciler.sandbox.jobs import Until, gang_of, whole_node_pod
from reconciler.sandbox.narration import heading, say, show_table
from reconciler.sandbox.nodes import GPU
from reconciler.sandbox.objects import name_of
from reconciler.sandbox.replica import ReplicaProcess
from reconciler.sandbox.script import RUN_SECONDS
from reconciler.sandbox.stage import Stage

_LIMITS = {"earlier": "1h", "large": "8h", "long": "4h", "short": "10m"}


async def show_backfill(
    stage: Stage, evidence: Evidence, leader: ReplicaProcess, until: Until
) -> None:
    def is_bound(job: str) -> bool:
        return any(map(node_of, evidence.members(job)))

    async def reserves() -> bool:
        return bool(await leader.metric("reconciler_reservations"))

    heading("A large gang waits, and a short job uses its idle room")
    await until(lambda: set(_phases(evidence, "training")) == {"Succeeded"}, "the training to end")
    taken = {node_of(pod) for pod in evidence.pods if _holds_gpus(pod)}
    size = len(set(stage.nodes) - taken)
    [earlier] = await stage.create([_pod("earlier")])
    await until(lambda: evidence.started("earlier") == 1, "the earlier job to start")

    await stage.create(gang_of("large", size, _annotations("large", run_seconds=10)))
    await leader.until(reserves, "reserving room for the large gang", 60)
    say(
        f"The gang `large` needs {size} whole nodes. `earlier` has one for up to "
        f"{_LIMITS['earlier']}, so the rest lie reserved. Two more jobs come:"
    )
    await stage.create([_pod("long", run_seconds=10), _pod("short", run_seconds=1)])
    await until(lambda: evidence.started("short") == 1, "the short job to start")
    _show_jobs(evidence)
    if is_bound("long") or is_bound("large"):
        raise SandboxError("another job than the short one started in the reserved room.")

    await until(lambda: _phases(evidence, "short") == ["Succeeded"], "the short job to end")
    await stage.api.delete(PODS.path(stage.namespace, name_of(earlier)))
    await until(lambda: evidence.started("large") == size, "the large gang to start")
    say(
        "`short` was sure to end in time, so it ran. `long` was not, so it waited. "
        f"When `earlier` was deleted, all {size} members of `large` started.",
        style="bold green",
    )


def _show_jobs(evidence: Evidence) -> None:
    show_table(
        ("Job", "Time limit", "Started", "Nodes"),
        (
            (
                job,
                limit,
                f"{evidence.started(job)} of {len(evidence.members(job))}",
                " ".join(node_of(pod) or "-" for pod in evidence.members(job)),
            )
            for job, limit in _LIMITS.items()
        ),
    )


def _phases(evidence: Evidence, job: str) -> list[str]:
    return [pod["status"]["phase"] for pod in evidence.members(job)]


def _holds_gpus(pod: Json) -> bool:
    limits = (each["resources"].get("limits", ()) for each in pod["spec"]["containers"])
    return pod["status"]["phase"] == "Running" and any(GPU in each for each in limits)


def _annotations(job: str, run_seconds: int | None = None) -> dict[str, str]:
    ending = {} if run_seconds is None else {RUN_SECONDS: str(run_seconds)}
    return {keys.TIME_LIMIT: _LIMITS[job], **ending}


def _pod(job: str, *, run_seconds: int | None = None) -> Json:
    return whole_node_pod(job, _annotations(job, run_seconds))

"""A scene of the demo: a Job with no retries is preempted, comes back, and completes."""

from reconciler.kube.kinds import JOBS, PODS
from reconciler.model import keys
from reconciler.model.job_reply import JobReply, read_job
from reconciler.model.json import Json
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.evidence import Evidence, node_of
from reconciler.sandbox.jobs import Until, gang_of
from reconciler.sandbox.narration import heading, say
from reconciler.sandbox.nodes import GPU, HOSTNAME
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.sandbox.replica import ReplicaProcess
from reconciler.sandbox.stage import NODE_COUNT, Stage

_NAME, _SIZE = "borrower", 2
_PATIENCE_SECONDS = 60


async def show_requeue(
    stage: Stage, evidence: Evidence, leader: ReplicaProcess, until: Until
) -> None:
    """Play the scene. It needs a cluster whose GPUs are idle, and leaves it so."""

    def running() -> list[Json]:
        members = evidence.members(_NAME)
        return [pod for pod in members if pod["status"]["phase"] == "Running"]

    async def listed() -> JobReply:
        return read_job(await leader.ask(f"/ws/v1/reconciler/jobs/{stage.namespace}/{_NAME}"))

    async def status() -> Json:
        found: Json = (await stage.api.get(JOBS.path(stage.namespace, _NAME)))["status"]
        return found

    async def has_completed() -> bool:
        return "completionTime" in await status()

    heading("A job is preempted, and comes back")
    await stage.create([_job()])
    await until(lambda: len(running()) == _SIZE, "the borrower to start")
    first = set(map(uid_of, running()))
    say(f"The Job `{_NAME}` has backoffLimit: 0, and borrows GPUs on {_nodes(running())}.")

    owners = await stage.create(gang_of("owner", NODE_COUNT - 1, {}))
    await until(lambda: evidence.started("owner") == len(owners), "the owner to preempt")
    await until(lambda: not running(), "the borrower to stop")
    if (job := await listed()).requeue is None:
        raise SandboxError("the job that was preempted is not requeued.")
    say(f"Research takes the {len(owners)} nodes that it is guaranteed. `{_NAME}` is {job.state}:")
    say(f"  {job.requeue.message}", style="cyan")

    for pod in owners:
        await stage.api.delete(PODS.path(stage.namespace, name_of(pod)))
    await until(lambda: len(set(map(uid_of, running())) - first) == _SIZE, "it to come back")
    nodes = _nodes(running())
    for pod in running():
        path = PODS.path(stage.namespace, name_of(pod), "status")
        await stage.api.patch(path, {"status": {"phase": "Succeeded"}})
    await leader.until(has_completed, "seeing the borrower complete", _PATIENCE_SECONDS)
    if failed := (await status()).get("failed"):
        raise SandboxError(f"the preemption cost the Job {failed} retries.")
    say(
        f"When that work ended, `{_NAME}` started again on {nodes}, and completed with no retry "
        "spent.",
        style="bold green",
    )
    await until(lambda: not evidence.members("owner"), "the pods to go")


def _nodes(pods: list[Json]) -> str:
    return " and ".join(sorted(map(node_of, pods)))


def _job() -> Json:
    """Return a gang on two nodes, in its namespace's queue, which is guaranteed nothing."""
    labels = {keys.APP_ID: _NAME}
    apart = [{"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME}]
    container = {"name": "main", "image": "busybox:1.37", "resources": {"limits": {GPU: "2"}}}
    template = {
        "metadata": {"labels": labels, "annotations": {keys.GANG: "true"}},
        "spec": {
            "schedulerName": "yunikorn",
            "restartPolicy": "Never",
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
            },
            "containers": [container],
        },
    }
    spec = {"parallelism": _SIZE, "completions": _SIZE, "backoffLimit": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": _NAME}, "spec": spec}

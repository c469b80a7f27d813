"""A stand-in for Kubeflow's training operator, for one PyTorchJob on a real API server.

Under `restartPolicy: Never` the real one fails the job for good with a pod that is terminating.
"""

from contextlib import suppress

import anyio

from reconciler.kube.errors import Refused
from reconciler.kube.kinds import Kind
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.store import merged
from tests.support.manifests import manifest, pod_template

PYTORCH_JOBS = Kind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
_POLL_SECONDS = 0.2


def pytorch_job(name, **pod_fields):
    """A master and a worker."""
    role = {"replicas": 1, "restartPolicy": "Never", "template": pod_template(**pod_fields)}
    spec = {"pytorchReplicaSpecs": {"Master": role, "Worker": role}}
    return manifest(PYTORCH_JOBS.api_version, PYTORCH_JOBS.name, name, spec=spec)


class TrainingOperator:
    def __init__(self, cluster, job):
        self._cluster, self.job = cluster, job
        self.states = []  # that it has reported, in order

    async def run(self):
        """Until the job has ended."""
        while not {"Succeeded", "Failed"} & set(self.states):
            await self.reconcile()
            await anyio.sleep(_POLL_SECONDS)

    async def reconcile(self):
        self.job = await self._cluster.get(self.job)
        pods = [pod for pod in self._cluster.pods() if self._owns(pod)]
        staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        phases = {pod["status"]["phase"] for pod in pods}
        if self.job["spec"].get("runPolicy", {}).get("suspend"):
            for pod in staying:
                with suppress(Refused):
                    await self._cluster.delete(pod)
            await self._report("Suspended")
        elif staying != pods or "Failed" in phases:
            await self._report("Failed")
        elif phases == {"Succeeded"}:
            await self._report("Succeeded")
        else:
            await self._report("Running")
            made = set(map(name_of, pods))
            for pod in self._wanted_pods():
                if name_of(pod) not in made:
                    await self._cluster.create(pod)

    def _owns(self, pod):
        owners = pod["metadata"].get("ownerReferences", ())
        return any(each["uid"] == uid_of(self.job) for each in owners)

    def _wanted_pods(self):
        job, name = self.job, name_of(self.job)
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {"name": name, "uid": uid_of(job), "controller": True}
        for role, each in job["spec"]["pytorchReplicaSpecs"].items():
            marks = {"job-name": name, "replica-type": role.lower(), "replica-index": "0"}
            meta = {
                "name": f"{name}-{role.lower()}-0",
                "namespace": job["metadata"]["namespace"],
                "labels": {f"training.kubeflow.org/{key}": text for key, text in marks.items()},
                "ownerReferences": [owner],
            }
            yield merged(each["template"], {"apiVersion": "v1", "kind": "Pod", "metadata": meta})

    async def _report(self, state):
        if self.states[-1:] != [state]:
            path = PYTORCH_JOBS.path(self.job["metadata"]["namespace"], name_of(self.job), "status")
            status = {"conditions": [{"type": state, "status": "True"}]}
            await self._cluster.api.send("merge", path, {"status": status})
            self.states.append(state)

"""Volcano's Job."""

from reconciler.sandbox.objects import annotations_of, uid_of
from tests.support.job_controllers.base import GANG, Controller, is_going
from tests.support.manifests import manifest, pod_template


class VolcanoJob(Controller):
    """Its policy restarts it when a pod is evicted, unless it has marked that pod itself."""

    OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
    heeds_the_mark = True

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        own = {key: value for key, value in (marks or {}).items() if key not in GANG}
        own |= {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": "t"}
        template = pod_template(annotations=own, labels={"volcano.sh/job-name": name}, **pod)
        # Its group asks for all the replicas, or for `minAvailable`, and lists them all by task.
        sizes = {"minMember": size if marks else 1, "minTaskMember": {"t": size}}
        world.add(manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec=sizes))
        task = {"name": "t", "replicas": size, "template": template}
        spec = {"tasks": [task], "policies": [{"event": "PodEvicted", "action": "RestartJob"}]}
        made = cls(
            world,
            manifest("batch.volcano.sh/v1alpha1", "Job", name, annotations=annotations, spec=spec),
        )
        made.charged = set()
        return made

    @property
    def outcome(self):
        return self.status.get("state", {}).get("phase")

    def saw(self, pod, is_gone):
        if is_going(pod) and self.OUT_OF_SYNC not in annotations_of(pod) and not self.outcome:
            self.charged.add(uid_of(pod))
            self.retries_spent = len(self.charged)

    def reconcile(self):
        (task,) = self.spec["tasks"]
        pods, commands = self.pods(), self.store.objects["Command.bus.volcano.sh"].values()
        if any(map(self.owns, commands)):
            self.set_status(state={"phase": "Terminated"})
            self.delete_pods()
        elif pods and all(p["status"]["phase"] == "Succeeded" and not is_going(p) for p in pods):
            self.set_status(state={"phase": "Completed"})
        else:
            marked = [pod for pod in pods if self.OUT_OF_SYNC in annotations_of(pod)]
            self.delete_pods(marked if self.heeds_the_mark else [])
            for index in range(task["replicas"]):
                self.make_pod(f"{self.name}-t-{index}", task["template"])

"""KubeRay's kinds."""

from reconciler.sandbox.objects import labels_of
from reconciler.simulation.store import has_ended
from tests.support.job_controllers.base import GANG, Controller, Parent, is_live
from tests.support.job_controllers.batch import Job
from tests.support.manifests import manifest, pod_template


class RayCluster(Controller):
    @staticmethod
    def spec_of(size, marks=None, **pod):
        template = pod_template(annotations=marks, **pod | {"run_seconds": None})
        group = {"groupName": "gpu", "replicas": size - 1, "template": template}
        return {"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]}

    @classmethod
    def of(cls, world, name, size, *, annotations=None, owner=None, **fields):
        spec = cls.spec_of(size, **fields)
        return cls(
            world,
            manifest("ray.io/v1", "RayCluster", name, annotations=annotations, spec=spec),
            owner,
        )

    def reconcile(self):
        self.delete_pods(None if self.spec.get("suspend") else list(filter(has_ended, self.pods())))
        (workers,) = self.spec["workerGroupSpecs"]
        wanted = ("head", "headgroup", 1), ("worker", "gpu", workers["replicas"])
        for kind, group, count in () if self.spec.get("suspend") else wanted:
            labels = {"ray.io/cluster": self.name, "ray.io/node-type": kind, "ray.io/group": group}
            there = sum(
                labels.items() <= labels_of(pod).items() for pod in self.pods() if is_live(pod)
            )
            for _ in range(count - there):
                self.make_pod(
                    f"{self.name}-{kind}-{next(self.serials)}", workers["template"], labels
                )


class RayJob(Parent):
    """Its submitter comes once the head runs. Each try has a cluster of another name.

    Past its deadline it leaves the submitter's Job be, and that Job has retries of its own.
    """

    @classmethod
    def of(cls, world, name, size, *, annotations=None, spec=None, marks=None, **pod):
        labels = {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": name}
        own = {key: value for key, value in (marks or {}).items() if key not in GANG}
        spec = {
            "rayClusterSpec": RayCluster.spec_of(size - 1, marks, **pod),
            "submitterPodTemplate": pod_template(labels=labels, annotations=own, **pod),
            **(spec or {}),
        }
        made = cls(world, manifest("ray.io/v1", "RayJob", name, annotations=annotations, spec=spec))
        world.store.changed.subscribe(lambda kind, change, obj: kind == "Pod" and made.wake())
        return made

    @property
    def outcome(self):
        state = self.status.get("jobDeploymentStatus")
        return state if state in ("Complete", "Failed", "ValidationFailed") else None

    def reconcile(self):
        spec = self.spec
        if self.outcome:
            if spec.get("shutdownAfterJobFinishes"):
                self.children[0].delete()
        elif self._is_invalid():
            self.set_status(jobDeploymentStatus="ValidationFailed")
        elif spec.get("suspend"):
            self.delete_children()
            self.children = ()
            self.set_status(jobDeploymentStatus="Suspended", rayClusterName=None)
        elif spec.get("activeDeadlineSeconds"):
            self.set_status(jobDeploymentStatus="Failed", reason="DeadlineExceeded")
        else:
            self.run()

    def _is_invalid(self):
        if not self.spec.get("shutdownAfterJobFinishes"):
            return self.spec.get("suspend")
        strategy = self.spec.get("deletionStrategy", {})
        policies = (strategy.get(end, {}).get("policy") for end in ("onSuccess", "onFailure"))
        return "deletionRules" in strategy or "DeleteNone" in policies

    def run(self):
        if not self.children:
            name = f"{self.name}-{next(self.serials):05}"
            self.set_status(jobDeploymentStatus="Initializing", rayClusterName=name)
            cluster = manifest("ray.io/v1", "RayCluster", name, spec=self.spec["rayClusterSpec"])
            self.children = [RayCluster(self.world, cluster, self)]
        elif len(self.children) == 1:
            if any(pod["status"]["phase"] == "Running" for pod in self.all_pods()):
                spec = {"parallelism": 1, "completions": 1, "backoffLimit": 2}
                spec["template"] = self.spec["submitterPodTemplate"]
                job = manifest("batch/v1", "Job", self.name, spec=spec)
                self.children.append(Job(self.world, job, self))
                self.set_status(jobDeploymentStatus="Running", jobStatus="RUNNING")
        elif outcome := self.children[1].outcome:
            self.retries_spent += self.children[1].retries_spent
            ran = "SUCCEEDED" if outcome == "Complete" else "RUNNING"
            self.set_status(jobDeploymentStatus=outcome, jobStatus=ran)

"""A Job, and the kinds that run Jobs."""

from reconciler.model.meta import format_time, parse_time
from reconciler.sandbox.objects import labels_of, uid_of
from tests.support.job_controllers.base import (
    FINALIZER,
    INDEX,
    Controller,
    Parent,
    is_going,
    is_live,
)
from tests.support.manifests import manifest, pod_template


class Job(Controller):
    """It counts each pod that ends with the finalizer, and one that is being deleted as failed."""

    def __init__(self, world, obj, owner=None):
        self._counted, self.succeeded, self.failed_indexes = set(), [], set()
        super().__init__(world, obj, owner)

    @classmethod
    def of(cls, world, name, size, *, annotations=None, spec=None, owner=None, marks=None, **pod):
        fields = {"parallelism": size, "completions": size, "backoffLimit": 0, **(spec or {})}
        fields["template"] = pod_template(**{"annotations": marks, **pod})
        obj = manifest("batch/v1", "Job", name, annotations=annotations, spec=fields)
        return cls(world, obj, owner)

    def saw(self, pod, is_gone):
        is_tracked = FINALIZER in pod["metadata"].get("finalizers", ())
        if is_tracked and (is_gone or not is_live(pod)) and uid_of(pod) not in self._counted:
            self._counted.add(uid_of(pod))
            if pod["status"]["phase"] == "Succeeded" and not is_going(pod):
                self.succeeded.append(labels_of(pod).get(INDEX))
            elif not (self.spec.get("suspend") or self.outcome):
                self.retries_spent += 1
                if "backoffLimitPerIndex" in self.spec:
                    self.failed_indexes.add(labels_of(pod)[INDEX])

    def reconcile(self):
        spec, live = self.spec, list(filter(is_live, self.pods()))
        self.set_status(succeeded=len(self.succeeded))
        left = spec["completions"] - len(self.succeeded) - len(self.failed_indexes)
        if not self.outcome:
            self._judge(left)
        if self.outcome or spec.get("suspend"):
            self.set_status(startTime=self.status.get("startTime") if self.outcome else None)
            self.delete_pods(live)
            return
        self.set_status(startTime=self.status.get("startTime") or format_time(self.world.now))
        taken = {*self.succeeded, *self.failed_indexes, *(labels_of(p).get(INDEX) for p in live)}
        free = (str(n) for n in range(spec["completions"]) if str(n) not in taken)
        for _ in range(min(spec["parallelism"], left) - len(live)):
            index = {INDEX: next(free)} if spec.get("completionMode") == "Indexed" else {}
            name = f"{self.name}-{index.get(INDEX, 'x')}-{next(self.serials)}"
            self.make_pod(name, spec["template"], index, finalizers=[FINALIZER])

    def _judge(self, left):
        spec, started = self.spec, self.status.get("startTime")
        if (limit := spec.get("activeDeadlineSeconds")) and started:
            if (to_go := parse_time(started) + limit - self.world.now) <= 0:
                self.set_condition("Failed", reason="DeadlineExceeded")
                return
            self.world.clock.after(to_go, self.wake)
        if self.retries_spent > spec["backoffLimit"]:
            self.set_condition("Failed", reason="BackoffLimitExceeded")
        elif left <= 0:
            self.set_condition("Failed" if self.failed_indexes else "Complete")


class JobSet(Parent):
    @classmethod
    def of(cls, world, name, size, *, annotations=None, owner=None, marks=None, **pod):
        labels = {
            "jobset.sigs.k8s.io/jobset-name": name,
            "jobset.sigs.k8s.io/replicatedjob-name": "node",
        }
        template = pod_template(annotations=marks, labels=labels, **pod)
        job = {"parallelism": size, "completions": size, "backoffLimit": 0, "template": template}
        job["completionMode"] = "Indexed"
        spec = {"replicatedJobs": [{"name": "node", "replicas": 1, "template": {"spec": job}}]}
        obj = manifest(
            "jobset.x-k8s.io/v1alpha2", "JobSet", name, annotations=annotations, spec=spec
        )
        return cls(world, obj, owner)

    def reconcile(self):
        if not self.children:
            spec = self.spec["replicatedJobs"][0]["template"]["spec"]
            self.children = [
                Job(self.world, manifest("batch/v1", "Job", f"{self.name}-node-0", spec=spec), self)
            ]
        (child,) = self.children
        if self.status.get("terminalState") == "Failed":
            self.delete_children()
        elif child.outcome:
            self.retries_spent = child.retries_spent
            state = "Completed" if child.outcome == "Complete" else "Failed"
            self.set_condition(state)
            self.set_status(terminalState=state)


class TrainJob(Parent):
    @classmethod
    def of(cls, world, name, size, *, annotations=None, **fields):
        spec = {"runtimeRef": {"name": "torch"}}
        obj = manifest(
            "trainer.kubeflow.org/v1alpha1", "TrainJob", name, annotations=annotations, spec=spec
        )
        made = cls(world, obj)
        made.children = [JobSet.of(world, name, size, owner=made, **fields)]
        return made

    def reconcile(self):
        (child,) = self.children
        self.retries_spent = child.retries_spent
        if child.outcome == "Failed":
            self.set_condition("Failed", reason=child.condition("Failed").get("reason"))
        elif child.outcome:
            self.set_condition("Complete")

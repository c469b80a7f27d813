"""Stand-ins for the controllers of workloads, on virtual time.

Each takes an eviction, a suspension and an ending as its real program does, with the least
forgiving policy that the kind has: no retries. `retries_spent` counts what it would have charged.
"""

import itertools

from reconciler.model.meta import format_time, parse_time
from reconciler.sandbox.objects import annotations_of, labels_of, name_of, uid_of
from reconciler.simulation.store import has_ended, merged
from tests.support.manifests import manifest, pod_template

FINALIZER = "batch.kubernetes.io/job-tracking"
INDEX = "batch.kubernetes.io/job-completion-index"
GANG = {"gang-reconciler/gang": "true"}
_REACTION_SECONDS = 0.2
_serials = itertools.count()


def is_going(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_live(pod):
    return not (has_ended(pod) or is_going(pod))


class Controller:
    """It creates its object, and reconciles shortly after that or anything of its own changes."""

    def __init__(self, world, obj, owner=None):
        self.world, self.store = world, world.store
        self.retries_spent, self.is_down, self._is_due = 0, False, False
        self._made = self.store.create(merged(obj, {"metadata": owner.as_owner if owner else {}}))
        self.name, self.uid = name_of(self._made), uid_of(self._made)
        self.store.changed.subscribe(self._changed)
        self.wake()

    @property
    def obj(self):
        return self.store.current(self._made)

    @property
    def spec(self):
        return self.obj["spec"]

    @property
    def status(self):
        return self.obj.get("status", {})

    @property
    def as_owner(self):
        fields = {key: self._made[key] for key in ("apiVersion", "kind")}
        return {
            "ownerReferences": [fields | {"name": self.name, "uid": self.uid, "controller": True}]
        }

    @property
    def outcome(self):
        """In its own object's words, or None."""
        return next(
            (name for name in ("Failed", "Complete", "Completed", "Succeeded") if self.has(name)),
            None,
        )

    def owns(self, obj):
        return any(each["uid"] == self.uid for each in obj["metadata"].get("ownerReferences", ()))

    def pods(self):
        return [pod for pod in self.store.objects["Pod"].values() if self.owns(pod)]

    def has(self, condition):
        return self.condition(condition).get("status") == "True"

    def condition(self, name):
        return next((c for c in self.status.get("conditions", ()) if c["type"] == name), {})

    def set_condition(self, name, value=True, **fields):
        if self.has(name) != value:
            at = {"lastTransitionTime": format_time(self.world.now)}
            self.set_status(conditions=[{"type": name, "status": str(value), **at, **fields}])

    def set_status(self, **fields):
        self.store.patch(self.obj, {"status": fields})

    def make_pod(self, name, template, labels=None, **meta):
        meta = {"name": name, "labels": labels or {}, **self.as_owner, **meta}
        if not self.store.objects["Pod"].get((self.world.namespace, name)):
            self.store.create(
                merged(template, {"apiVersion": "v1", "kind": "Pod", "metadata": meta})
            )

    def delete_pods(self, pods=None):
        for pod in self.pods() if pods is None else pods:
            if self.store.current(pod) and not is_going(pod):
                self.store.delete(pod, stop_seconds=None)

    def delete(self):
        if self.obj:
            self.store.delete(self.obj)
            self.delete_pods()

    def wake(self, after=_REACTION_SECONDS):
        if not self._is_due:
            self._is_due = True
            self.world.clock.after(after, self._run)

    def _run(self):
        self._is_due = False
        if self.obj and uid_of(self.obj) == self.uid and not self.is_down:
            self.reconcile()

    def _changed(self, kind, change, obj):
        if uid_of(obj) == self.uid or self.owns(obj):
            if kind == "Pod" and self.obj:
                self.saw(obj, is_gone=change == "drop")
            self.wake()

    def saw(self, pod, is_gone):
        """A pod of its own has changed."""

    def reconcile(self):
        raise NotImplementedError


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
            name = f"{self.name}-{index.get(INDEX, 'x')}-{next(_serials)}"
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


class Parent(Controller):
    """It makes other workloads, and is charged what they are."""

    children = ()

    def all_pods(self):
        return [*self.pods(), *(pod for each in self.children for pod in _all_pods(each))]

    def delete(self):
        super().delete()
        self.delete_children()

    def delete_children(self):
        for each in self.children:
            each.delete()


def _all_pods(controller):
    return controller.all_pods() if isinstance(controller, Parent) else controller.pods()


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


class PyTorchJob(Controller):
    """Under `restartPolicy: Never` a terminating pod counts as failed. Exit code 0 is success."""

    api_version, kind, field, head = (
        "kubeflow.org/v1",
        "PyTorchJob",
        "pytorchReplicaSpecs",
        "Master",
    )

    @classmethod
    def of(
        cls, world, name, size, *, annotations=None, spec=None, marks=None, policy="Never", **pod
    ):
        template = pod_template(annotations=marks, **pod)
        counts = {cls.head: 1, "Worker": size - 1}
        roles = {
            role: {"replicas": count, "restartPolicy": policy, "template": template}
            for role, count in counts.items()
        }
        spec = {cls.field: roles, "runPolicy": {}, **(spec or {})}
        return cls(
            world, manifest(cls.api_version, cls.kind, name, annotations=annotations, spec=spec)
        )

    def labels(self, role, index):
        marks = {"job-name": self.name, "replica-type": role.lower(), "replica-index": str(index)}
        return {f"training.kubeflow.org/{key}": value for key, value in marks.items()}

    def reconcile(self):
        policy = self.spec["runPolicy"]
        if self.outcome:
            if policy.get("cleanPodPolicy") == "Running":
                self.delete_pods(list(filter(is_live, self.pods())))
            return
        self.set_condition("Suspended", bool(policy.get("suspend")))
        if policy.get("suspend"):
            self.delete_pods()
        elif policy.get("activeDeadlineSeconds"):
            message = f"{self.kind} has failed because it was active longer than specified deadline"
            self.set_condition("Failed", message=message)
        else:
            self.run()

    def run(self):
        for pod in self.pods():
            role = labels_of(pod)["training.kubeflow.org/replica-type"].title()
            is_final = self.spec[self.field][role]["restartPolicy"] == "Never"
            if role == self.head and pod["status"]["phase"] == "Succeeded":
                self.set_condition("Succeeded")
            elif is_final and (is_going(pod) or pod["status"]["phase"] == "Failed"):
                self.retries_spent += 1
                self.set_condition("Failed")
        for role in () if self.outcome else self.spec[self.field]:
            self.make_role(role)

    def make_role(self, role):
        each = self.spec[self.field][role]
        for index in range(each["replicas"]):
            name = f"{self.name}-{role.lower()}-{index}"
            self.make_pod(name, each["template"], self.labels(role, index))


class MPIJob(PyTorchJob, Parent):
    """Its launcher is a Job, which it suspends with itself, and whose end is its own."""

    api_version, kind, field, head = "kubeflow.org/v2beta1", "MPIJob", "mpiReplicaSpecs", "Launcher"

    def reconcile(self):
        suspended = bool(self.spec["runPolicy"].get("suspend"))
        if not self.children:
            template = self.spec[self.field][self.head]["template"]
            template = merged(template, {"metadata": {"labels": self.labels(self.head, 0)}})
            spec = {"parallelism": 1, "completions": 1, "backoffLimit": 0, "template": template}
            self.children = [
                Job(
                    self.world,
                    manifest("batch/v1", "Job", f"{self.name}-launcher", spec=spec),
                    self,
                )
            ]
        (launcher,) = self.children
        self.retries_spent = launcher.retries_spent
        if launcher.outcome:
            ended = "Succeeded" if launcher.outcome == "Complete" else "Failed"
            self.set_condition(ended, reason=launcher.condition("Failed").get("reason"))
            if self.spec["runPolicy"].get("cleanPodPolicy") == "Running":
                self.delete_pods()
            return
        self.store.patch(launcher.obj, {"spec": {"suspend": suspended}})
        self.set_condition("Suspended", suspended)
        self.delete_pods() if suspended else self.make_role("Worker")


class RayCluster(Controller):
    @classmethod
    def of(cls, world, name, size, *, annotations=None, owner=None, marks=None, **pod):
        template = pod_template(annotations=marks, **pod | {"run_seconds": None})
        group = {"groupName": "gpu", "replicas": size - 1, "template": template}
        spec = {"headGroupSpec": {"template": template}, "workerGroupSpecs": [group]}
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
            there = sum(labels_of(pod) == labels for pod in self.pods() if is_live(pod))
            for _ in range(count - there):
                self.make_pod(f"{self.name}-{kind}-{next(_serials)}", workers["template"], labels)


class RayJob(Parent):
    """Its submitter comes once the head runs. Each try has a cluster of another name."""

    @classmethod
    def of(cls, world, name, size, *, annotations=None, **fields):
        spec = {"submitterPodTemplate": pod_template()}
        made = cls(world, manifest("ray.io/v1", "RayJob", name, annotations=annotations, spec=spec))
        made.size, made.fields = size, fields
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
        elif spec.get("suspend") and not spec.get("shutdownAfterJobFinishes"):
            self.set_status(jobDeploymentStatus="ValidationFailed")
        elif spec.get("suspend"):
            self.delete_children()
            self.children = ()
            self.set_status(jobDeploymentStatus="Suspended")
        elif spec.get("activeDeadlineSeconds"):
            self.set_status(jobDeploymentStatus="Failed", reason="DeadlineExceeded")
        else:
            self.run()

    def run(self):
        if not self.children:
            name = f"{self.name}-{next(_serials):05}"
            self.children = [
                RayCluster.of(self.world, name, self.size - 1, owner=self, **self.fields)
            ]
            self.set_status(jobDeploymentStatus="Initializing")
        elif len(self.children) == 1:
            if any(pod["status"]["phase"] == "Running" for pod in self.all_pods()):
                marks = self.fields.get("marks") or {}
                fields = self.fields | {"marks": {k: v for k, v in marks.items() if k not in GANG}}
                self.children.append(Job.of(self.world, self.name, 1, owner=self, **fields))
                self.set_status(jobDeploymentStatus="Running", jobStatus="RUNNING")
        elif outcome := self.children[1].outcome:
            self.retries_spent += self.children[1].retries_spent
            ran = "SUCCEEDED" if outcome == "Complete" else "RUNNING"
            self.set_status(jobDeploymentStatus=outcome, jobStatus=ran)


class SparkApplication(Controller):
    """Losing its driver fails it, and a resumption counts as a further attempt."""

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        spec = {"batchScheduler": "yunikorn"}
        obj = manifest(
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            name,
            annotations=annotations,
            spec=spec,
        )
        made = cls(world, obj)
        made.size, made.fields = size, pod | {"annotations": marks}
        return made

    @property
    def state(self):
        return self.status.get("applicationState", {}).get("state")

    @property
    def outcome(self):
        return self.state if self.state in ("COMPLETED", "FAILED") else None

    def owns(self, obj):
        return labels_of(obj).get("sparkoperator.k8s.io/app-name") == self.name

    def reconcile(self):
        driver = next((p for p in self.pods() if labels_of(p)["spark-role"] == "driver"), None)
        if driver is None or not is_live(driver):
            self.delete_pods([pod for pod in self.pods() if pod is not driver])
        if self.outcome:
            return
        if self.spec.get("suspend"):
            self.delete_pods()
            self._enter("SUSPENDING" if self.pods() else "SUSPENDED")
        elif self.state in (None, "SUSPENDED"):
            attempts = self.status.get("executionAttempts", 0) + 1
            self.retries_spent, self._id = attempts - 1, f"spark-{next(_serials)}"
            self.set_status(executionAttempts=attempts, submissionAttempts=attempts)
            self.make_pod(
                f"{self.name}-driver", pod_template(**self.fields), self._labels("driver")
            )
            self._enter("SUBMITTED")
        elif driver is None or not is_live(driver):
            has_succeeded = driver and driver["status"]["phase"] == "Succeeded"
            self._enter("COMPLETED" if has_succeeded else "FAILED")
        elif driver["status"]["phase"] == "Running":
            self._enter("RUNNING")
            owner = {
                "kind": "Pod",
                "name": name_of(driver),
                "uid": uid_of(driver),
                "controller": True,
            }
            template = pod_template(**self.fields | {"run_seconds": None})
            for _ in range(self.size - sum(map(is_live, self.pods()))):
                name = f"{self.name}-exec-{next(_serials)}"
                self.make_pod(name, template, self._labels("executor"), ownerReferences=[owner])

    def _labels(self, role):
        return {
            "sparkoperator.k8s.io/app-name": self.name,
            "spark-app-selector": self._id,
            "spark-role": role,
        }

    def _enter(self, state):
        self.set_status(applicationState={"state": state})


class VolcanoJob(Controller):
    """Its policy restarts it when a pod is evicted, unless it has marked that pod itself."""

    OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
    heeds_the_mark = True

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        marks = marks and marks | {key: str(size) for key in GANG if key in marks}
        task = {"name": "t", "replicas": size, "template": pod_template(annotations=marks, **pod)}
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


class Deployment(Controller):
    """With its one ReplicaSet. It leaves failed pods where they are."""

    @classmethod
    def of(cls, world, name, size, *, annotations=None, marks=None, **pod):
        template = pod_template(annotations=marks, restartPolicy="Always", **pod)
        spec = {"replicas": size, "template": template}
        return cls(
            world, manifest("apps/v1", "Deployment", name, annotations=annotations, spec=spec)
        )

    @property
    def as_owner(self):
        fields = {"kind": "ReplicaSet", "name": f"{self.name}-abc", "uid": f"{self.uid}-abc"}
        return {"ownerReferences": [fields | {"controller": True}]}

    def owns(self, obj):
        return obj["metadata"].get("ownerReferences") == self.as_owner["ownerReferences"]

    def reconcile(self):
        for _ in range(self.spec["replicas"] - sum(map(is_live, self.pods()))):
            name = f"{self.name}-abc-{next(_serials)}"
            self.make_pod(name, self.spec["template"], {"pod-template-hash": "abc"})


BATCH_KINDS = (Job, JobSet, TrainJob, PyTorchJob, MPIJob, RayJob, SparkApplication, VolcanoJob)


def pods_of(controller):
    return _all_pods(controller)


def running(controller):
    return [p for p in pods_of(controller) if is_live(p) and p["status"]["phase"] == "Running"]


def job_named(world, name):
    """The scheduler's one job of that name."""
    (job,) = (job for job in world.cache.all_jobs if job.name == name)
    return job

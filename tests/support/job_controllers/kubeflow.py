"""The jobs of the training operator and the MPI operator."""

from reconciler.sandbox.objects import labels_of
from reconciler.simulation.store import merged
from tests.support.job_controllers.base import Controller, Parent, is_going, is_live
from tests.support.job_controllers.batch import Job
from tests.support.manifests import manifest, pod_template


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


class TFJob(PyTorchJob):
    kind, field, head = "TFJob", "tfReplicaSpecs", "Chief"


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

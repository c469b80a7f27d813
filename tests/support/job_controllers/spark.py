"""The Spark operator's SparkApplication."""

from reconciler.sandbox.objects import labels_of, name_of, uid_of
from tests.support.job_controllers.base import Controller, is_live
from tests.support.manifests import manifest, pod_template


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
            self.retries_spent, self._id = attempts - 1, f"spark-{next(self.serials)}"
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
                name = f"{self.name}-exec-{next(self.serials)}"
                self.make_pod(name, template, self._labels("executor"), ownerReferences=[owner])

    def _labels(self, role):
        return {
            "sparkoperator.k8s.io/app-name": self.name,
            "spark-app-selector": self._id,
            "spark-role": role,
        }

    def _enter(self, state):
        self.set_status(applicationState={"state": state})

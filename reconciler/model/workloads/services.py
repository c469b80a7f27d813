"""The kinds that never end, and that make an evicted pod again at once."""

from collections.abc import Mapping

from reconciler.model.json import Json
from reconciler.model.workloads.base import Adapter, Status, Workload


class _Service(Adapter):
    is_service, rights = True, ()

    def status(self, obj: Json, spec: Json, status: Json) -> Status:
        return Status(suspended=spec.get("replicas") == 0)

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        return False


class Deployment(_Service):
    kind, plural, aliases, is_built_in = "Deployment.apps", "deployments", ("deploy",), True


class StatefulSet(_Service):
    kind, plural, aliases, is_built_in = "StatefulSet.apps", "statefulsets", ("sts",), True


class LeaderWorkerSet(_Service):
    """A LeaderWorkerSet, each of whose groups is a job."""

    kind, plural, aliases = "LeaderWorkerSet.leaderworkerset.x-k8s.io", "leaderworkersets", ("lws",)

    def facts(self, spec: Json, status: Json) -> Json:
        policy = (spec.get("leaderWorkerTemplate") or {}).get("restartPolicy")
        return {"groups": int(spec.get("replicas", 1)), "apart": policy in ("None", "Default")}

    def is_vital(self, workload: Workload, labels: Mapping[str, str]) -> bool:
        is_leader = labels.get("leaderworkerset.sigs.k8s.io/worker-index") == "0"
        return is_leader or not workload.facts.get("apart")

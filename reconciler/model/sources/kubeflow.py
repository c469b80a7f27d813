"""The jobs of Kubeflow's training operator and MPI operator."""

from reconciler.model.json import Json
from reconciler.model.sources.base import (
    GangDemand,
    Membership,
    PodMeta,
    Ref,
    SourceKind,
    queue_named,
    role_of,
    whole_number,
)

_PREFIX = "training.kubeflow.org/"
NAME = _PREFIX + "job-name"
# With no master, the others meet at the first worker.
FIRST_REPLICA = (_PREFIX + "replica-index", "0")
MPI_LABEL = (_PREFIX + "operator-name", "mpi-operator")
_KINDS = ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")


def membership_of(pod: PodMeta) -> Membership | None:
    name = pod.labels.get(NAME)
    role = pod.labels.get(_PREFIX + "replica-type") or pod.labels.get(_PREFIX + "job-role")
    if not (name and role):
        return None
    # MPI's launcher belongs to a Job.
    kind = pod.owner.kind if pod.owner and pod.owner.kind in _KINDS else "MPIJob"
    ref = Ref(f"{kind}.kubeflow.org", pod.namespace, name)
    return Membership(f"{name}.{kind.lower()}", role.lower(), ref)


def _read(spec: Json) -> GangDemand:
    replicas: Json = next((v for key, v in spec.items() if key.endswith("ReplicaSpecs")), {})
    elastic = (spec.get("elasticPolicy") or {}).get("minReplicas")
    roles = {}
    for name, each in sorted(replicas.items(), key=lambda each: each[0].lower() == "worker"):
        role, count = name.lower(), whole_number(each.get("replicas"), "replicas", 1)
        least = 0 if role == "evaluator" else count
        if role == "worker":
            count = min(count, whole_number(elastic, "minReplicas", count))
            least = count if elastic else 0
        roles[role] = role_of(each.get("template"), count, later=role == "launcher", least=least)
    policy = (spec.get("runPolicy") or {}).get("schedulingPolicy") or {}
    return GangDemand(
        roles,
        whole_number(policy.get("minAvailable"), "minAvailable") or None,
        queue=queue_named(policy.get("queue")),
        priority=str(policy.get("priorityClass") or "") or None,
    )


APIS = tuple(
    SourceKind(f"{kind}.kubeflow.org", f"{kind.lower()}s", ("v2beta1", "v1"), _read)
    for kind in _KINDS
)

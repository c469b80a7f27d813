"""Whether failing a pod ends its work, or only has its owner make another like it."""

from reconciler.model.pod import Pod
from reconciler.model.sources import jobset, kubeflow, volcano

# These give up after some failures, as does every kind whose name ends in Job.
_OWNERS_THAT_GIVE_UP = ("SparkApplication", "Workflow", "TaskRun")
# Unless they are part of a workload that may then start over, as often as its owner likes.
_RESTARTING = frozenset((jobset.NAME, kubeflow.NAME, volcano.JOB_NAME))


def is_made_again(pod: Pod) -> bool:
    """Return whether a failure may be answered with an equal pod, without end.

    An owner that we do not know is taken to do so, as KubeRay and a Spark driver do: a pod that
    waits with a reason harms nobody, and a loop floods the API server.
    """
    if pod.restarts_always or not _RESTARTING.isdisjoint(pod.labels):
        return True
    kind = pod.owner and pod.owner.kind
    return kind is not None and not kind.endswith("Job") and kind not in _OWNERS_THAT_GIVE_UP

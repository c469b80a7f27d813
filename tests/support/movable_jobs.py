"""Long jobs that consent to moves, for any traffic. They get in the way of its large work."""

from reconciler.simulation.store import merged
from tests.support import job_controllers as c
from tests.support.invariants.pods import OURS
from tests.support.manifests import APP_ID, RUN_SECONDS, STOP_SECONDS, gang, manifest, task_group


def add_movable_job(world, chance, name, like):
    """Add a Job whose pods are like that one. Its limit is too far off to be waited for."""
    size = chance.choice((1, 1, 2))
    own = {
        OURS + "movable": chance.choice(("true", "true", "true", "false")),
        OURS + "time-limit": "2h",
        RUN_SECONDS: str(chance.choice((70, 110))),
        STOP_SECONDS: str(chance.choice((0, 2))),
    }
    if size > 1 and chance.random() < 0.5:
        requests = like["spec"]["containers"][0]["resources"]["requests"]
        rules = {"nodeSelector": like["spec"].get("nodeSelector", {})}
        own |= gang(task_group("workers", size, resources=requests, **rules), style="Wait")
    template = merged(
        {"metadata": like["metadata"], "spec": like["spec"]},
        {
            "metadata": {"name": None, "labels": {APP_ID: name}, "annotations": own},
            "spec": {"activeDeadlineSeconds": None, "terminationGracePeriodSeconds": 2},
        },
    )
    spec = {"parallelism": size, "completions": size, "backoffLimit": 0, "template": template}
    return c.Job(world, manifest("batch/v1", "Job", name, spec=spec))

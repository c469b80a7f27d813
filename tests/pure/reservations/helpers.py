from reconciler.model.meta import parse_time
from reconciler.sandbox.objects import uid_of
from reconciler.scheduler.explain import explain
from tests.support.manifests import pod
from tests.support.queues import submitted_by

HOUR, DAY = 3600, 86_400
WHOLE = {"gang-reconciler/gang": "true"}
OPPORTUNISTIC = {"gang-reconciler/opportunistic": "true"}


def limited(seconds, **fields):
    return {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0, **fields}


def on_a_port(made):
    made["spec"]["containers"][0]["ports"] = [{"containerPort": 29500, "hostPort": 29500}]
    return made


def reported(world, name):
    """What `explain` says, with its times in seconds from now."""
    answer = explain(world.board, world.cache.pods[uid_of(world.pod(name))], world.now)
    times = ("expectedStart", "startsBy", "backfillBy")
    return answer | {key: answer[key] and parse_time(answer[key]) - world.now for key in times}


def teach(world, user, seconds, **fields):
    world.add(pod(f"{user}-earlier", run_seconds=seconds, annotations=submitted_by(user), **fields))
    world.advance(seconds + 1)

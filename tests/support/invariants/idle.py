"""No work waits that fits the room which is not reserved against it."""

from tests.support.invariants.config import lineage
from tests.support.invariants.fitting import Cluster
from tests.support.invariants.implied import implied_reservations
from tests.support.invariants.work import waiting_work


def left_waiting(world, reservations, now):
    """The names of waiting pods that should have started, in a cluster that is at rest.

    The order of the reservations is not taken from the scheduler. There must be one in which
    each holder is stopped by those before it, and all other work must be stopped by them all.
    Preemptors whose victims are leaving keep off each other's nodes, in no order.
    """
    cluster = Cluster(world)
    reservations = [*reservations, *implied_reservations(world)]
    fitting = [work for work in waiting_work(world) if cluster.fits(work)]

    def is_stopped(work, by):
        kept = [each for each in by if not _may_pass(world, cluster, work, each, now)]
        return not cluster.fits(work, kept)

    def is_held_by(work, reservation):
        return any(pod.uid == reservation.holder for pod in work.pods)

    clearing = [each for each in reservations if _awaits_victims(world, each)]
    fitting = [
        work
        for work in fitting
        if not any(is_held_by(work, each) for each in clearing)
        or not is_stopped(work, [each for each in clearing if not is_held_by(work, each)])
    ]
    ahead = [each for each in reservations if not any(is_held_by(w, each) for w in fitting)]
    while stopped := [work for work in fitting if is_stopped(work, ahead)]:
        fitting = [work for work in fitting if work not in stopped]
        ahead += [each for each in reservations if any(is_held_by(w, each) for w in stopped)]
    return [work.lead.name for work in fitting]


def _awaits_victims(world, reservation):
    if reservation.is_ordinary:
        return False
    there = [pod for node in reservation.capacities for pod in world.on_node[node].values()]
    if holder := world.pods.get(reservation.holder):  # victims for its quota can be anywhere
        there += [world.pods[uid] for uid in holder.planned_victims if uid in world.pods]
    return any(pod.takes_capacity and not pod.live for pod in there)


def _may_pass(world, cluster, work, reservation, now):
    """By one of the manual's grounds that the history can bear out."""
    if reservation.start is not None and now + work.longest_run < reservation.start:
        return True
    holder, queues = world.pods.get(reservation.holder), world.config.current.queues
    if holder is None or (holder.ours and holder.asked_queue is None):
        return False
    theirs = set(lineage(holder.asked_queue) if holder.ours else ())
    if not reservation.is_ordinary or any(queues[p].guaranteed for p in theirs & queues.keys()):
        return False
    used, asked = cluster.usage(work.queue), cluster.demand(work)
    guaranteed = queues[work.queue].guaranteed.items()
    return bool(guaranteed) and all(
        0 < asked[name] <= most - used[name] for name, most in guaranteed
    )

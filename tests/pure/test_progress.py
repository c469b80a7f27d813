"""All work that could ever fit starts, no room is idle in vain, and no step raises.

`--seeds 2000` tries more clusters than the suite does, and `-k tenant` only the tenant's.
"""

import pytest

from reconciler.controllers.scheduling.waking import Waker
from tests.support.cloud_traffic import CloudTraffic
from tests.support.gpu_traffic import GpuTraffic
from tests.support.mixed_traffic import MixedTraffic
from tests.support.reclaim_traffic import GuardedReclaimTraffic, ReclaimTraffic
from tests.support.tenant_traffic import TenantTraffic
from tests.support.traffic import Traffic

_BATCHES, _SUITE_SEEDS = 5, 60


@pytest.fixture
def seeds(request):
    """A fifth of the suite's number, to keep it quick, and all of a larger one."""
    count = request.config.getoption("seeds")
    return range(count if count > _SUITE_SEEDS else count // 5)


def play(kind, seeds):
    """Every third cluster has movable jobs too. Returns how many were moved."""
    moves = 0
    for seed in seeds:
        traffic = kind(seed)
        traffic.movable_jobs = 4 * (seed % 3 == 1)
        try:
            traffic.run()
            assert not traffic.violations()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        moves += len(traffic.world.events(reason="Moved"))
    return moves


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(_BATCHES))
@pytest.mark.parametrize("kind", [Traffic, GpuTraffic, MixedTraffic])
def test_large_work_starts_under_an_endless_stream_of_small_work(seeds, kind, batch):
    play(kind, seeds[batch::_BATCHES])


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(_BATCHES))
def test_guarantees_are_met_whatever_a_tenant_tries(seeds, batch):
    play(TenantTraffic, seeds[batch::_BATCHES])


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(_BATCHES))
def test_queues_reclaim_side_by_side_from_pods_that_are_slow_to_stop(seeds, batch):
    play(GuardedReclaimTraffic if batch % 2 else ReclaimTraffic, seeds[batch::_BATCHES])


@pytest.mark.timeout(0)
def test_all_work_starts_in_a_cluster_that_grows_and_shrinks(seeds):
    play(CloudTraffic, seeds[::6])


RARE = {
    "a promise is kept where quota is lent or a neighbour preempts": (103, 259, 742),
    "a successor keeps the nodes of a promise whose quota is lent": (7771, 8590),
    "a driver's first executor is not left behind its queue": (3348, 7694),
    "a queue that falls below its guarantee passes a reservation": (6538,),
    "a promise that has been withdrawn is not read back from its record": (840,),
}


@pytest.mark.parametrize(
    "seed", [pytest.param(s, id=f"{name}, {s}") for name, seeds in RARE.items() for s in seeds]
)
def test_a_rare_cluster(seed):
    traffic = Traffic(seed)
    traffic.run()
    assert not traffic.violations()


@pytest.mark.parametrize("seed", [59, 157], ids=["room on another model", "quota"])
def test_promised_work_takes_nothing_that_an_earlier_promise_needs(seed):
    traffic = GpuTraffic(seed)
    traffic.run()
    assert not traffic.violations()


RARE_OF_A_KIND = {
    "a preemptor and its leaf's holder do not bar each other": (MixedTraffic, 204),
    "a slot that is held without a placeholder keeps its host port": (MixedTraffic, 84),
    "pods under the id of a preempted application keep its age": (TenantTraffic, 452),
    "no work goes shortest first behind a holder that fits": (Traffic, 619),
    "a preemptor is tried when its last victim goes with no grace": (TenantTraffic, 1076),
    "two promises on one node do not keep a free place from each other": (GpuTraffic, 1771),
    "nor does one keep the place while the other keeps the quota": (GpuTraffic, 5029),
    "the parties to a move do not bar each other by their spread": (MixedTraffic, 2932),
    "a preemptor leaves a free place to the earlier holder in its leaf": (Traffic, 3151),
    "a promised gang starts beside a preemptor that waits for its victim": (MixedTraffic, 4405),
    "two preemptors wait for their own victims": (TenantTraffic, 4929),
    "a placeholder keeps the host port of a member that has ended": (MixedTraffic, 4290),
    "a holder that reserves again is not charged again for idle capacity": (Traffic, 3280),
    "a member that was given another id stays in its gang after a failover": (TenantTraffic, 5059),
    "a move's destination is kept before it is on record": (TenantTraffic, 5242),
    "short work does not take what is reserved for a holder yet to be tried": (MixedTraffic, 658),
    "a preemptor is woken when an earlier one chooses victims": (GuardedReclaimTraffic, 156),
    "an ordinary holder leaves a preemptor's node alone": (GuardedReclaimTraffic, 60),
    "owed work is woken as a holder's queue reaches its guarantee": (ReclaimTraffic, 584),
    "work is woken when the holder ahead of it loses its age": (TenantTraffic, 2808),
}


@pytest.mark.parametrize(("kind", "seed"), RARE_OF_A_KIND.values(), ids=RARE_OF_A_KIND)
def test_a_rare_cluster_as_the_suite_plays_it(kind, seed):
    play(kind, [seed])


def test_a_missed_wakeup_is_noticed(monkeypatch):
    monkeypatch.setattr(Waker, "_note_served", lambda self, queue: None)
    with pytest.raises(AssertionError, match="fits, and sleeps"):
        play(ReclaimTraffic, [584])


def test_starvation_is_noticed(monkeypatch):
    monkeypatch.setattr(Traffic, "patience_seconds", 600)
    with pytest.raises(AssertionError, match="starved"):
        [Traffic(seed, reservation_delay_seconds=3600).run() for seed in range(20)]


@pytest.mark.parametrize("kind", [Traffic, GpuTraffic])
def test_work_that_fits_and_is_left_waiting_is_noticed(kind):
    traffic = kind(0)
    traffic.world.clock.after(10, lambda: traffic.world.stalled.add("scheduling"))
    with pytest.raises(AssertionError, match=r"fits\."):
        traffic.run()


def test_a_guarantee_that_is_met_late_is_noticed():
    traffic = TenantTraffic(0)
    traffic.world.stalled.add("preemption")
    traffic.world.clock.after(150, traffic.world.stalled.clear)
    traffic.run()
    assert any(line.startswith("I15") for line in traffic.violations())

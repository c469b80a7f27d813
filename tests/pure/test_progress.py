"""All work that could ever fit starts, no room is idle in vain, and no step raises.

`--seeds 2000` tries more clusters than the suite does, and `-k tenant` only the tenant's.
"""

import pytest

from tests.support.cloud_traffic import CloudTraffic
from tests.support.gpu_traffic import GpuTraffic
from tests.support.mixed_traffic import MixedTraffic
from tests.support.tenant_traffic import TenantTraffic
from tests.support.traffic import Traffic

_BATCHES, _SUITE_SEEDS = 5, 60


@pytest.fixture
def seeds(request):
    """Half of the suite's number, to keep it quick, and all of a larger one."""
    count = request.config.getoption("seeds")
    return range(count if count > _SUITE_SEEDS else count // 2)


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


def test_a_preemptor_and_its_leafs_holder_do_not_bar_each_other():
    play(MixedTraffic, [204])


def test_a_slot_that_is_held_without_a_placeholder_keeps_its_host_port():
    play(MixedTraffic, [84])


def test_pods_under_the_id_of_a_preempted_application_keep_its_age():
    play(TenantTraffic, [452])


def test_no_work_goes_shortest_first_behind_a_holder_that_fits():
    play(Traffic, [619])


def test_a_preemptor_is_tried_when_its_last_victim_goes_from_another_node_with_no_grace():
    play(TenantTraffic, [1076])


def test_two_promises_on_one_node_do_not_keep_its_free_place_from_each_other():
    play(GpuTraffic, [1771])


def test_the_parties_to_a_move_do_not_bar_each_other_by_their_spread():
    play(MixedTraffic, [2932])


def test_starvation_is_noticed(monkeypatch):
    monkeypatch.setattr(Traffic, "patience_seconds", 600)
    with pytest.raises(AssertionError, match="starved"):
        [Traffic(seed, reservation_delay_seconds=3600).run() for seed in range(20)]


@pytest.mark.parametrize("kind", [Traffic, GpuTraffic])
def test_work_that_fits_and_is_left_waiting_is_noticed(kind):
    traffic = kind(0)
    traffic.world.clock.after(10, lambda: traffic.world.stalled.add("scheduling"))
    with pytest.raises(AssertionError, match="fits"):
        traffic.run()


def test_a_guarantee_that_is_met_late_is_noticed():
    traffic = TenantTraffic(0)
    traffic.world.stalled.add("preemption")
    traffic.world.clock.after(150, traffic.world.stalled.clear)
    traffic.run()
    assert any(line.startswith("I15") for line in traffic.violations())

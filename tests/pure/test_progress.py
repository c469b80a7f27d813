"""All work that could ever fit starts, no room is idle in vain, and no step raises.

`--seeds 10000` tries more clusters than the suite does.
"""

import pytest

from tests.support.gpu_traffic import GpuTraffic
from tests.support.traffic import Traffic

_BATCHES = 5


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(_BATCHES))
@pytest.mark.parametrize("kind", [Traffic, GpuTraffic])
def test_large_work_starts_under_an_endless_stream_of_small_work(request, kind, batch):
    for seed in range(batch, request.config.getoption("seeds"), _BATCHES):
        traffic = kind(seed)
        try:
            traffic.run()
            assert not traffic.world.violations()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


RARE = {
    "a promise is kept where quota is lent or a neighbour preempts": (103, 259, 742),
    "a successor keeps the nodes of a promise whose quota is lent": (7771, 8590),
    "a driver's first executor is not left behind its queue": (3348, 7694),
    "a queue that falls below its guarantee passes a reservation": (6538,),
}


@pytest.mark.parametrize(
    "seed", [pytest.param(s, id=f"{name}, {s}") for name, seeds in RARE.items() for s in seeds]
)
def test_a_rare_cluster(seed):
    traffic = Traffic(seed)
    traffic.run()
    assert not traffic.world.violations()


def test_work_promised_one_model_takes_no_room_that_is_promised_on_another():
    traffic = GpuTraffic(59)
    traffic.run()
    assert not traffic.world.violations()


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

"""All work that could ever fit starts, no room is idle in vain, and no step raises.

`--seeds 10000` tries more clusters than the suite does.
"""

import pytest

from reconciler.controllers.scheduling.parked import ParkedLines
from reconciler.scheduler import reservations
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
    monkeypatch.setattr(reservations, "ahead_of", lambda state, ask: [])
    monkeypatch.setattr("reconciler.controllers.scheduling.parked.ahead_of", lambda state, ask: [])
    monkeypatch.setattr("tests.support.traffic._PATIENCE_SECONDS", 600)
    with pytest.raises(AssertionError, match="starved"):
        [Traffic(seed).run() for seed in range(20)]


def test_a_line_that_is_left_parked_is_noticed(monkeypatch):
    monkeypatch.setattr(ParkedLines, "_allowed_on", lambda self, places, freed: places[:0])
    with pytest.raises(AssertionError, match="fits"):
        [Traffic(seed).run() for seed in range(20)]

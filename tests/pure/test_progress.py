"""All work that could ever fit starts, no room is idle in vain, and no step raises.

`--seeds 10000` tries more clusters than the suite does.
"""

import numpy as np
import pytest

from reconciler.controllers.scheduling.parked import ParkedLines
from reconciler.policy import promises, reservations
from reconciler.sandbox.objects import name_of
from tests.support.traffic import Traffic

_BATCHES = 10


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(_BATCHES))
def test_large_work_starts_under_an_endless_stream_of_small_work(request, batch):
    for seed in range(batch, request.config.getoption("seeds"), _BATCHES):
        traffic = Traffic(seed)
        try:
            traffic.run()
            assert not traffic.world.violations()
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


@pytest.mark.parametrize("seed", [103, 259, 742], ids="seed {}".format)
def test_a_promise_is_kept_where_quota_is_lent_or_a_neighbour_preempts(seed):
    traffic = Traffic(seed)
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


def binds(seed):
    traffic = Traffic(seed)
    traffic.run()
    pods = (obj for kind, _, obj in traffic.world.history if kind == "Pod")
    return {
        name_of(each): each["spec"]["nodeName"] for each in pods if each["spec"].get("nodeName")
    }


@pytest.mark.parametrize("seed", [*range(10), 19, 26])
def test_the_short_cuts_choose_what_trying_every_line_would(monkeypatch, seed):
    # When a tentative reservation holds, and turns firm, depends on which lines are tried. And a
    # new leader orders the pods of one second as they are listed.
    monkeypatch.setattr(promises, "costs_no_one", lambda state, reservation: True)
    monkeypatch.setattr(Traffic, "_disturb", lambda self: None)
    with_short_cuts = binds(seed)

    monkeypatch.setattr(
        ParkedLines,
        "sift",
        lambda self, freed, now: np.flatnonzero(self._hopeful[: len(self.lines)]),
    )
    monkeypatch.setattr(
        ParkedLines, "foremost", lambda self, places, count: [self.lines[each] for each in places]
    )

    assert list(binds(seed).items()) == list(with_short_cuts.items())

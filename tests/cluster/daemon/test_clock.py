import time

import pytest

from reconciler.clock import SteadyClock, elapsed
from reconciler.loops import clock


async def test_a_clock_that_is_a_day_ahead_is_set_by_the_api_servers(cluster, monkeypatch):
    wrong = SteadyClock(lambda: time.time() + 86_400, elapsed)
    monkeypatch.setattr(clock, "CLOCK", wrong)
    await clock.check_clock(cluster.api)
    assert wrong.now() == pytest.approx(time.time(), abs=5)

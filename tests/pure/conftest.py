import gc

import pytest

from reconciler.quiet import without_logs
from tests.support.world import World


@pytest.fixture
def world(request):
    """See tests/support/world.py. Give it settings with `@pytest.mark.tuning(name=value)`."""
    marker = request.node.get_closest_marker("tuning")
    world = World(**(marker.kwargs if marker else {}))
    yield world
    assert not world.engine.replica.tally["grants found by the net"]
    if violations := world.violations():
        pytest.fail("\n".join([*violations, world.describe()]), pytrace=False)


def pytest_configure(config):
    config.addinivalue_line("markers", "tuning(**settings): settings for the world fixture")
    gc.set_threshold(50_000, 1, 50)  # with the defaults, collecting takes a fifteenth of the time


@pytest.fixture(autouse=True)
def quiet():
    """Rendering the engine's log would take longer than most tests."""
    with without_logs():
        yield

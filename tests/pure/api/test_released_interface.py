"""Nothing is gone from the last release's interface. tests/upgrade/record.py has the method."""

import pytest

from reconciler.settings import Settings
from tests.support.manifests import pod
from tests.upgrade import interface
from tests.upgrade.released import COMMIT, fixture
from tests.upgrade.scenes import on
from tests.upgrade.taking_over import starting_up, take_over

RELEASED = fixture("interface")
KEPT_FROM = "/ws/v1/reconciler/explain/default/small"
KEYED_BY_DATA = ".rmDiagnostics.tally.", ".keptForOthers[].nodes."  # by counts, and by nodes


@pytest.fixture
def world():
    return starting_up(COMMIT)


@pytest.fixture
def leader(world, site, client):
    take_over(world, COMMIT)
    site.replica.leading, site.replica.config = world.board, world.engine.replica.config
    site.config_maps = world.engine.config.config_maps
    # An application's end has a time only if the replica saw it.
    world.add(pod("brief", app="brief", run_seconds=1, **on("moved")))
    world.advance(3)
    site.journal.take_sample()
    return client


def test_every_command_and_flag_is_still_there():
    assert set(RELEASED["flags"]) - set(interface.flags()) == set()


def test_every_chart_value_is_still_there():
    assert set(RELEASED["chartValueNames"]) - set(interface.chart_value_names()) == set()


def test_every_setting_still_takes_what_it_took(monkeypatch):
    for name, values in RELEASED["settings"].items():
        assert name in Settings.model_fields
        for value in values:
            monkeypatch.setenv(f"RECONCILER_{name.upper()}", str(value))
            read = Settings().model_dump(mode="json")[name]
            assert read == value, name


async def test_every_route_still_has_its_fields(leader):
    lost = {}
    for route, fields in RELEASED["routes"].items():
        reply = await leader.get(route, headers={"Accept": "application/json"})
        assert reply.status == 200, route
        promised = {field for field in fields if not field.startswith(KEYED_BY_DATA)}
        given = interface.fields(await reply.json())
        if "/explain/" in route:  # only for this pod is a node kept that it could use
            given |= interface.fields(await (await leader.get(KEPT_FROM)).json())
        if missing := promised - given:
            lost[route] = sorted(missing)
    assert lost == {}


async def test_every_metric_still_has_its_type_and_labels(leader):
    for route in ("/metrics", "/ws/v1/metrics"):
        page = await (await leader.get(route)).text()
        assert set(RELEASED["metrics"]) - interface.series(page) == set()

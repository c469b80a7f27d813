"""Work that needs particular devices waits for those, and not for a count."""

import pytest

from tests.pure.devices.helpers import ONE, equip
from tests.support.devices import (
    attribute_is,
    claim_template,
    from_templates,
    gpus,
    request,
    resource_slice,
)
from tests.support.manifests import gang_job, pod

FIRST = {"resourceClaims": from_templates("first")}


def limited(seconds):
    return {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0}


@pytest.mark.parametrize("cause", ["a selector", "taints"])
def test_a_reservation_starts_when_the_wanted_device_is_free(world, cause):
    (node,) = equip(world, 1, 4)
    world.add(claim_template("first", request(where=attribute_is("index", 0))))
    world.add(pod("running", **FIRST, **limited(1000)))
    world.advance(5)
    if cause == "taints":
        taints = [{"key": "example.com/faulty", "effect": "NoSchedule"}]
        tainted = resource_slice(node, gpus(1) + gpus(4, taints=taints)[1:])
        world.patch(world.store.current(tainted), {"spec": tainted["spec"]})
    world.add(pod("waiting", **(FIRST if cause == "a selector" else ONE)))
    world.advance(5)
    world.add(pod("plain"))
    world.advance(5)

    (reservation,) = world.board.reservations
    assert reservation.start - world.now == pytest.approx(985, abs=1)
    assert world.node_of("plain")
    tries = world.board.tally["tries"]
    assert world.until(lambda: world.node_of("waiting")) == pytest.approx(986, abs=2)
    assert world.board.tally["tries"] - tries < 5


def test_pods_that_take_any_device_do_not_starve_a_gang_that_selects_its_own(world):
    equip(world, 2, 2)
    world.add(claim_template("first", request(where=attribute_is("index", 0))))
    world.add(*(pod(f"early-{s}", run_seconds=s, **FIRST) for s in (50, 120)))
    world.advance(5)
    world.add(gang_job("picky", 2, **FIRST))
    for beat in range(4):
        world.advance(30)
        world.add(pod(f"any-{beat}", run_seconds=200, **ONE))

    assert len(world.bound("picky")) == 2

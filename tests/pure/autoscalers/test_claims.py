"""Gangs whose members have volumes or device claims, for which placeholders have to speak."""

import pytest

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of
from tests.support import devices
from tests.support.clouds import IN_ONE_ZONE, autoscale, bought, group, training, with_volumes
from tests.support.manifests import ZONE, claim, storage_class

ZONES = ("a", "b", "c")


@pytest.mark.parametrize("requests", [None, "answered"])
@pytest.mark.parametrize("label", [ZONE, "topology.ebs.csi.aws.com/zone"])
def test_a_zonal_volume_fixes_the_zone(world, label, requests):
    world.add_nodes(2, gpus=8, zone="a", labels={label: "a"})
    cloud = autoscale(
        world, *(group(z, zones=(z,), labels={label: z}) for z in ZONES), requests=requests
    )
    world.add(*with_volumes(label, "c", None, None, None))
    assert world.until(lambda: len(world.running("train")) == 4) < 330
    assert bought(cloud) == [("c", "c")] * 4


def test_nothing_is_bought_for_a_gang_whose_volumes_are_in_two_zones(world):
    cloud = autoscale(world, group(zones=ZONES))
    world.add(*with_volumes(ZONE, "a", "b"))
    world.advance(3600)
    assert not bought(cloud)


def test_a_storage_class_narrows_the_zones(world):
    world.add_nodes(1, cpu="100m", zone="a")
    cloud = autoscale(world, group(zones=ZONES))
    world.add(storage_class("fast", zones=["b"]), claim("data", "fast"))
    world.add(training(annotations=IN_ONE_ZONE, claims=["data"]))
    world.advance(60)
    assert bought(cloud) == [("gpu", "b")] * 4


def test_members_with_device_claims_ask_in_one_zone_with_copies_of_them(world):
    def add_node(zone):
        [name] = world.add_nodes(1, zone=zone)
        world.add(devices.resource_slice(name, devices.gpus(8)))

    def copies():
        return [each for each in world.all(kinds.CLAIM_TEMPLATES) if name_of(each) != "whole"]

    wanted = devices.request(count=8, where=devices.attribute_is("model", "H100"))
    world.add(devices.device_class(), devices.claim_template("whole", wanted))
    for zone in "aab":
        add_node(zone)
    autoscale(world, requests="answered")
    claims = devices.from_templates("whole")
    world.add(training(members=3, gpus=0, annotations=IN_ONE_ZONE, resourceClaims=claims))
    world.advance(30)

    [copy] = copies()
    assert copy["spec"]["spec"]["devices"]["requests"] == [wanted]
    specs = [each["spec"] for each in world.placeholders()]
    assert [each["nodeSelector"] for each in specs] == [{ZONE: "a"}] * 3
    assert specs[0]["resourceClaims"][0]["resourceClaimTemplateName"] == name_of(copy)
    assert specs[0]["containers"][0]["resources"]["requests"] == {"cpu": "1"}
    world.restart()
    world.advance(30)
    assert copies() == [copy]

    add_node("a")
    world.until(lambda: len(world.running("train")) == 3)
    assert not copies()

"""A device selector is refused before it is run if it could take much time or memory."""

import pytest

from reconciler.model.devices.selectors import SelectorError
from tests.pure.devices.helpers import ONE, equip
from tests.pure.devices.test_bad_input import HUNDRED, why_stopped
from tests.pure.devices.test_bad_input import OWN as DRIVERS
from tests.pure.devices.test_selectors import GPU, OWN, verdicts
from tests.support.costs import RUNAWAY_SECONDS, STEP_MIB, measured
from tests.support.devices import claim_template, device, from_templates, request, resource_slice
from tests.support.manifests import pod

TOO_COSTLY = "could take over 10 ms or 10 MB for one device, which is the limit"


def grown(start, growth, levels, use="size(v) > 0"):
    """`growth` is applied to the variable v so many times."""
    return f"cel.bind(v, {start}, {f'cel.bind(v, {growth}, ' * levels}{use}{')' * (levels + 1)}"


TEN = "+".join("v" * 10)
COSTLY = {
    "joined lists": (grown("[1]", TEN, 8), TOO_COSTLY),
    "joined strings": (grown("device.driver", TEN, 8), TOO_COSTLY),
    "joined in a map": (grown("{1: [1]}", f"{{1: {TEN.replace('v', 'v[1]')}}}", 8), TOO_COSTLY),
    "replace": (grown('"aaaa"', 'v.replace("a", v)', 4), TOO_COSTLY),
    "join": (grown('"aaaa"', 'v.split("").join(v)', 4), TOO_COSTLY),
    "format": (grown('"a"', '"%s%s%s%s%s%s".format([v, v, v, v, v, v])', 12), TOO_COSTLY),
    "shared lists, compared": (grown("[1]", "[v, v, v, v, v, v]", 12, "v == v"), TOO_COSTLY),
    "shared lists, flat": (
        grown("[1]", f"[{TEN.replace('+', ',')}].flatten()", 9),
        TOO_COSTLY,
    ),
    "a long map()": ("lists.range(5000).map(a, a) == []", TOO_COSTLY),
    "a range of unknown length": (f"lists.range({OWN}.index * 999999999) == []", TOO_COSTLY),
    "calls in a loop": ('lists.range(9000).all(a, "a".matches("a+"))', TOO_COSTLY),
    "a type that doubles": ("[1]" + ".map(a, {a: a})" * 22 + " == []", "over 16 deep"),
    "a huge pattern": ('"a".matches("(\\\\pL{30}){30}")', "regular expression that cannot be used"),
    "a computed pattern": ('"a".matches("a{999}" + device.driver)', "only literal ones"),
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_costly_selector_is_refused_quickly(case):
    expression, cause = COSTLY[case]
    verdicts("true", GPU)  # loads the library
    with measured() as cost, pytest.raises(SelectorError, match=cause):
        verdicts(expression, GPU)
    assert cost.seconds < RUNAWAY_SECONDS
    assert cost.mib < STEP_MIB


@pytest.mark.parametrize(
    "expression",
    [
        f"{OWN}.model in {[f'GPU-{n:036}' for n in range(220)] + ['H100']}",
        " || ".join(f"{OWN}.index == {n}" for n in range(250)),
        f'["^A100", "^H[12]00$"].exists(p, {OWN}.model.matches(p))',
        'device.attributes.exists(d, device.attributes[d].exists(k, k.startsWith("mod")))',
        f'{OWN}.filter(k, k.contains("e")).map(k, k.upperAscii()).sort()[0] == "HEALTHY"',
        f'{OWN}.model.split("").join("-").replace("-", "") == "H100"',
        f"lists.range(size({OWN}.model) - 1).map(i, i * 2).max() == 4",
        f'"%s/%d".format([device.driver, {OWN}.index]) == "a.io/3"',
    ],
    ids=range(8),
)
def test_what_people_write_is_far_within_the_limit(expression):
    assert verdicts(expression, GPU) == [True]


def test_the_pod_says_which_limit_its_selector_passed(world):
    equip(world, 1, 1)
    assert TOO_COSTLY in why_stopped(world, request(where=COSTLY["joined lists"][0]))


def test_new_devices_are_judged_by_a_costly_selector_in_the_background(world):
    equip(world, 1, 1, attributes={"uuid": "first"})
    loops = f"{DRIVERS}.exists(a, {HUNDRED}.exists(b, {DRIVERS}[a] == 'last'))"
    world.add(claim_template("t", request(where=loops)))
    world.add(pod("costly", resourceClaims=from_templates("t")), pod("plain", **ONE))
    world.advance(1)
    advanced = []
    world.cache.changes.long_survey.subscribe(advanced.append)
    uuids = [*map(str, range(100)), "last"]
    devices = [device(f"d{each}", attributes={"uuid": each}) for each in uuids]
    world.add(resource_slice(world.add_nodes(1)[0], devices))
    world.excused.add("I12")  # the checker does not read such a selector
    world.advance(1)
    assert advanced
    assert world.devices_of("costly") == ["node-1/dlast"]


def test_a_pod_has_a_limit_on_devices_over_all_its_claims(world):
    equip(world, 1, 1)
    (name,) = world.add_nodes(1)
    for part in "ab":
        devices = [device(f"{part}{n}") for n in range(100)]
        world.add(resource_slice(name, devices, name=part, of=2))
    world.add(*(claim_template(each, request(count=32)) for each in "abcde"))
    world.add(pod("p", resourceClaims=from_templates(*"abcde")))
    world.advance(1)
    assert "past the limit of 128 devices for one pod" in world.why_pending("p")

"""What CEL expressions make of a device."""

import subprocess
import sys

import pytest

from reconciler.model.devices.inventory import parse_slice
from reconciler.model.devices.selectors import Effort, Selector, SelectorError
from tests.support.devices import device, resource_slice

OWN, SIZE = 'device.attributes["a.io"]', 'device.capacity["a.io"].memory'


def devices(*attributes):
    each = [device("d", attributes=given, capacity={"memory": "80Gi"}) for given in attributes]
    return parse_slice(resource_slice("n", each, driver="a.io")).devices


def verdicts(expression, *attributes, effort=None):
    selector, effort = Selector(expression), effort or Effort()
    return [bool(selector.select([each], effort)) for each in devices(*attributes)]


TRUE = [
    'device.driver == "a.io" && !device.allowMultipleAllocations',
    f'{OWN}.model == "H100" && {OWN}["index"] == 3 && {OWN}.healthy',
    'device.attributes["b.io"].root == "pci0"',
    f'"model" in {OWN} && has({OWN}.model) && !has(device.attributes["none.io"].model)',
    '"b.io" in device.attributes && !("none.io" in device.attributes)',
    f'{OWN}.?colour.orValue("red") == "red"',
    f'cel.bind(own, {OWN}, own.model.lowerAscii().matches("^h[0-9]+$"))',
    f'{OWN}.exists(name, name == "index") && size({OWN}) == 4',
    f'{SIZE} == quantity("81920Mi") && {SIZE} != quantity("80G")',
    f'{SIZE}.compareTo(quantity("40Gi")) > 0 && {SIZE}.isLessThan(quantity("1Ti"))',
    f'{SIZE}.sub(quantity("79Gi")).add(1).asInteger() == 1073741825',
    'sign(quantity("-1")) == -1 && !quantity("500m").isInteger() && !isQuantity("lots")',
    f'{OWN}.cuda == semver("9.0.0+build") && {OWN}.cuda.major() == 9',
    f'{OWN}.cuda.isGreaterThan(semver("9.0.0-rc.10")) && {OWN}.cuda.isLessThan(semver("10.0.0"))',
    'semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))',
    'semver("v1.02", true) == semver("1.2.0") && !isSemver("v1.2")',
    f'{OWN}.model.find("[0-9]+") == "100" && "a1b2".findAll("[0-9]") == ["1", "2"]',
    f"sets.contains([1, 3], [{OWN}.index]) && [1, 2].sum() == 3 && [1, 2].isSorted()",
]
GPU = {
    "model": "H100",
    "index": 3,
    "healthy": True,
    "cuda": {"version": "9.0.0"},
    "b.io/root": "pci0",
}


@pytest.mark.parametrize("expression", TRUE)
def test_what_kubernetes_adds_to_cel(expression):
    assert verdicts(expression, GPU) + verdicts(f"!({expression})", GPU) == [True, False]


@pytest.mark.parametrize(
    "expression",
    [
        f'{SIZE}.compareTo(semver("1.0.0")) > 0',
        f'{OWN}.cuda.isLessThan("9.0.0")',
        'quantity("x") == 1',
    ],
)
def test_a_misused_value_is_an_error(expression):
    with pytest.raises(SelectorError):
        verdicts(expression, GPU)


def test_devices_that_differ_only_in_what_is_not_read_are_judged_once():
    one, many = Effort(), Effort()
    verdicts(f'{OWN}.model == "H100"', {"model": "H100", "uuid": "0"}, effort=one)
    verdicts(
        f'{OWN}.model == "H100"',
        *({"model": "H100", "uuid": str(i)} for i in range(9)),
        effort=many,
    )
    assert many.spent == one.spent > 0


@pytest.mark.parametrize(
    "expression",
    [
        f'{OWN}["u" + "uid"] == "b"',
        f'{OWN}.exists(k, {OWN}[k] == "b")',
        'cel.bind(d, device, d.attributes["a.io"].uuid == "b")',
    ],
)
def test_a_selector_that_could_read_anything_sees_everything(expression):
    assert verdicts(expression, {"uuid": "a"}, {"uuid": "b"}) == [False, True]


def test_the_library_is_not_loaded_until_a_selector_is_evaluated():
    code = "import sys, reconciler.state.cache; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

"""A short run of the fuzzer, and the inputs that longer ones have found."""

import pytest

from tests.fuzz.running import Campaign, judge
from tests.fuzz.targets import TARGETS, Target

FOUND = [
    ("task-groups", '[{"name": ' + "[" * 5000, "nested too deeply"),
    ("label-selectors", "a==1," * 40_000, "the most is 4096"),
    ("label-selectors", "!(" + "\u2028" * 2000 + ")", "is not a rule"),
    ("cel-selectors", '"\\\x85" == ""', "does not compile"),
    ("cel-selectors", "device.?driver", "gives no boolean"),
    ("queue-files", "a: 1\r\r\rb: {c: 1\rd: 2\r", "the { that opens here is never closed"),
    ("cel-selectors", '"%é".format([1]) == ""', "gives no boolean"),
    ("cel-selectors", f'"H100".find("[0-9]+{"(" * 1500}{")" * 1500}") == "100"', "1"),
    ("traces", "id,submit,run\na,1," + "9" * 30_000 + "x\n", "must be a plain number"),
    ("traces", "id,submit,run,priority\na,1,2," + "9" * 5000, "32-bit whole number"),
]


@pytest.mark.parametrize(("name", "text", "said"), FOUND, ids=range(len(FOUND)))
def test_what_the_fuzzer_has_found(name, text, said):
    answer, fault = judge(TARGETS[name], text)
    assert fault is None
    assert said in answer


@pytest.mark.parametrize("name", TARGETS)
def test_a_short_run(name):
    campaign = Campaign(name, TARGETS[name]._replace(most=2000), seed=0)
    for _ in range(60):
        campaign.try_one()
    assert not campaign.failures


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        (lambda text: str(int(text)), "ValueError in <lambda>"),
        (lambda text: str(sum(range(10**6))), "too slow"),
        (lambda text: str(len(b"x" * (60 << 20))), "too much memory"),
        (lambda text: text * 5000, "too long a message"),
    ],
)
def test_the_fuzzer_notices_a_fault(check, fault):
    seconds = 0.001 if fault == "too slow" else 60
    assert judge(Target(check, [], seconds=seconds), "x")[1] == fault

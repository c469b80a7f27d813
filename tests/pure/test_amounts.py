"""Quantities and effective requests, against slower and plainer arithmetic."""

import math
from decimal import Decimal, localcontext

from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model.quantity import QuantityError, format_amount, parse_amount, parse_millis
from reconciler.model.requests import effective_requests
from tests.support.manifests import GPU, container

seeded = settings(derandomize=True, deadline=None, max_examples=150)
SCALES = {
    **{unit: Decimal(10) ** (3 * n) for n, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** n for n, unit in enumerate("KMGTPE", 1)},
    **{f"{e}{n}": Decimal(10) ** n for e in "eE" for n in (-7, -1, 0, 2, 12)},
}
sizes = st.fixed_dictionaries(
    {},
    optional={"cpu": st.integers(0, 9000), "memory": st.integers(0, 2**40), GPU: st.integers(0, 8)},
)


@seeded
@given(st.integers(0, 10**9), st.text("0123456789", max_size=12), st.sampled_from(list(SCALES)))
def test_a_quantity_is_read_exactly_and_rounded_up(whole, fraction, unit):
    number = f"{whole}.{fraction}" if fraction else str(whole)
    with localcontext(prec=80):
        exact = Decimal(number) * SCALES[unit]
        assert parse_amount("cpu", number + unit) == math.ceil(exact * 1000)
        assert parse_amount("memory", number + unit) == math.ceil(exact)
    assert parse_millis(f"-{number}{unit}") == -parse_millis(f"+{number}{unit}")


@seeded
@given(st.sampled_from(["cpu", "memory", GPU]), st.integers(0, 5000), st.integers(0, 50))
def test_an_amount_reads_back_as_it_was_written(resource, digits, shift):
    assert parse_amount(resource, format_amount(resource, digits << shift)) == digits << shift


@seeded
@given(st.text("0123456789.+-eEKMGimb ,_٣", max_size=8))
def test_any_text_is_a_number_or_is_refused_by_name(text):
    try:
        outcome = parse_millis(text)
    except QuantityError as error:
        outcome = str(error)
    assert isinstance(outcome, int) or repr(text) in outcome


def written(size):
    return {name: f"{n}m" if name == "cpu" else str(n) for name, n in size.items()}


@seeded
@given(st.lists(st.tuples(sizes, st.booleans()), max_size=4), st.lists(sizes, max_size=3), sizes)
def test_a_pod_asks_for_the_most_that_its_containers_ever_need_at_once(inits, mains, overhead):
    spec = {
        "initContainers": [
            container(resources=written(size), **({"restartPolicy": "Always"} if stays else {}))
            for size, stays in inits
        ],
        "containers": [container(resources=written(size)) for size in mains],
        "overhead": written(overhead),
    }
    moments, running = [], []
    for size, stays in inits:
        moments.append([*running, size])
        running += [size] * stays
    moments.append(running + mains)
    peaks = {
        name: overhead.get(name, 0) + max(sum(s.get(name, 0) for s in each) for each in moments)
        for name in ("cpu", "memory", GPU)
    }

    assert effective_requests(spec, {}) == {"pods": 1} | {k: n for k, n in peaks.items() if n}


@seeded
@given(*[st.integers(1, 9000)] * 3, st.booleans())
def test_a_pod_in_mid_resize_counts_at_the_largest_size_it_may_have(asked, given, held, infeasible):
    spec = {"containers": [container(cpu=f"{asked}m")]}
    actual = {"resources": {"requests": {"cpu": f"{held}m"}}}
    status = {
        "containerStatuses": [
            {"name": "main", "allocatedResources": {"cpu": f"{given}m"}, **actual}
        ],
        "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}] * infeasible,
    }

    assert effective_requests(spec, status)["cpu"] == max(given, held, 0 if infeasible else asked)

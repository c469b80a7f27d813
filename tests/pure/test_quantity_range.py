"""Whatever quantity the API server stores is read, however large, small or long."""

import pytest

from reconciler.model.quantity import parse_amount
from reconciler.model.resource_quota import parse_resource_quota

MOST = 10**40


@pytest.mark.parametrize(
    ("text", "millicores"),
    [
        ("1e1002", MOST),
        ("1e999", MOST),
        ("100e2147483646", MOST),
        ("1e" + "9" * 30, MOST),
        ("9" * 100_000 + "Ei", MOST),
        ("-1e1002", -MOST),
        ("0e1002", 0),
        ("1e-1002", 1),
        ("1e+00001", 10_000),
        ("0" * 100 + "2", 2000),
        ("1." + "0" * 200 + "1", 1001),
        ("1" + "0" * 1002 + "e-1002", 1000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_quantity_past_the_range_saturates_and_one_within_it_is_exact(text, millicores):
    assert parse_amount("cpu", text) == millicores


def test_a_quota_past_the_range_saturates():
    quota = {"metadata": {"namespace": "a", "name": "q"}, "spec": {"hard": {"cpu": "1e1002"}}}
    assert parse_resource_quota(quota).hard == {"cpu": MOST}

"""One object that cannot be decoded whole spoils no other, and still says what it holds."""

import json

import pytest

from reconciler.decoding.objects import MAX_VALUES, UNREAD, decode, read_page
from tests.support.costs import RUNAWAY_SECONDS, STEP_MIB, measured

TRICKY = 'a \\ud800 \\\\" ]]} é' + "[" * 40
ODD = {
    "half a surrogate pair": (b'"\\ud800"', "cannot be read"),
    "the other half, as a key": (b'{"\\\\\\uDFFF": 1}', "cannot be read"),
    "no UTF-8": (b'"\xff"', "cannot be read"),
    "an infinite number": (b"1e999", "cannot be read"),
    "deep": (b'[{"]":' * 4900 + b"0" + b"}]" * 4900, "cannot be read"),
    "many values": (b"[" + b'{"":{"":{"":{}}}},' * 160_000 + b"0]", "over 100,000 JSON values"),
}


def stored(name, odd=b"0", **fields):
    meta = {"name": name, "uid": name, "annotations": {"a": TRICKY}}
    spec = {"nodeName": "n", "containers": [{"resources": {"requests": {"cpu": "2"}}}], "x": "ODD"}
    return json.dumps({"metadata": meta, "spec": spec} | fields).encode().replace(b'"ODD"', odd)


def listed(*items):
    return b'{"kind":"PodList","metadata":{"resourceVersion":"7"},"items":[%s]}' % b",".join(items)


@pytest.mark.parametrize("case", ODD)
def test_in_a_reply_an_event_and_a_list(case):
    odd, reason = ODD[case]
    before, text, after = stored("before"), stored("odd", odd), stored("after")
    with measured() as cost:
        event = decode(b'{"type":"ADDED","object":%s}' % text)
    assert cost.seconds < RUNAWAY_SECONDS
    assert cost.mib < STEP_MIB
    outline = decode(text)
    assert event == {"type": "ADDED", "object": outline}
    assert reason in outline["metadata"][UNREAD]
    assert outline["metadata"]["annotations"] == {"a": TRICKY}
    assert outline["spec"]["containers"] == [{"resources": {"requests": {"cpu": "2"}}}]

    page = listed(before, text, after)
    assert list(map(bytes, read_page(page).items)) == [before, text, after]
    items = [json.loads(before), outline, json.loads(after)]
    assert decode(page) == json.loads(listed()) | {"items": items}


def test_only_the_values_of_one_object_count():
    commas = stored("commas", b'"%s"' % (b'\\",[{' * 3 * MAX_VALUES))
    large = stored("large", b"[%s0]" % (b"0," * (MAX_VALUES - 100)))
    page = listed(commas, large, large)
    assert decode(page) == json.loads(page)


def test_a_custom_resource_may_use_any_names():
    text = stored("cr", b"1e999", items=[1], status={"phase": 5}, type="x", object={})
    assert decode(text).keys() == {"metadata"}


@pytest.mark.parametrize("text", [b"", b"<html>", stored("cut")[:-1], b"[" * 5000, b'{"a":1e999}'])
def test_what_is_no_object_is_an_error(text):
    for read in (decode, read_page):
        with pytest.raises(ValueError, match=r"JSON|Expected|truncated|missing"):
            read(text)

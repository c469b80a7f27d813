import pytest

from reconciler.kube import events
from reconciler.kube.errors import Unknown
from reconciler.kube.events import SERIES_IDLE_SECONDS, EventWriter, Subject
from reconciler.kube.kinds import EVENTS

NOON = 1_800_014_400.0  # a whole second, whose fraction must still be written


@pytest.fixture
def write(api, namespace):
    writer = EventWriter(api, "example.com/scheduler", "replica-" + "x" * 200)

    async def write(note="waiting", *, at=NOON, name="pod", subject=None):
        subject = subject or Subject("v1", "Pod", namespace, name, "uid-1")
        await writer.write(subject, warning=True, reason="Waiting", action="Wait", note=note, at=at)

    return write


@pytest.fixture
def stored(admin, namespace):
    async def stored():
        return (await admin.get(EVENTS.path(namespace)))["items"]

    return stored


async def test_an_event_is_found_as_kubectl_describe_looks_for_it(write, admin, namespace):
    await write("queue ml is 3 GPUs short")
    selector = {"fieldSelector": "involvedObject.name=pod,involvedObject.uid=uid-1"}
    [event] = (await admin.get(f"/api/v1/namespaces/{namespace}/events", selector))["items"]
    assert (event["type"], event["reason"]) == ("Warning", "Waiting")
    assert event["message"] == "queue ml is 3 GPUs short"
    assert event["eventTime"] == "2027-01-15T12:00:00.000000Z"


async def test_repeats_become_a_series(write, stored):
    for seconds in range(3):
        await write(at=NOON + seconds)
    [event] = await stored()
    assert event["series"] == {"count": 3, "lastObservedTime": "2027-01-15T12:00:02.000000Z"}


async def test_another_note_or_a_late_repeat_is_a_new_event(write, stored):
    await write("one")
    await write("two")
    await write("one", at=NOON + SERIES_IDLE_SECONDS)
    assert sorted(event["note"] for event in await stored()) == ["one", "one", "two"]


async def test_a_repeat_of_an_expired_event_writes_it_again(write, stored, admin, namespace):
    await write()
    await admin.delete(EVENTS.path(namespace, (await stored())[0]["metadata"]["name"]))
    await write()
    assert len(await stored()) == 1


async def test_a_retry_after_a_lost_reply_makes_no_twin(write, stored, proxy):
    proxy.on("POST").drop_reply()
    with pytest.raises(Unknown):
        await write()
    await write()
    assert len(await stored()) == 1


async def test_only_recent_events_are_remembered(write, stored, monkeypatch):
    monkeypatch.setattr(events, "SERIES_REMEMBERED", 2)
    for note in "abacab":
        await write(note)
    assert sorted(event["note"] for event in await stored()) == ["a", "b", "b", "c"]


async def test_a_long_note_and_the_longest_name_are_accepted(write, stored):
    await write("€" * 1000, name="a" * 229 + "." + "b" * 23)
    [event] = await stored()
    assert event["note"] == "€" * 341


async def test_an_event_about_a_node_goes_to_the_default_namespace(write, admin, namespace):
    await write(subject=Subject("v1", "Node", None, namespace, "uid-2"))
    found = await admin.get(EVENTS.path(), {"fieldSelector": f"regarding.name={namespace}"})
    assert [event["metadata"]["namespace"] for event in found["items"]] == ["default"]

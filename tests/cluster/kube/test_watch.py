import time
from contextlib import asynccontextmanager

import anyio
import pytest

from reconciler.kube.connection import connect
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.watch import SLICE_SECONDS, Reflector
from reconciler.sandbox.control_plane import control_plane
from tests.cluster.kube.helpers import add_map, running, until

OURS = "metadata.name!=kube-root-ca.crt"


class Copy:
    def __init__(self):
        self.objects = {}
        self.lists = 0
        self.puts = []

    def put(self, obj):
        self.objects[obj["metadata"]["uid"]] = obj
        self.puts.append(obj["metadata"]["name"])

    def drop(self, obj):
        del self.objects[obj["metadata"]["uid"]]

    async def keep_only(self, uids):
        self.objects = {uid: self.objects[uid] for uid in uids}
        self.lists += 1

    @property
    def names(self):
        return sorted(obj["metadata"]["name"] for obj in self.objects.values())


@asynccontextmanager
async def mirrored(api, namespace, copy=None, **options):
    copy = copy or Copy()
    reflector = Reflector(
        api, CONFIG_MAPS, copy, namespace=namespace, field_selector=OURS, **options
    )
    with anyio.fail_after(120):
        async with running(reflector.run):
            await reflector.synced.wait()
            yield reflector, copy


def version(obj):
    return int(obj["metadata"]["resourceVersion"])


async def test_a_list_is_read_in_pages_and_then_changes_follow(api, admin, proxy, namespace):
    for name in "abcde":
        await add_map(admin, namespace, name)
    async with mirrored(api, namespace, page_size=2) as (reflector, copy):
        assert copy.names == list("abcde")
        assert len(proxy.seen("GET")) == 3

        await admin.delete(CONFIG_MAPS.path(namespace, "a"))
        changed = await admin.patch(CONFIG_MAPS.path(namespace, "b"), {"data": {"x": "1"}})
        await reflector.reached(version(changed))
        assert copy.names == list("bcde")
        assert copy.objects[changed["metadata"]["uid"]]["data"] == {"x": "1"}


async def test_a_list_starts_over_when_its_continue_token_expires(api, admin, proxy, namespace):
    for name in "abc":
        await add_map(admin, namespace, name)
    proxy.on("GET", skip=1).answer(410)
    async with mirrored(api, namespace, page_size=2) as (_, copy):
        assert (copy.names, copy.lists) == (list("abc"), 1)
    assert ["continue" in get.query for get in proxy.seen("GET")] == [False, True, False, True]


async def test_an_object_that_leaves_the_selector_is_dropped(api, admin, namespace):
    await add_map(admin, namespace, "a", labels={"team": "ml"})
    await add_map(admin, namespace, "b")
    async with mirrored(api, namespace, label_selector="team in (ml, hpc)") as (reflector, copy):
        assert copy.names == ["a"]
        left = await admin.patch(CONFIG_MAPS.path(namespace, "a"), {"metadata": {"labels": None}})
        await reflector.reached(version(left))
        assert copy.names == []


async def test_a_cut_watch_resumes_with_no_list_gap_or_repeat(api, admin, proxy, namespace):
    async with mirrored(api, namespace) as (reflector, copy):
        await reflector.reached(version(await add_map(admin, namespace, "a")))
        proxy.silence_watches(only_open=True)
        missed = await add_map(admin, namespace, "b")
        proxy.cut_watches()
        await reflector.reached(version(missed))
        assert (copy.puts, copy.lists) == (["a", "b"], 1)


@pytest.mark.parametrize("form", ["inside a 200", "as the status", "too new"])
async def test_a_watch_that_cannot_resume_lists_again(api, admin, proxy, namespace, form):
    await add_map(admin, namespace, "deleted")
    await add_map(admin, namespace, "reborn")
    opened = proxy.on("WATCH")
    async with mirrored(api, namespace) as (_, copy):
        await opened.reached()
        proxy.silence_watches(only_open=True)
        await admin.delete(CONFIG_MAPS.path(namespace, "deleted"))
        await admin.delete(CONFIG_MAPS.path(namespace, "reborn"))
        reborn = await add_map(admin, namespace, "reborn")
        if form == "inside a 200":
            proxy.expire_watches(CONFIG_MAPS)
        elif form == "as the status":
            proxy.on("WATCH").answer(410)
        else:
            proxy.on("WATCH").answer(504, message="Timeout: Too large resource version: 9")
        proxy.cut_watches()
        await until(lambda: copy.lists == 2)
        assert list(copy.objects) == [reborn["metadata"]["uid"]]


async def test_a_silent_connection_is_given_up(api, admin, proxy, namespace):
    opened = proxy.on("WATCH")
    async with mirrored(api, namespace, watch_seconds=1) as (reflector, copy):
        await opened.reached()
        proxy.silence_watches(only_open=True)
        await reflector.reached(version(await add_map(admin, namespace, "a")))
        assert (copy.names, copy.lists, len(proxy.seen("WATCH"))) == (["a"], 1, 2)


async def test_a_watch_that_the_server_ends_is_resumed(api, admin, proxy, namespace):
    watches = proxy.on("WATCH", times=2)
    async with mirrored(api, namespace, watch_seconds=1) as (reflector, copy):
        await watches.reached(2)
        await reflector.reached(version(await add_map(admin, namespace, "a")))
        assert (copy.names, copy.lists) == (["a"], 1)


async def test_a_lagging_watch_is_awaited(api, admin, proxy, namespace):
    async with mirrored(api, namespace) as (reflector, copy):
        proxy.lag_watches(CONFIG_MAPS, 0.3)
        began = time.monotonic()
        await reflector.reached(version(await add_map(admin, namespace, "a")))
        assert copy.names == ["a"]
        assert time.monotonic() - began > 0.29


@pytest.mark.parametrize("code", [429, 503])
async def test_a_watch_honours_retry_after(api, admin, proxy, namespace, code):
    proxy.on("WATCH").answer(code, retry_after=1)
    async with mirrored(api, namespace) as (reflector, copy):
        await reflector.reached(version(await add_map(admin, namespace, "a")))
    first, second = proxy.seen("WATCH")
    assert second.at - first.at > 0.99
    assert copy.lists == 1


async def test_a_refused_list_is_tried_again(api, admin, proxy, namespace):
    await add_map(admin, namespace, "a")
    proxy.on("GET", times=2).answer(403)
    async with mirrored(api, namespace) as (_, copy):
        assert copy.names == ["a"]


async def test_an_event_of_over_four_mebibytes_arrives_whole(api, admin, namespace):
    text = "<" * 1_000_000  # six bytes each, as the server writes JSON
    async with mirrored(api, namespace) as (reflector, copy):
        big = await add_map(admin, namespace, "big", text=text)
        await reflector.reached(version(big))
        assert copy.objects[big["metadata"]["uid"]]["data"]["text"] == text
        assert copy.lists == 1


async def test_a_relist_is_not_satisfied_by_a_list_already_begun(api, admin, proxy, namespace):
    proxy.silence_watches()
    async with mirrored(api, namespace) as (reflector, copy):
        earlier = proxy.on("GET").hold_reply()
        async with running(reflector.relist):
            await earlier.reached()
            await add_map(admin, namespace, "a")
            earlier.lift()
            await reflector.relist()
            assert (copy.names, copy.lists) == (["a"], 3)


@pytest.mark.parametrize("source", ["list", "watch"])
async def test_other_tasks_run_during_a_burst(api, admin, proxy, namespace, source):
    puts_seen_by_others = set()

    class Slow(Copy):
        def put(self, obj):
            time.sleep(SLICE_SECONDS * 1.1)
            super().put(obj)

    async def look():
        while True:
            puts_seen_by_others.add(len(copy.puts))
            await anyio.lowlevel.checkpoint()

    copy = Slow()
    async with mirrored(api, namespace, copy) as (reflector, _):
        silence = proxy.silence_watches()
        for name in "abcdefgh":
            last = await add_map(admin, namespace, name)
        async with running(look):
            if source == "list":
                await reflector.relist()
            else:
                silence.lift()
                await reflector.reached(version(last))
    assert puts_seen_by_others >= set(range(1, 8))


async def test_an_error_of_the_sink_is_not_mistaken_for_the_networks(api, admin, namespace):
    class Broken(Copy):
        def put(self, obj):
            raise TimeoutError("of the sink")

    with pytest.RaisesGroup(pytest.RaisesExc(TimeoutError, match="of the sink")):
        async with mirrored(api, namespace, Broken()):
            await add_map(admin, namespace, "a")
            await anyio.sleep_forever()


async def test_a_mirror_survives_a_restart_of_the_api_server(tmp_path):
    async with (
        control_plane(tmp_path, controllers=False) as plane,
        connect(plane.kubeconfig) as connection,
        connection.client() as api,
        mirrored(api, "default") as (reflector, copy),
    ):
        await reflector.reached(version(await add_map(api, "default", "before")))
        await plane.restart_api_server()
        await api.delete(CONFIG_MAPS.path("default", "before"))
        await reflector.reached(version(await add_map(api, "default", "after")))
        assert copy.names == ["after"]

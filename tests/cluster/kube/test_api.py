import socket

import anyio
import pytest
import yaml

from reconciler.kube.api import ATTEMPTS
from reconciler.kube.connection import connect
from reconciler.kube.errors import Fenced, Refused, Unknown, Unreachable
from reconciler.kube.kinds import CONFIG_MAPS, NAMESPACES
from tests.cluster.kube.helpers import add_map, map_names, running, tunnelling_proxy, until
from tests.support.proxy import WRITES


async def test_an_object_is_created_patched_replaced_and_deleted(api, namespace):
    path = CONFIG_MAPS.path(namespace, "a")
    await add_map(api, namespace, "a", one="é")
    patched = await api.patch(path, {"data": {"two": "2"}})
    assert patched["data"] == {"one": "é", "two": "2"}
    await api.replace(path, {**patched, "data": {"three": "3"}})
    assert (await api.get(path))["data"] == {"three": "3"}

    await api.delete(path)
    with pytest.raises(Refused) as refusal:
        await api.get(path)
    assert (refusal.value.code, refusal.value.reason) == (404, "NotFound")
    assert refusal.value.message == 'configmaps "a" not found'


async def test_a_raw_reply_is_returned_whatever_its_status(admin):
    reply = await admin.get_raw("/api/v1/nodes?limit=1", {"Impersonate-User": "nobody"})
    assert (reply.status, reply.reason) == (403, "Forbidden")
    assert b"nobody" in reply.body
    assert reply.headers["content-type"] == "application/json"


async def test_a_dry_run_stores_nothing(api, namespace):
    await api.create(CONFIG_MAPS.path(namespace), {"metadata": {"name": "a"}}, dry_run=True)
    assert await map_names(api, namespace) == set()


async def test_a_delete_of_a_namesake_is_refused(api, namespace):
    await add_map(api, namespace, "a")
    with pytest.raises(Refused, match="409 Conflict"):
        await api.delete(CONFIG_MAPS.path(namespace, "a"), uid="another")
    assert await map_names(api, namespace) == {"a"}


async def test_a_name_never_addresses_another_object(api, namespace):
    await add_map(api, namespace, "a")
    for name in ("a?x=1", "a#b", "../configmaps/a", "."):
        with pytest.raises(Refused):
            await api.delete(CONFIG_MAPS.path(namespace, name))
    with pytest.raises(ValueError, match="cannot be empty"):
        CONFIG_MAPS.path(namespace, "")
    assert await map_names(api, namespace) == {"a"}


async def test_a_throttled_write_is_repeated_after_retry_after(api, proxy, namespace):
    proxy.on("POST").answer(429, retry_after=1)
    await add_map(api, namespace, "a")
    first, second = proxy.seen("POST")
    assert second.at - first.at > 0.99
    assert second.status == 201


@pytest.mark.parametrize(("retry_after", "sent"), [(0, ATTEMPTS), (None, 1), (3600, 1)])
async def test_throttling_that_is_not_brief_is_a_refusal(api, proxy, namespace, retry_after, sent):
    proxy.on("POST", times=None).answer(429, retry_after=retry_after)
    with pytest.raises(Refused) as refusal:
        await add_map(api, namespace, "a")
    assert (refusal.value.code, refusal.value.retry_after) == (429, retry_after)
    assert len(proxy.seen("POST")) == sent


@pytest.mark.parametrize("verb", ["create", "replace", "patch", "delete"])
async def test_a_write_whose_reply_is_lost_is_unknown_and_sent_once(api, proxy, namespace, verb):
    path = CONFIG_MAPS.path(namespace, "a")
    created = await add_map(api, namespace, "a")
    writes = {
        "create": lambda: add_map(api, namespace, "b"),
        "replace": lambda: api.replace(path, {**created, "data": {"x": "1"}}),
        "patch": lambda: api.patch(path, {"data": {"x": "1"}}),
        "delete": lambda: api.delete(path),
    }
    proxy.requests.clear()
    proxy.on(WRITES).drop_reply()
    with pytest.raises(Unknown):
        await writes[verb]()
    [sent] = proxy.requests
    assert sent.status in (200, 201)


async def test_a_server_error_is_unknown_and_not_repeated(api, proxy, namespace):
    proxy.on("POST").answer(503, retry_after=0)
    with pytest.raises(Unknown, match="503"):
        await add_map(api, namespace, "a")
    assert len(proxy.requests) == 1


async def test_a_write_that_timed_out_is_unknown_and_may_land_later(
    connection, admin, proxy, namespace
):
    held = proxy.on("POST").hold()
    async with connection.client(timeout=1) as api:
        with pytest.raises(Unknown, match="no reply in time"):
            await add_map(api, namespace, "late")
    assert await map_names(admin, namespace) == set()

    held.lift()
    await until(lambda: held.hits[0].status)
    assert await map_names(admin, namespace) == {"late"}


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "no handshake"])
async def test_without_a_connection_the_server_is_unreachable(plane, tmp_path, listening):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        port = dead.getsockname()[1]
        async with (
            connect(plane.write_kubeconfig(tmp_path / "dead", port=port)) as connection,
            connection.client(timeout=1) as api,
        ):
            with pytest.raises(Unreachable, match=f"127.0.0.1:{port}"):
                await add_map(api, "default", "a")


async def test_a_write_is_fenced_after_waiting_for_the_pool(connection, proxy, namespace):
    leading = True
    held = proxy.on("POST").hold()

    async def queued_write():
        with pytest.raises(Fenced):
            await add_map(api, namespace, "second")

    async with connection.client(connections=1, may_write=lambda: leading) as api:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(add_map, api, namespace, "first")
            await held.reached()
            tasks.start_soon(queued_write)
            await anyio.wait_all_tasks_blocked()
            leading = False
            held.lift()
        assert await map_names(api, namespace) == {"first"}


async def test_a_write_is_fenced_after_waiting_for_its_connection(
    plane, admin, namespace, tmp_path
):
    leading = True

    def lose_the_lease(head):
        nonlocal leading
        leading = False

    async with tunnelling_proxy(plane, on_connect=lose_the_lease) as port:
        config = yaml.safe_load(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["proxy-url"] = f"http://127.0.0.1:{port}"
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        async with (
            connect(tmp_path / "config") as connection,
            connection.client(may_write=lambda: leading) as api,
        ):
            with pytest.raises(Fenced):
                await add_map(api, namespace, "a")
    assert await map_names(admin, namespace) == set()


async def test_a_write_is_fenced_after_waiting_for_retry_after(connection, proxy, namespace):
    throttled = proxy.on("POST").answer(429, retry_after=0)
    async with connection.client(may_write=lambda: not throttled.hits) as api:
        with pytest.raises(Fenced):
            await add_map(api, namespace, "a")
    assert len(proxy.requests) == 1


async def test_each_outcome_is_observed(connection, proxy, namespace):
    seen = []
    async with connection.client(observe=lambda *call: seen.append(call)) as api:
        await api.get(NAMESPACES.path(name=namespace))
        with pytest.raises(Refused):
            await api.delete(CONFIG_MAPS.path(namespace, "absent"))
        proxy.on("POST").drop_request()
        with pytest.raises(Unknown):
            await add_map(api, namespace, "a")
    assert seen == [("get", "ok"), ("delete", "refused"), ("create", "unknown")]


@pytest.mark.parametrize(("point", "landed"), [("hold", {"a"}), ("hold_reply", {"a", "b"})])
async def test_a_client_can_be_stopped_on_either_side_of_its_nth_write(
    api, admin, proxy, namespace, point, landed
):
    async def write_three():
        for name in "abc":
            await add_map(api, namespace, name)

    second = getattr(proxy.on_write(2), point)()
    async with running(write_three):
        assert (await second.reached()).json["metadata"]["name"] == "b"
    second.discard()
    assert await map_names(admin, namespace) == landed


async def test_a_cancelled_call_leaves_no_reply_for_the_next(connection, admin, proxy, namespace):
    await add_map(admin, namespace, "a")
    await add_map(admin, namespace, "b")
    held = proxy.on("GET").hold_reply()
    async with connection.client(connections=1) as api:
        async with running(api.get, CONFIG_MAPS.path(namespace, "a")):
            await held.reached()
        held.lift()
        assert (await api.get(CONFIG_MAPS.path(namespace, "b")))["metadata"]["name"] == "b"


@pytest.mark.parametrize("path", ["/api HTTP/1.0", "/api\r\nAccept:text/plain"])
async def test_an_unquoted_path_is_never_sent(api, proxy, path):
    with pytest.raises(ValueError, match="not a quoted path"):
        await api.get(path)
    assert proxy.requests == []

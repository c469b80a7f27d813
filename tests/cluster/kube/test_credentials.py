import asyncio
import base64
import json
import os
import ssl
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
import trustme
import yaml

from reconciler.kube import credentials
from reconciler.kube.connection import NoCredentials, connect
from reconciler.kube.errors import ApiError, Refused, Unreachable
from reconciler.kube.proxies import proxy_from_environment
from tests.cluster.kube.helpers import account_token

EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    """Nothing of the machine's own cluster or proxy can be found."""
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def kubeconfig(plane, tmp_path):
    def write(*, user=None, **cluster):
        config = yaml.safe_load(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= {k.replace("_", "-"): v for k, v in cluster.items()}
        if user is not None:
            config["users"][0]["user"] = user
        path = tmp_path / "kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    return write


@pytest.fixture(params=["in cluster", "token file", "exec plugin"])
def set_token(request, plane, kubeconfig, tmp_path, monkeypatch):
    """Arrange for `connect()` to find a source of tokens, and return how to rotate its token."""
    file = tmp_path / "token"
    if request.param == "exec plugin":
        user = {"exec": {"apiVersion": EXEC_API, "command": "cat", "args": [str(file)]}}
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig(user=user)))
        reply = {"apiVersion": EXEC_API, "kind": "ExecCredential"}
        return lambda token, expires="2000-01-01T00:00:00Z": file.write_text(
            json.dumps({**reply, "status": {"token": token, "expirationTimestamp": expires}})
        )
    if request.param == "token file":
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig(user={"tokenFile": str(file)})))
    else:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
        monkeypatch.setattr("reconciler.kube.credentials.TOKEN_FILE", file)
        monkeypatch.setattr("reconciler.kube.credentials.AUTHORITY_FILE", plane.ca_file)
    return lambda token, expires=None: file.write_text(f"{token}\n")


async def whoami(api):
    review = await api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def user_of(kubeconfig):
    async with connect(kubeconfig) as connection, connection.client() as api:
        return await whoami(api)


async def test_a_rotated_token_is_used_before_the_old_one_fails(
    plane, admin, namespace, set_token, monkeypatch
):
    monkeypatch.setattr(credentials, "REFRESH_SECONDS", 0)
    set_token(await account_token(admin, namespace, "old"))
    async with connect() as connection, connection.client() as api:
        assert await whoami(api) == f"system:serviceaccount:{namespace}:old"
        set_token(plane.admin_token)
        with anyio.fail_after(30):
            while await whoami(api) != "admin":
                await anyio.lowlevel.checkpoint()


async def test_a_rejected_token_is_replaced_within_the_call(plane, set_token):
    set_token("revoked", expires="2999-01-01T00:00:00Z")
    async with connect() as connection, connection.client() as api:
        set_token(plane.admin_token)
        assert await whoami(api) == "admin"


async def test_a_token_that_stays_wrong_is_a_refusal(kubeconfig):
    with pytest.raises(Refused, match="401 Unauthorized"):
        await user_of(kubeconfig(user={"token": "wrong"}))


async def test_a_token_for_another_server_is_never_sent_to_this_one(plane, kubeconfig):
    path = kubeconfig(user={"token": "wrong"})
    async with connect(path) as connection, connection.client() as api:
        kubeconfig(server=f"https://localhost:{plane.port}")
        with pytest.raises(Refused, match="401"):
            await whoami(api)


async def test_the_server_is_verified_by_its_tls_server_name(kubeconfig):
    assert await user_of(kubeconfig(tls_server_name="localhost")) == "admin"
    with pytest.raises(Unreachable, match="certificate"):
        await user_of(kubeconfig(tls_server_name="other.test"))


async def test_a_client_certificate_is_presented(plane, kubeconfig):
    seen = asyncio.get_running_loop().create_future()

    async def record(reader, writer):
        seen.set_result(writer.get_extra_info("peercert")["subjectAltName"])
        writer.close()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=plane.ca_file)
    tls.load_cert_chain(plane.cert_file, plane.key_file)
    tls.verify_mode = ssl.CERT_REQUIRED
    user = {"client-certificate": str(plane.cert_file), "client-key": str(plane.key_file)}
    async with await asyncio.start_server(record, "127.0.0.1", 0, ssl=tls) as server:
        address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(ApiError):
            await user_of(kubeconfig(server=address, user=user))
    assert ("DNS", "localhost") in seen.result()


@asynccontextmanager
async def tunnelling_proxy(plane, reply, tls=None):
    """Yields its port, and the heads of the requests that it gets."""
    heads = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(reply + b"\r\n\r\n")
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], heads


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("reply", [b"HTTP/1.1 200 OK", b"HTTP/1.0 200 OK\r\nContent-Length: 0"])
async def test_requests_go_through_the_proxy_url(plane, kubeconfig, scheme, reply):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    trusted = base64.b64encode(plane.ca_file.read_bytes() + authority.cert_pem.bytes()).decode()

    async with tunnelling_proxy(plane, reply, tls if scheme == "https" else None) as (port, heads):
        proxy_url = f"{scheme}://ana:p%40ss@127.0.0.1:{port}"
        config = kubeconfig(proxy_url=proxy_url, certificate_authority_data=trusted)
        assert await user_of(config) == "admin"

    (head,) = heads
    assert head.startswith(f"CONNECT 127.0.0.1:{plane.port} ")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ana:p@ss').decode()}" in head


async def test_a_proxys_refusal_is_told_without_its_password(plane, kubeconfig):
    async with tunnelling_proxy(plane, b"HTTP/1.1 407 No\r\nContent-Length: 0") as (port, _):
        with pytest.raises(Unreachable, match="answered 407") as raised:
            await user_of(kubeconfig(proxy_url=f"http://ana:secret@127.0.0.1:{port}"))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.test", "", True),
        ("https://api.example.test", "other.test, .example.test", False),
        ("https://api.example.test:6443", "api.example.test:6443", False),
        ("https://api.example.test", "*", False),
        ("https://10.96.0.1:443", ".svc, 10.96.0.0/12", False),
        ("https://10.0.0.1:443", "10.96.0.0/12", True),
        ("https://[fd00::1]:443", "fd00::/8", False),
        ("https://127.0.0.1:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("https://localhost:6443", "", False),
    ],
)
def test_the_environments_proxy_spares_no_proxy_and_loopback(
    monkeypatch, server, no_proxy, proxied
):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_from_environment(server) == ("http://proxy.test:3128" if proxied else None)


async def test_with_no_credentials_the_message_says_what_was_tried():
    with pytest.raises(NoCredentials) as failure:
        await user_of(None)
    assert "in-cluster service account: not in a pod" in str(failure.value)
    assert "kubeconfig ~/.kube/config: no such file" in str(failure.value)
    assert "Set KUBECONFIG" in str(failure.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("\n", "is empty"), ("a: [", "line 2"), ("kind: Config", "current-context")],
)
async def test_a_broken_kubeconfig_is_explained(tmp_path, content, cause):
    (tmp_path / "broken").write_text(content)
    with pytest.raises(NoCredentials, match=cause):
        await user_of(tmp_path / "broken")


async def test_a_missing_plugin_or_unsupported_proxy_is_explained(kubeconfig, tmp_path):
    plugin = {"exec": {"apiVersion": EXEC_API, "command": str(tmp_path / "absent-plugin")}}
    with pytest.raises(NoCredentials, match=r"absent-plugin|exec command is not installed"):
        await user_of(kubeconfig(user=plugin))
    with pytest.raises(NoCredentials, match="proxy-url"):
        await user_of(kubeconfig(proxy_url="socks5://proxy.test"))


async def test_a_kubeconfig_saved_on_windows_works(kubeconfig):
    path = kubeconfig()
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert await user_of(path) == "admin"


async def test_a_message_never_quotes_a_secret(kubeconfig):
    env = [{"name": "KEY", "value": "hunter2"}, {"value": "hunter2"}]
    plugin = {"exec": {"apiVersion": EXEC_API, "command": "true", "env": env}}
    with pytest.raises(NoCredentials, match=r"env\.1\.name") as failure:
        await user_of(kubeconfig(user=plugin))
    assert "hunter2" not in str(failure.value)


async def test_a_token_that_was_wrapped_when_pasted_is_explained(kubeconfig):
    with pytest.raises(NoCredentials, match="line break"):
        await user_of(kubeconfig(user={"token": "first\nsecond"}))

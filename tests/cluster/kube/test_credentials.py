import base64
import json
import os
import socket
import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import anyio
import pytest
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from reconciler.kube import credentials
from reconciler.kube.connection import NoCredentials, connect
from reconciler.kube.errors import Refused, Unreachable
from reconciler.kube.kinds import PODS
from reconciler.kube.proxies import proxy_from_environment
from tests.cluster.kube.helpers import account_token, tunnelling_proxy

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


async def until_known_as(api, name):
    with anyio.fail_after(30):
        while await whoami(api) != name:
            await anyio.lowlevel.checkpoint()


def issuing(folder, **status):
    """Returns a user whose plug-in prints this status from now on."""
    reply = {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status}
    (folder / "next").write_text(json.dumps(reply))
    file = (folder / "next").replace(folder / "issued")
    return {"exec": {"apiVersion": EXEC_API, "command": "cat", "args": [str(file)]}}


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
        await until_known_as(api, "admin")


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


async def test_a_plugins_token_is_kept_until_it_is_about_to_expire(
    plane, admin, namespace, kubeconfig, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "REFRESH_SECONDS", 0)
    soon = datetime.now(UTC) + timedelta(minutes=10)
    token = await account_token(admin, namespace, "old")
    user = issuing(tmp_path, token=token, expirationTimestamp=soon.isoformat())
    async with connect(kubeconfig(user=user)) as connection, connection.client() as api:
        issuing(tmp_path, token=plane.admin_token)
        first = connection.configuration
        while connection.configuration is first:
            await whoami(api)
        assert await whoami(api) == f"system:serviceaccount:{namespace}:old"

        nearly = SimpleNamespace(time=lambda: soon.timestamp() - 60)
        monkeypatch.setattr("reconciler.kube.kubeconfig.time", nearly)
        await until_known_as(api, "admin")


async def test_an_oidc_providers_new_refresh_token_is_stored_for_kubectl(plane, kubeconfig):
    async def answer(request):
        tokens = {"id_token": plane.admin_token, "refresh_token": "second"}
        return web.json_response({"token_endpoint": str(request.url.with_path("/token")), **tokens})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as issuer:
        config = {"client-id": "a", "client-secret": "b", "refresh-token": "first"}
        config["idp-issuer-url"] = str(issuer.make_url(""))
        path = kubeconfig(user={"auth-provider": {"name": "oidc", "config": config}})
        assert await user_of(path) == "admin"
    stored = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert stored["refresh-token"] == "second"


async def test_a_plugins_prompt_reaches_the_user(plane, kubeconfig, tmp_path, capfd):
    user = issuing(tmp_path, token=plane.admin_token)
    script = 'echo "Enter the code 1234" >&2; cat "$0"'
    user["exec"] |= {"command": "sh", "args": ["-c", script, *user["exec"]["args"]]}
    assert await user_of(kubeconfig(user=user)) == "admin"
    assert "Enter the code 1234" in capfd.readouterr().err


@pytest.fixture(params=["files", "data", "exec plugin"])
def certify(request, plane, tmp_path):
    """Returns how to issue a client certificate, which returns the kubeconfig's user for it."""

    def certify(name):
        issued = plane.authority.issue_cert("client.test", common_name=name)
        certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
        if request.param == "exec plugin":
            pair = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
            return issuing(tmp_path, **pair, expirationTimestamp="2000-01-01T00:00:00Z")
        parts = {"client-certificate": certificate, "client-key": key}
        if request.param == "data":
            return {f"{part}-data": base64.b64encode(pem).decode() for part, pem in parts.items()}
        for part, pem in parts.items():
            (tmp_path / part).write_bytes(pem)
        return {part: part for part in parts}

    return certify


async def test_a_client_certificate_says_who_we_are(kubeconfig, certify):
    assert await user_of(kubeconfig(user=certify("ana"))) == "ana"


@pytest.mark.parametrize("certify", ["files", "exec plugin"], indirect=True)
async def test_a_rotated_certificate_retires_the_old_connections(kubeconfig, certify, monkeypatch):
    monkeypatch.setattr(credentials, "REFRESH_SECONDS", 0)
    async with connect(kubeconfig(user=certify("ana"))) as connection, connection.client() as api:
        assert await whoami(api) == "ana"
        for name in ("bo", "cy", "di"):
            certify(name)
            await until_known_as(api, name)


@pytest.mark.parametrize("certify", ["exec plugin"], indirect=True)
async def test_a_plugins_old_keys_do_not_stay_on_disk(kubeconfig, certify, monkeypatch):
    monkeypatch.setattr(credentials, "REFRESH_SECONDS", 0)
    async with connect(kubeconfig(user=certify("ana"))) as connection, connection.client() as api:
        first = anyio.Path(connection.configuration.cert_file)
        certify("bo")
        await until_known_as(api, "bo")
        assert not await first.exists()


async def test_a_key_that_is_no_key_is_explained(plane, kubeconfig):
    user = {"client-certificate": str(plane.cert_file), "client-key": str(plane.ca_file)}
    with pytest.raises(NoCredentials, match="PEM"):
        await user_of(kubeconfig(user=user))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("reply", [b"HTTP/1.1 200 OK", b"HTTP/1.0 200 OK\r\nContent-Length: 0"])
async def test_requests_go_through_the_proxy_url(plane, kubeconfig, scheme, reply):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    trusted = base64.b64encode(plane.ca_file.read_bytes() + authority.cert_pem.bytes()).decode()
    heads, tls = [], tls if scheme == "https" else None

    async with tunnelling_proxy(plane, on_connect=heads.append, reply=reply, tls=tls) as port:
        proxy_url = f"{scheme}://ana:p%40ss@127.0.0.1:{port}"
        config = kubeconfig(proxy_url=proxy_url, certificate_authority_data=trusted)
        assert await user_of(config) == "admin"

    (head,) = heads
    assert head.startswith(f"CONNECT 127.0.0.1:{plane.port} ")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ana:p@ss').decode()}" in head
    assert plane.admin_token not in head


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(b"HTTP/1.1 407 No\r\nContent-Length: 0", "answered 407"), (b"SSH-2.0", "not HTTP")],
)
async def test_a_proxys_refusal_is_told_without_its_password(plane, kubeconfig, reply, cause):
    async with tunnelling_proxy(plane, on_connect=len, reply=reply) as port:
        with pytest.raises(Unreachable, match=cause) as raised:
            await user_of(kubeconfig(proxy_url=f"http://ana:secret@127.0.0.1:{port}"))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("other.test", 1), ("*.example.test", 0)])
async def test_https_proxy_is_used_unless_no_proxy_names_the_server(
    plane, kubeconfig, monkeypatch, no_proxy, tunnels
):
    resolve, heads = socket.getaddrinfo, []  # loopback is never proxied, so it gets another name
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    config = kubeconfig(
        server=f"https://api.example.test:{plane.port}", tls_server_name="localhost"
    )
    async with tunnelling_proxy(plane, on_connect=heads.append) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with connect(config) as connection, connection.client() as api:
            assert await whoami(api) == "admin"
            assert (await api.get("/version"))["major"] == "1"
    assert [head.split()[1] for head in heads] == [f"api.example.test:{plane.port}"] * tunnels


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.test", "", True),
        ("https://api.example.test", "other.test, .example.test", False),
        ("https://api.example.test:6443", "api.example.test:6443", False),
        ("https://api.example.test:6443", "api.example.test:443", True),
        ("https://api.example.test", "*.example.test", False),
        ("https://api.example.test", "EXAMPLE.test", False),
        ("https://example.test", ".example.test, *.example.test, ample.test", True),
        ("https://api.example.test", "other.test,*", False),
        ("https://10.0.0.1:6443", "10.0.0.1:6443", False),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", False),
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
    with pytest.raises(NoCredentials, match=r"SOCKS.*proxy-url"):
        await user_of(kubeconfig(proxy_url="socks5://proxy.test"))


async def test_a_kubeconfig_saved_on_windows_works(kubeconfig):
    path = kubeconfig()
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert await user_of(path) == "admin"


async def test_a_message_never_quotes_a_secret(kubeconfig):
    env = [{"name": "KEY", "value": "hunter2"}, {"value": "hunter2"}]
    plugin = {"exec": {"apiVersion": EXEC_API, "command": "true", "env": env}}
    with pytest.raises(NoCredentials, match=r"key name in exec/env/1") as failure:
        await user_of(kubeconfig(user=plugin))
    assert "hunter2" not in str(failure.value)


async def test_a_token_that_was_wrapped_when_pasted_is_explained(kubeconfig):
    with pytest.raises(NoCredentials, match="line break"):
        await user_of(kubeconfig(user={"token": "first\nsecond"}))


async def test_a_binding_verifies_the_server_and_says_who_we_are(kubeconfig):
    async def bind(**fields):
        async with connect(kubeconfig(**fields)) as connection, connection.client() as api:
            binding = {"metadata": {"name": "absent"}, "target": {"name": "any"}}
            await api.send("create", PODS.path("default", "absent", "binding"), binding)

    with pytest.raises(Refused, match="404"):
        await bind()
    with pytest.raises(Refused, match="401"):
        await bind(user={"token": "wrong"})
    with pytest.raises(Unreachable, match=r"another\.example"):
        await bind(tls_server_name="another.example")

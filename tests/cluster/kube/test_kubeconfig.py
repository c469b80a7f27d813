"""A kubeconfig means to us what it means to kubectl, which is asked too."""

import asyncio
import base64
import json
import os
import ssl
from pathlib import Path

import anyio
import pytest
import trustme
import yaml

from reconciler.kube.connection import NoCredentials, connect

EXEC_API = "client.authentication.k8s.io/v1"
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(plane):
    """Writes a file whose cluster, user and context all have one name."""

    def write(path, name="it", *, user=None, cluster=None, context=None, **top):
        server = {
            "server": f"https://127.0.0.1:{plane.port}",
            "certificate-authority": str(plane.ca_file),
        }
        both = {"cluster": name, "user": name}
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": server | (cluster or {})}],
            "users": [{"name": name, "user": user or {"token": plane.admin_token}}],
            "contexts": [{"name": name, "context": both | (context or {})}],
        }
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(yaml.safe_dump(config | top))

    return write


@pytest.fixture
def acting_as(plane):
    return lambda name, **more: {"token": plane.admin_token, "as": name, **more}


@pytest.fixture
def identity(plane, monkeypatch):
    """Who the server takes us for, having checked that it takes kubectl for the same."""

    async def identity(files, context=None, as_user=None, as_groups=()):
        monkeypatch.setenv("KUBECONFIG", files)
        chosen = [f"--context={context}"] if context else []
        chosen += [f"--as={as_user}"] if as_user else []
        chosen += [f"--as-group={group}" for group in as_groups]
        command = [plane.binaries / "kubectl", *chosen, "create", "--raw", REVIEWS, "-f", "-"]
        theirs = json.loads((await anyio.run_process(command, input=b"{}")).stdout)
        options = {"context": context, "as_user": as_user, "as_groups": as_groups}
        async with connect(**options) as connection, connection.client() as api:
            ours = (await api.create(REVIEWS, {}))["status"]["userInfo"]
        assert ours == theirs["status"]["userInfo"]
        return ours

    return identity


def plugin(path, token):
    """A plug-in that leaves what it was told in `told`, in the working directory."""
    reply = json.dumps(
        {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": {"token": token}}
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\nprintenv KUBERNETES_EXEC_INFO >> told\necho '{reply}'\n")
    Path(path).chmod(0o700)
    return {"apiVersion": EXEC_API, "interactiveMode": "Never"}


def lines_of(path):
    return [line for line in Path(path).read_text().splitlines() if line]


def save(path, text):
    Path(path).write_text(text)


async def test_the_first_file_to_set_the_current_context_wins(write, acting_as, identity):
    write("unset", "other", **{"current-context": ""})
    write("dev", "dev", user=acting_as("dev"))
    write("prod", "prod", user=acting_as("prod"))

    assert (await identity("unset:dev:prod"))["username"] == "dev"
    assert (await identity("dev:prod", context="prod"))["username"] == "prod"


async def test_the_first_entry_of_a_name_wins_whole(write, acting_as, identity):
    write("first")
    write("second", user=acting_as("second"), cluster={"tls-server-name": "other.test"})
    assert (await identity("first:second"))["username"] == "admin"


async def test_missing_and_empty_files_are_passed_over(write, identity):
    write("real")
    save("empty", "")
    save("comment", "# nothing yet\n")
    save("cleared", "clusters: null\ncontexts: null\nusers: null\npreferences: {}\n")
    assert (await identity("absent::empty:comment:cleared:real:real"))["username"] == "admin"


async def test_a_path_is_relative_to_the_file_that_holds_it(plane, write, identity):
    write("a/config", cluster={"certificate-authority": "ca.crt"}, users=[])
    write("b/config", user={"tokenFile": "token"})
    save("a/ca.crt", plane.ca_file.read_text())
    save("b/token", f"{plane.admin_token}\n")
    assert (await identity("a/config:b/config"))["username"] == "admin"


async def test_every_part_of_an_impersonation_is_sent(write, acting_as, identity):
    extra = {"example.com/reason": ["on call", "audit"], "50%": ["x"]}
    parts = {"as-uid": "7", "as-groups": ["ml", "r&d, west"], "as-user-extra": extra}
    write("config", user=acting_as("zoë", **parts))

    groups = ["ml", "r&d, west", "system:authenticated"]
    assert await identity("config") == {
        "username": "zoë",
        "uid": "7",
        "groups": groups,
        "extra": extra,
    }


async def test_as_and_as_group_each_override_their_own_field(write, acting_as, identity):
    write("config", user=acting_as("ana", **{"as-groups": ["ml"]}))

    as_bo = await identity("config", as_user="bo")
    assert (as_bo["username"], as_bo["groups"][0]) == ("bo", "ml")
    in_others = await identity("config", as_groups=["ops", "hr"])
    assert (in_others["username"], in_others["groups"][:2]) == ("ana", ["ops", "hr"])


async def test_a_plugin_is_found_beside_its_file_and_told_of_the_cluster(plane, write, identity):
    run = plugin("a/bin/login", plane.admin_token)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    write(
        "a/config",
        user={"exec": run | {"command": "./bin/login", "provideClusterInfo": True}},
        cluster={"extensions": [extension], "tls-server-name": "localhost"},
    )

    assert (await identity("a/config"))["username"] == "admin"
    *_, by_kubectl, by_us = map(json.loads, lines_of("told"))
    assert by_us == by_kubectl
    assert by_us["spec"]["cluster"]["config"] == {"audience": "x"}


async def test_a_token_wins_over_a_plugin_and_a_token_file_over_a_token(plane, write, identity):
    run = plugin("login", "wrong") | {"command": "./login"}
    write("config", user={"token": plane.admin_token, "exec": run})
    assert (await identity("config"))["username"] == "admin"

    save("token", plane.admin_token)
    write("config", user={"token": "stale", "tokenFile": "token"})
    assert (await identity("config"))["username"] == "admin"


async def test_a_kubeconfig_wins_over_the_pods_service_account(
    plane, write, acting_as, identity, monkeypatch
):
    save("token", plane.admin_token)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setattr("reconciler.kube.credentials.TOKEN_FILE", Path("token"))
    monkeypatch.setattr("reconciler.kube.credentials.AUTHORITY_FILE", plane.ca_file)
    write("config", user=acting_as("ana"))
    assert (await identity("config"))["username"] == "ana"


async def test_an_intermediate_authority_is_trusted(write):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{"major":"1"}')
        writer.close()

    intermediate, tls = trustme.CA().create_child_ca(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    intermediate.issue_cert("127.0.0.1").configure_cert(tls)
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        cluster = {
            "server": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "certificate-authority": None,
            "certificate-authority-data": base64.b64encode(intermediate.cert_pem.bytes()).decode(),
        }
        write("config", cluster=cluster)
        async with connect(Path("config")) as connection, connection.client() as api:
            assert await api.get("/version") == {"major": "1"}


async def test_the_namespace_is_the_contexts(write, monkeypatch):
    write("dev", "dev")
    write("prod", "prod", context={"namespace": "vision"})
    monkeypatch.setenv("KUBECONFIG", "dev:prod")
    async with connect() as dev, connect(context="prod") as prod:
        assert (dev.namespace, prod.namespace) == ("default", "vision")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"current-context": "gone"}, "no context 'gone'; there is: it"),
        ({"context": {"cluster": "gone"}}, "no cluster 'gone'"),
        ({"user": {"token": "t", "as-groups": ["ml"]}}, "need `as`"),
        ({"user": {"token": "t", "as": "ana\nImpersonate-Group: x"}}, "line break"),
        ({"users": [{"name": "it", "user": {}}] * 2}, "two users are named 'it'"),
        ({"cluster": {"insecure-skip-tls-verify": True}}, "insecure-skip-tls-verify"),
        ({"cluster": {"insecure-skip-tls-verify": "false"}}, "true or false"),
        ({"user": {"token": "t", "as": "ana", "as-groups": "ml"}}, "Expected `array`"),
        ({"user": {"auth-provider": {"name": "azure"}}}, "use an exec plug-in"),
        ({"user": {"exec": {"apiVersion": EXEC_API, "command": "false"}}}, "false exited with 1"),
        ({"user": {"exec": {"apiVersion": EXEC_API, "command": "true"}}}, "no ExecCredential"),
        (
            {"user": {"exec": {"apiVersion": EXEC_API, "command": "./x", "installHint": "Ask IT"}}},
            "Ask IT",
        ),
    ],
)
async def test_what_kubectl_refuses_is_refused_with_the_cause(write, fields, cause):
    write("config", **fields)
    with pytest.raises(NoCredentials, match=cause):
        async with connect(Path("config")):
            pass

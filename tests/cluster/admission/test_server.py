import json
import ssl

import aiohttp
import anyio
import pytest
import trustme

from reconciler.sandbox.process import LOOPBACK
from tests.support.manifests import pod


def issue(folder):
    """Put a certificate from a new authority in the folder. Returns a context that trusts it."""
    authority, trusting = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert(LOOPBACK)
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    authority.configure_trust(trusting)
    return trusting


async def test_it_follows_its_certificate_and_refuses_what_is_no_review(cluster, tmp_path):
    async def post(trusting, body=b"{}", route="mutate"):
        url = f"https://{LOOPBACK}:{replica.settings['webhook_port']}/{route}"
        async with aiohttp.ClientSession() as http, http.post(url, data=body, ssl=trusting) as got:
            return got.status

    first = issue(tmp_path)
    replica = await cluster.start_scheduler(webhook_cert_dir=tmp_path)
    for body in (b"", b"[]", b'{"request": null}', b'{"request": {"uid": "1"}}', b"\xff"):
        assert await post(first, body) == 400

    mistyped = pod("p") | {"metadata": {"labels": 7, "annotations": {"a": 1}}}
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "userInfo": {}}
    body = json.dumps({"request": request | {"object": mistyped}})
    for route in ("mutate", "validate", "validate-conf"):
        assert await post(first, body, route) == 400

    second = issue(tmp_path)
    assert await post(second) == 400
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await post(first)

    (tmp_path / "tls.key").write_text("half written")
    assert await post(second) == 400
    assert "earlier webhook certificate stays in use" in replica.log()


async def test_a_caller_is_told_to_connect_again_and_may_hang_up(cluster, tmp_path):
    trusting = issue(tmp_path)
    replica = await cluster.start_scheduler(webhook_cert_dir=tmp_path)
    port = replica.settings["webhook_port"]
    async with await anyio.connect_tcp(
        LOOPBACK, port, ssl_context=trusting, tls_standard_compatible=False
    ) as caller:
        await caller.send(b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")

    async with aiohttp.ClientSession() as http:

        async def is_reported_to_close():
            async with http.get(f"https://{LOOPBACK}:{port}/health", ssl=trusting) as got:
                await got.read()
                return got.headers.get("Connection") == "close"

        assert not await is_reported_to_close()
        await cluster.until(is_reported_to_close)
        assert not await is_reported_to_close()
    assert "Traceback" not in replica.log()


async def test_a_folder_without_a_certificate_stops_the_start_with_the_cause(cluster, tmp_path):
    replica = await cluster.start_scheduler(webhook_cert_dir=tmp_path, wait=False)
    assert await replica.wait() == 1
    assert "needs a certificate in tls.crt" in replica.log()


async def test_a_standbys_webhook_answers_throughout_a_handover(cluster, tmp_path):
    trusting = issue(tmp_path)
    leader = await cluster.start_scheduler(webhook_cert_dir=tmp_path)
    standby = await cluster.start_scheduler(webhook_cert_dir=tmp_path)
    url = f"https://{LOOPBACK}:{standby.settings['webhook_port']}/mutate"
    request = {
        "uid": "1",
        "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": cluster.namespace,
        "userInfo": {"username": "ana", "groups": ["ml"]},
        "object": pod("p"),
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    async def answers_and_leads():
        leads = await standby.is_leader()
        async with http.post(url, json=review, ssl=trusting) as reply:
            assert (await reply.json())["response"]["patchType"] == "JSONPatch"
        return leads

    async with aiohttp.ClientSession() as http, anyio.create_task_group() as tasks:
        assert not await answers_and_leads()
        tasks.start_soon(leader.terminate)
        await cluster.until(answers_and_leads)

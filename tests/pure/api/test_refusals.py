"""What is shown of a config or a request that is refused."""

import base64
import gzip

import aiohttp
import pytest
from aiohttp import web

from reconciler.model.config.configmaps import read_config, read_data
from reconciler.sandbox.process import LOOPBACK, free_port
from reconciler.state.replica import ConfigVerdict
from reconciler.web.server import listening

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        queues:
          - name: a
            resources: {max: {vcore: 1}}
          - name: b
            submitacl: "*"
          - name: c
            resources: {max: {vcore: 2}}
"""


@pytest.mark.parametrize(
    ("right", "wrong", "line", "words"),
    [
        ("name: a", 'name: "a', 6, "not closed until line 9"),
        ("name: a", "name: 'a", 6, "quote that opens here is never closed"),
        ("1}}", "1}", 7, "{ that opens here"),
        ("2}}", "2}", 11, "{ that opens here"),
        ("2}}\n", "2}", 11, "{"),
        ("submitacl:", "submitacl", 9, "colon"),
        (QUEUES, '{\n  "partitions": [\n  ]\n', 1, "{ that opens here"),
        (QUEUES, '{\n  "a": "b"\n  "c": "d"\n}', 3, "expected ','"),
    ],
)
def test_a_syntax_error_is_reported_where_it_begins(right, wrong, line, words):
    (error,) = read_data({"queues.yaml": QUEUES.replace(right, wrong)}).errors

    assert error.line == line
    assert words in error.message


async def test_a_refused_config_that_is_gzipped_is_shown_as_text(site, get):
    text = QUEUES.replace("max:", "mx:")
    packed = {"binaryData": {"queues.yaml.gz": base64.b64encode(gzip.compress(text.encode()))}}
    site.config_maps = {"yunikorn-configs": packed}
    site.replica.config = ConfigVerdict(read_config(None, packed).errors)

    refused = (await get("/reconciler/config"))["refused"]

    assert refused["data"] == {"yunikorn-configs": {"queues.yaml": text}}


@pytest.mark.parametrize(("length", "status"), [(9000, 404), (70_000, 400)])
async def test_a_long_token_is_read_and_an_endless_one_logs_nothing(caplog, length, status):
    port, headers = free_port(), {"X-Reconciler-Token": "x" * length}
    async with (
        listening(web.Application(), LOOPBACK, port),
        aiohttp.request("GET", f"http://{LOOPBACK}:{port}/", headers=headers) as reply,
    ):
        assert reply.status == status

    assert caplog.records == []

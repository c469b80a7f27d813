import json
import ssl

import aiohttp

from reconciler.sandbox.process import LOOPBACK


async def test_a_watch_from_no_version_begins_with_what_exists(plane):
    """spark-submit watches its driver so."""
    async with (
        aiohttp.ClientSession() as session,
        session.get(
            f"https://{LOOPBACK}:{plane.port}/api/v1/namespaces",
            params={"watch": "true", "fieldSelector": "metadata.name=default"},
            headers={"Authorization": f"Bearer {plane.admin_token}"},
            ssl=ssl.create_default_context(cafile=plane.ca_file),
        ) as watch,
    ):
        event = json.loads(await watch.content.readline())

    assert event["type"] == "ADDED", event

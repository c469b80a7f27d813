"""The calendar in the command line and the metrics."""

import json

from tests.pure.reservations.helpers import HOUR, limited
from tests.support.calendars import calendar, window
from tests.support.manifests import GPU, pod
from tests.support.queues import queue, queues_yaml


async def test_each_window_is_listed_once_with_the_jobs_in_its_way(world, run, client):
    world.add_nodes(2, gpus=8)
    world.add(pod("short", gpus=8, **limited(60)), pod("long", gpus=8, **limited(5 * HOUR)))
    world.settle()
    booking = {"queues": ["nlp"], "resources": {GPU: 8}, "every": 48 * HOUR}
    windows = (
        window("firmware", world.now + HOUR, HOUR, evict=True),
        window("paper", world.now + 3 * HOUR, HOUR, **booking),
    )
    world.configure(queues_yaml(queue("default"), queue("nlp")), **calendar(*windows))
    world.settle()

    header, *rows = (line.split() for line in (await run("calendar")).out.splitlines())
    shown = [dict(zip(header, row, strict=True)) for row in rows]
    assert [(e["NAME"], e["FOR"], e["NODES"], e["AMOUNT"], e["IN-THE-WAY"]) for e in shown] == [
        ("firmware", "maintenance", "2", "all", "default/long"),
        ("paper", "root.nlp", "1", "gpu=8", "-"),
    ]
    paper = json.loads((await run("calendar", "-o", "json")).out)["items"][1]
    assert paper["nodes"] == [world.node_of("short")]
    metrics = await (await client.get("/metrics")).text()
    assert 'reconciler_window_jobs_in_the_way{window="firmware"} 1.0' in metrics

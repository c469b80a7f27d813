"""The daemon warns of a limit on what no node has."""

import pytest

from tests.support.manifests import GPU
from tests.support.queues import queue, queues_yaml

MODEL = "nvidia.com/gpu.product"


@pytest.fixture
def warnings(world):
    notes = []
    world.event_written.subscribe(lambda e: e.reason == "ConfigWarning" and notes.append(e.note))
    world.add_nodes(1, gpus=8, labels={MODEL: "NVIDIA-H100-80GB-HBM3"})
    world.add_nodes(1, gpus=8, labels={MODEL: "NVIDIA-A100-SXM4-80GB"})
    return notes


@pytest.mark.parametrize(
    ("fields", "nearest"),
    [
        ({"max": {"nvidia.com/gpus": 1}}, GPU),
        ({"guaranteed": {f"{GPU}@H100": 1}}, f"{GPU}@NVIDIA-H100-80GB-HBM3"),
        (
            {"limits": [{"users": ["ana"], "maxresources": {f"{GPU}@NVIDIA-A100-SMX4-80GB": 1}}]},
            f"{GPU}@NVIDIA-A100-SXM4-80GB",
        ),
    ],
)
def test_it_gives_the_nearest_name_once(world, warnings, fields, nearest):
    world.configure(queues_yaml(queue("a", **fields)))
    world.advance(20)
    world.add_nodes(1)
    world.advance(20)
    (note,) = warnings
    assert note.startswith("root.a: 'nvidia.com/gpu")
    assert note.endswith(f"the nearest is {nearest}")


def test_it_follows_the_nodes(world, warnings):
    world.configure(queues_yaml(queue("a", max={"vcore": 1, f"{GPU}@NVIDIA-H100-80GB-HBM3": 1})))
    world.advance(20)
    assert warnings == []
    world.delete(world.node("node-0"))
    world.advance(20)
    assert len(warnings) == 1

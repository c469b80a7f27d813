"""What the commands print, for a scheduler on virtual time."""

import csv

import pytest

from tests.support.manifests import GPU, gang_job, job, pod
from tests.support.operator_pods import made_by
from tests.support.queues import queue, queues_yaml, submitted_by

MODEL = "nvidia.com/gpu.product"
SINCE = "--since", "2000-01-01"


def cells(ran, *columns):
    return [[row[name] for name in columns] for row in ran.rows]


@pytest.fixture
def two_teams(world):
    """For two hours, ana has used 8 H100 in root.ml, and bo 2 A100 in root.web."""
    ml = queue("ml", max={f"{GPU}@H100": 8}, properties={"fairshare.half-life": "24h"})
    web = queue("web", properties={"fairshare.weight": "3"})
    world.configure(queues_yaml(ml, web, root={"properties": {"fairshare.half-life": "24h"}}))
    world.add_nodes(1, gpus=8, labels={MODEL: "H100"})
    world.add_nodes(1, gpus=2, labels={MODEL: "A100"})
    world.add(
        pod("a", gpus=8, memory="4Gi", queue="root.ml", annotations=submitted_by("ana")),
        pod("b", gpus=2, cpu="500m", queue="root.web", annotations=submitted_by("bo")),
    )
    world.advance(7200)


async def test_usage_is_added_up_in_hours(two_teams, run):
    columns = "GPU-HOURS", "CPU-HOURS", "MEMORY-GIB-HOURS"
    assert cells(await run("usage", *SINCE), "QUEUE", *columns) == [
        ["root.ml", "16.0", "2.0", "8.0"],
        ["root.web", "4.0", "1.0", "0.0"],
    ]
    by_both = await run("usage", *SINCE, "--by", "user", "--by", "model", "--queue", "web")
    assert cells(by_both, "USER", "MODEL", *columns[:2]) == [
        ["bo", "A100", "4.0", "0.0"],
        ["bo", "-", "0.0", "1.0"],
    ]
    [item] = (await run("usage", *SINCE, "--user", "ana", "-o", "json")).json["items"]
    assert item == {"queue": "root.ml", "hours": {GPU: 16, "cpu": 2, "memory": 8}}
    assert "No usage found" in (await run("usage", "--since", "2999-01-01")).err
    assert (await run("usage", "--since", "lately")).code == 2


async def test_names_stay_text_in_a_spreadsheet(site, world, run):
    changed = ["=1+1", "@sum", "-x", "+x", "007", "1e5", "true", "sept2"]
    kept = ["ana", "marta", 'a,"b"', "zoë"]
    world.add_nodes(1, cpu=16)
    for index, user in enumerate(changed + kept):
        world.add(pod(f"p{index}", annotations=submitted_by(user)))
    world.advance(3600)

    ran = await run("usage", *SINCE, "--by", "user", "-o", "csv")

    rows = list(csv.DictReader(ran.out.splitlines()))
    assert {row["user"] for row in rows} == {*kept, *(f"'{each}" for each in changed)}
    assert {row["cpu-hours"] for row in rows} == {"1.0"}


async def test_queues_are_listed_by_model_with_their_fair_share(two_teams, run):
    columns = "NAME", "MODEL", "USED", "MAX", "SHARE", "TARGET"
    assert cells(await run("queues", "--users"), *columns)[3:] == [
        ["root.ml", "(all)", "gpu=8", "-", "80%", "25%"],
        ["root.ml", "H100", "gpu=8", "gpu=8", "-", "-"],
        ["root.ml/ana", "-", "-", "-", "100%", "100%"],
        ["root.web", "(all)", "gpu=2", "-", "20%", "75%"],
        ["root.web", "A100", "gpu=2", "-", "-", "-"],
    ]


async def test_nodes_has_a_row_across_the_racks(world, run):
    for rack in "aab":
        world.add_nodes(1, gpus=8, labels={"rack": rack})
    world.settle()

    assert cells(await run("nodes"), "rack", "LARGEST-GANG", "IN-ONE-RACK") == [
        ["a", "2x8", "2x8"],
        ["b", "1x8", "1x8"],
        ["(all)", "3x8", "2x8"],
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["hold", "twin", "typo"], "Name one of job/twin, pod/twin"),
        (["hold", "job/twin", "typo"], "no job typo waits in namespace default"),
        (["top", "done"], "pod/done runs, and none of its pods waits"),
        (["hold", "app/begun"], "job/begun has started"),
        (["release", "pod/twin"], "needs a kubeconfig"),
    ],
)
async def test_a_job_that_cannot_be_steered_is_named_with_the_cause(
    world, run, arguments, complaint
):
    world.add_nodes(1, cpu=2)
    world.add(pod("done"), gang_job("begun", 1), job("twin", 1, cpu=9), pod("twin", cpu=9))
    world.advance(5)
    world.add(*made_by(world, "begun", "extra"))
    world.advance(5)

    ran = await run(*arguments)

    assert (ran.code, ran.out) == (1, "")
    assert complaint in ran.err

"""`kill -9` of the leader at one write of a gang's life, with a rival waiting for the room.

Before a write, the API server never sees it, and the successor starts cold. After one, it lands
with no reply, and the successor is a warm standby. Events and Lease renewals are no crash points.
Their number varies a little, because some conditions are written only if a wait lasts.
"""

import itertools

import anyio
import pytest

from tests.support import lives
from tests.support import operator_crds as crds
from tests.support.leases import free_lease
from tests.support.lives import Life

# Every run of a story has at least so many writes.
FEWEST_WRITES = {
    "swap": 10,
    "holds": 4,
    "volumes": 6,
    "timeout": 5,
    "clean_up": 7,
    "preemption": 8,
    "devices": 10,
    "rollback": 7,
    "requeue": 11,
    "time_limit": 3,
    "suspension": 9,
    "move": 7,
}
TRIES = 3  # a life that is spared some conditions may end before a write that others reach
NOT_THE_GANGS = "leases|events|selfsubjectaccessreviews|configmaps"
NOT_THE_JOBS = "leases|events|selfsubjectaccessreviews|configmaps(?!/yunikorn-jobs$)"
JOB_STORIES = (*lives.JOB_STORIES, "suspension")


class Crashes:
    """A crash before a write is followed by a cold start, and one after it by a warm standby."""

    def __init__(self, cluster, proxy, story):
        self.cluster, self.proxy, self.story = cluster, proxy, story
        self.leader, self._numbers = None, itertools.count()

    async def start_replica(self):
        return await self.cluster.start_scheduler(port=self.proxy.port, **lives.SETTINGS)

    async def live_through(self, when, nth):
        """Returns the write that the leader died at, or None if the life has fewer."""
        life = Life(self.cluster, f"{when}-{nth}-{next(self._numbers)}")
        await life.set_scene(self.story)
        ignored = NOT_THE_JOBS if self.story in JOB_STORIES else NOT_THE_GANGS
        standby = await self.start_replica() if when == "after" else None
        # No later write may slip past the one at which the leader dies.
        point = self.proxy.on_write(nth, ignoring=ignored)
        point.hold() if when == "before" else point.hold_reply()
        rest = self.proxy.on_write(nth, times=None, ignoring=ignored).hold()
        waiting = anyio.CancelScope()

        async def crash():
            with waiting:
                await point.reached(timeout=lives.PATIENCE)
            if point.hits:
                self.leader.kill()
            point.discard()
            rest.discard()
            if point.hits:
                await self.hand_over(life, standby)
            elif standby:
                standby.kill()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(crash)
            await getattr(life, self.story)()
            waiting.cancel()
        await life.check()
        assert not self.cluster.violations()
        return point.hits[0] if point.hits else None

    async def hand_over(self, life, standby):
        await life.add_rival()
        await free_lease(self.cluster)
        self.leader = standby or await self.start_replica()
        await self.leader.until_leader()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("story", lives.stories(has_devices=True))
async def test_a_gang_comes_to_the_same_end_wherever_the_leader_dies(
    cluster, proxy, story, chance, request
):
    if story not in lives.stories(cluster.plane.has_devices):
        pytest.skip("this Kubernetes does not serve resource.k8s.io/v1")
    await crash_at_each_point(cluster, proxy, story, chance, request)


@pytest.fixture
async def pytorch_jobs(plane):
    async with crds.installer(plane) as install:
        await install(*(each for each in crds.ALL if each["spec"]["names"]["kind"] == "PyTorchJob"))
        yield


@pytest.mark.timeout(1800)
@pytest.mark.usefixtures("pytorch_jobs")
@pytest.mark.parametrize("story", JOB_STORIES)
async def test_a_job_comes_to_the_same_end_wherever_the_leader_dies(
    cluster, proxy, story, chance, request
):
    await crash_at_each_point(cluster, proxy, story, chance, request)


async def crash_at_each_point(cluster, proxy, story, chance, request):
    await lives.prepare(cluster)
    crashes = Crashes(cluster, proxy, story)
    crashes.leader = await crashes.start_replica()
    every = request.config.getoption("every_crash_point")

    for when in ("before", "after"):
        for nth in itertools.count(1) if every else [chance.randint(1, FEWEST_WRITES[story])]:
            print(f"{story}: {when} write {nth}", end=" ")
            for _ in range(TRIES):
                if write := await crashes.live_through(when, nth):
                    break
            print(f"{write.method} {write.path}" if write else "is past the end")
            if write is None:
                assert nth > FEWEST_WRITES[story]
                break

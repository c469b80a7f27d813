import time
from contextlib import asynccontextmanager

import anyio
import pytest

from reconciler.clock import elapsed, micro_time
from reconciler.kube import lease as lease_module
from reconciler.kube.kinds import LEASES
from reconciler.kube.lease import Elector
from reconciler.sandbox.process import Process
from tests.cluster.kube.helpers import running, until


class Candidate:
    def __init__(self, api, namespace, identity, seconds):
        self.elector = Elector(api, namespace, "leader", identity, seconds)
        self.leading = False
        self.terms = 0
        self.may_end = anyio.Event()
        self.may_end.set()

    async def lead(self):
        self.leading = True
        self.terms += 1
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.move_on_after(30, shield=True):
                await self.may_end.wait()
            self.leading = False


@asynccontextmanager
async def campaigning(api, namespace, identity, seconds=3):
    candidate = Candidate(api, namespace, identity, seconds)
    async with running(candidate.elector.run, candidate.lead) as scope:
        candidate.stop = scope.cancel
        yield candidate


@asynccontextmanager
async def leading(api, namespace, identity, seconds=3):
    async with campaigning(api, namespace, identity, seconds) as candidate:
        await until(lambda: candidate.leading)
        yield candidate


async def record(admin, namespace):
    return (await admin.get(LEASES.path(namespace, "leader")))["spec"]


async def test_a_released_lease_is_taken_without_waiting_for_a_poll(api, admin, namespace):
    # With an hour's Lease the next poll is minutes away, so only the watch can explain this.
    async with (
        leading(api, namespace, "a", 3600) as a,
        campaigning(admin, namespace, "b", 3600) as b,
    ):
        await until(lambda: b.elector.holder == "a")
        assert (a.elector.may_write(), b.elector.may_write()) == (True, False)
        before = await record(admin, namespace)
        a.stop()
        await until(lambda: b.leading)
        assert (a.elector.may_write(), b.elector.may_write()) == (False, True)
        after = await record(admin, namespace)

    assert (before["leaseTransitions"], after["leaseTransitions"]) == (0, 1)
    assert (after["holderIdentity"], after["leaseDurationSeconds"]) == ("b", 3600)
    assert after["acquireTime"] == after["renewTime"] > before["renewTime"]
    released = await record(admin, namespace)
    assert (released["holderIdentity"], released["leaseDurationSeconds"]) == ("", 1)


async def test_of_candidates_that_start_together_one_leads(admin, namespace):
    async with (
        campaigning(admin, namespace, "a", 3600) as a,
        campaigning(admin, namespace, "b", 3600) as b,
        campaigning(admin, namespace, "c", 3600) as c,
    ):
        await until(lambda: all(each.elector.holder for each in (a, b, c)))
        await until(lambda: a.leading or b.leading or c.leading)
        assert a.terms + b.terms + c.terms == 1


async def test_the_lease_is_renewed_until_the_leader_has_settled(api, admin, proxy, namespace):
    async with leading(api, namespace, "a") as a:
        a.may_end = anyio.Event()
        a.stop()
        await proxy.on("PUT", body='"holderIdentity":"a"', times=2).reached(2)
        assert a.elector.may_write()
        a.may_end.set()
    assert not a.elector.may_write()
    assert (await record(admin, namespace))["holderIdentity"] == ""


async def test_a_leader_that_is_cut_off_stops_before_another_starts(api, admin, proxy, namespace):
    async with leading(api, namespace, "a") as a, campaigning(admin, namespace, "b") as b:
        with proxy.on(".*", times=None).hold():
            await until(lambda: not a.leading)
            assert not a.elector.may_write()
            assert b.terms == 0
            await until(lambda: b.leading)
        await until(lambda: a.elector.holder == "b")
        assert (a.terms, b.terms) == (1, 1)

        b.stop()
        await until(lambda: a.terms == 2)


@pytest.mark.parametrize("fault", ["drop_reply", "hold_reply", "drop_request"])
async def test_a_term_survives_a_lost_renewal(api, proxy, namespace, fault):
    async with leading(api, namespace, "a") as a:
        await getattr(proxy.on("PUT"), fault)().reached()
        await proxy.on("PUT", times=2).reached(2)
        assert (a.leading, a.terms, a.elector.may_write()) == (True, 1, True)


async def test_a_claim_whose_reply_is_lost_still_wins(api, admin, proxy, namespace):
    proxy.on("POST").drop_reply()
    async with leading(api, namespace, "a"):
        assert (await record(admin, namespace))["leaseTransitions"] == 0


async def test_a_claim_that_is_cancelled_on_its_way_is_released(api, admin, proxy, namespace):
    claim = proxy.on("POST").hold_reply()
    async with campaigning(api, namespace, "a", 3600):
        await claim.reached()
    assert (await record(admin, namespace))["holderIdentity"] == ""


async def test_a_suspend_ends_the_term_before_any_timer_fires(api, namespace, monkeypatch):
    async with leading(api, namespace, "a") as a:
        # The event loop's clock misses a suspend, and only the elector's own sees it.
        monkeypatch.setattr(lease_module, "elapsed", lambda: elapsed() + 2)
        assert not a.elector.may_write()
        await until(lambda: a.terms == 2)


async def test_anothers_lease_runs_for_its_own_duration_on_our_clock(admin, namespace):
    spec = {
        "holderIdentity": "other",
        "leaseDurationSeconds": 1,
        "renewTime": micro_time(0),
        "leaseTransitions": 7,
    }
    metadata = {"name": "leader", "labels": {"kept": "yes"}}
    await admin.create(LEASES.path(namespace), {"metadata": metadata, "spec": spec})
    began = time.monotonic()
    async with leading(admin, namespace, "a", 3600):
        assert time.monotonic() - began > 0.99
        lease = await admin.get(LEASES.path(namespace, "leader"))
    assert lease["spec"]["leaseTransitions"] == 8
    assert lease["metadata"]["labels"] == {"kept": "yes"}


async def test_a_leader_steps_down_when_the_lease_is_given_to_another(admin, namespace):
    async with leading(admin, namespace, "a", 3600) as a:
        await admin.patch(LEASES.path(namespace, "leader"), {"spec": {"holderIdentity": "other"}})
        await until(lambda: not a.leading)
        assert (a.elector.holder, a.elector.may_write()) == ("other", False)
    assert (await record(admin, namespace))["holderIdentity"] == "other"


async def test_a_deleted_lease_goes_back_to_its_holder(api, admin, proxy, namespace):
    async with (
        leading(api, namespace, "a", 3600) as a,
        campaigning(admin, namespace, "b", 3600) as b,
    ):
        await until(lambda: b.elector.holder == "a")
        proxy.on("PUT").delay(0.2)  # the standby hears of it well before the leader can act
        created = proxy.on("POST")
        await admin.delete(LEASES.path(namespace, "leader"))
        assert (await created.reached()).status == 201
        assert (a.leading, a.terms, b.terms) == (True, 1, 0)


async def test_a_leader_that_fails_releases_the_lease(admin, namespace):
    async def lead():
        raise RuntimeError("a bug")

    with pytest.RaisesGroup(RuntimeError, flatten_subgroups=True):
        await Elector(admin, namespace, "leader", "a", 3600).run(lead)
    assert (await record(admin, namespace))["holderIdentity"] == ""


async def test_the_lease_passes_to_client_go_and_back(plane, admin, proxy, namespace, tmp_path):
    command = [
        plane.binaries / "kube-controller-manager",
        f"--kubeconfig={plane.write_kubeconfig(tmp_path / 'go', port=proxy.port)}",
        "--secure-port=0",
        "--controllers=ttl-after-finished-controller",
        f"--leader-elect-resource-namespace={namespace}",
        "--leader-elect-resource-name=leader",
        "--leader-elect-lease-duration=2s",
        "--leader-elect-renew-deadline=1900ms",
        "--leader-elect-retry-period=100ms",
    ]
    async with leading(admin, namespace, "a") as a:
        polls = proxy.on("GET", "/leases/leader$", times=3)
        client_go = Process("client-go", command, tmp_path / "client-go.log")
        try:
            await polls.reached(3)
            assert proxy.seen("PUT") == []
            takeover = proxy.on("PUT", "/leases/leader$")
            a.stop()
            assert (await takeover.reached()).status == 200
            holder = (await record(admin, namespace))["holderIdentity"]
            async with campaigning(admin, namespace, "b") as b:
                await until(lambda: b.elector.holder == holder)
                assert b.terms == 0
                client_go.kill()
                await until(lambda: b.leading)
                assert (await record(admin, namespace))["leaseTransitions"] == 2
        finally:
            client_go.kill()

"""Leader election on a Lease, in client-go's record format and by its rules.

- A candidate takes a Lease that has no holder, or that it has seen unchanged for the Lease's
  whole duration. Clocks of different machines are never compared.
- A leader may write for two thirds of that duration, counted from before it sent its last
  confirmed renewal. The other third is for writes in flight to land.
- A term that has ended never resumes: a late renewal does not revive it.
- The watch only wakes us. Decisions rest on reads, and on writes that carry the version read.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import anyio
import structlog

from reconciler.clock import elapsed, micro_time
from reconciler.kube.api import Api, Json
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import LEASES
from reconciler.kube.watch import Reflector

log = structlog.get_logger()


class Elector:
    """Needs an identity that no other process has, and a client that `may_write` does not fence."""

    def __init__(
        self, api: Api, namespace: str, name: str, identity: str, lease_seconds: float
    ) -> None:
        self.holder: str | None = None  # as last seen
        self._api = api
        self._namespace = namespace
        self._name = name
        self._path = LEASES.path(namespace, name)
        self._identity = identity
        self._duration = math.ceil(lease_seconds)
        # For a Lease of 15 s these are client-go's 10, 5 and 2 s.
        self._renew_deadline = lease_seconds * 2 / 3
        self._attempt_seconds = lease_seconds / 3
        self._retry_period = lease_seconds * 2 / 15
        self._lease: Json | None = None  # as last seen; None if there was none
        self._free_at = -math.inf
        self._write_until = -math.inf
        self._has_claimed = False
        self._changes = _Changes(identity)
        self._log = log.bind(lease=f"{namespace}/{name}", identity=identity)

    def may_write(self) -> bool:
        return elapsed() < self._write_until

    async def find_holder(self) -> None:
        """Learn who leads, without campaigning. The campaign reports a Lease it cannot read."""
        with anyio.move_on_after(self._attempt_seconds), suppress(ApiError):
            await self._read()

    async def run(self, lead: Callable[[], Awaitable[None]]) -> NoReturn:
        """Campaign for ever, and run `lead` in each term, cancelling it when the term ends.

        When this is cancelled, the Lease is renewed until `lead` has ended, and then released.
        """
        reflector = Reflector(
            self._api,
            LEASES,
            self._changes,
            namespace=self._namespace,
            field_selector=f"metadata.name={self._name}",
        )
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(reflector.run)
                while True:
                    await self._campaign()
                    await self._serve_term(lead)
        finally:
            self._write_until = -math.inf
            if self._has_claimed:
                await self._release()
        raise AssertionError("only an exception ends the campaign")

    async def _campaign(self) -> None:
        while True:
            pause = self._retry_period
            try:
                with anyio.fail_after(self._attempt_seconds):
                    await self._read()
                    if self.holder == self._identity or elapsed() >= self._free_at:
                        self._write_until = await self._claim()
                if self.may_write():
                    return
                pause = min(pause, self._free_at - elapsed())
            except (ApiError, TimeoutError) as error:
                if not _is_conflict(error):
                    self._log.warning("cannot campaign for the lease", error=_describe(error))
            await self._changes.wait(pause)

    async def _serve_term(self, lead: Callable[[], Awaitable[None]]) -> None:
        renewals = anyio.CancelScope(shield=True)  # they go on while `lead` winds down

        async def renew(term: anyio.CancelScope) -> None:
            with renewals:
                await self._renew_until_lost()
                self._write_until = -math.inf
                self._log.warning("lost the lease", holder=self.holder)
                term.cancel()

        self._log.info("acquired the lease")
        async with anyio.create_task_group() as term:
            term.start_soon(renew, term.cancel_scope)
            try:
                await lead()
                await anyio.sleep_forever()
            finally:
                renewals.cancel()

    async def _renew_until_lost(self) -> None:
        confirmed = True  # whether `_lease` is known to be our own last write
        while True:
            pause = self._retry_period if confirmed else self._retry_period / 4
            await self._changes.wait(min(pause, self._write_until - elapsed()))
            if not self.may_write():
                return
            try:
                with anyio.fail_after(min(self._attempt_seconds, self._write_until - elapsed())):
                    if confirmed:
                        try:
                            write_until = await self._claim()
                        except Refused as refusal:
                            if refusal.code not in (404, 409):
                                raise
                            confirmed = False
                    if not confirmed:
                        # The newer record may be our own renewal, whose reply was lost.
                        await self._read()
                        if self._lease is not None and self.holder != self._identity:
                            return
                        write_until = await self._claim()
            except (ApiError, TimeoutError) as error:
                self._log.warning("cannot renew the lease", error=_describe(error))
                confirmed = False
                continue
            if not self.may_write():
                return
            self._write_until, confirmed = write_until, True

    async def _read(self) -> None:
        try:
            self._see(await self._api.get(self._path))
        except Refused as refusal:
            if refusal.code != 404:
                raise
            # Its holder may not know yet, so `_free_at` is counted again from now.
            if self._lease is not None and self.holder:
                self._free_at = elapsed() + self._seconds_held(self._lease)
            self._lease = None

    def _see(self, lease: Json) -> None:
        if self._lease is None or lease["spec"] != self._lease["spec"]:
            self.holder = lease["spec"].get("holderIdentity") or None
            self._free_at = elapsed() + self._seconds_held(lease) if self.holder else -math.inf
        self._lease = lease

    def _seconds_held(self, lease: Json) -> int:
        return int(lease["spec"].get("leaseDurationSeconds") or self._duration)

    async def _claim(self) -> float:
        """Write ourselves in as the holder. Returns the time until which that lets us write."""
        write_until = elapsed() + self._renew_deadline
        now = micro_time(time.time())
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": now,
        }
        self._has_claimed = True
        if self._lease is None:
            spec |= {"acquireTime": now, "leaseTransitions": 0}
            lease = {"metadata": {"name": self._name}, "spec": spec}
            self._see(await self._api.create(LEASES.path(self._namespace), lease))
        else:
            if self.holder != self._identity:
                transitions = self._lease["spec"].get("leaseTransitions", 0) + 1
                spec |= {"acquireTime": now, "leaseTransitions": transitions}
            await self._amend(self._lease, spec)
        return write_until

    async def _amend(self, lease: Json, spec: Json) -> None:
        self._see(await self._api.replace(self._path, {**lease, "spec": lease["spec"] | spec}))

    async def _release(self) -> None:
        """Read first: a claim of ours that was cancelled on its way may have landed."""
        with anyio.move_on_after(self._attempt_seconds, shield=True):
            while True:
                try:
                    await self._read()
                    if self._lease is not None and self.holder == self._identity:
                        released = {"holderIdentity": "", "leaseDurationSeconds": 1}
                        await self._amend(self._lease, released)
                        self._log.info("released the lease")
                    return
                except ApiError as error:
                    if not _is_conflict(error):
                        await anyio.sleep(self._retry_period / 4)
        self._log.warning("cannot release the lease, so it will run out")


class _Changes:
    """A sink that wakes the elector for each change to the Lease but its own renewals."""

    def __init__(self, identity: str) -> None:
        self._identity = identity
        self._changed = anyio.Event()

    def put(self, obj: Json) -> None:
        if obj["spec"].get("holderIdentity") != self._identity:
            self._changed.set()

    def drop(self, obj: Json) -> None:
        self._changed.set()

    async def keep_only(self, uids: set[str]) -> None:
        """A deletion that only a list shows is found by the next read."""

    async def wait(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            await self._changed.wait()
            self._changed = anyio.Event()


def _is_conflict(error: Exception) -> bool:
    return isinstance(error, Refused) and error.code == 409


def _describe(error: Exception) -> str:
    return str(error) or "no reply in time"

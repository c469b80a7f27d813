"""The daemon: start-up checks, the one task group that runs everything, and the way out."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial

import anyio
import structlog

from reconciler import garbage, permissions
from reconciler.clock import CLOCK
from reconciler.engine.engine import CacheFault, Engine
from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.api import Api
from reconciler.kube.connection import Connection, NoCredentials, connect
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.kinds import CONFIG_MAPS, NAMESPACES, NODES, PODS
from reconciler.kube.lease import Elector
from reconciler.logs import configure_logs
from reconciler.loops.access import AccessCheck
from reconciler.loops.autoscaler import AutoscalerSearch
from reconciler.loops.clock import check_clock, keep_checking_clock
from reconciler.loops.discovery import Discovery
from reconciler.loops.leading import Leader
from reconciler.loops.running import LoopDied, log_event_loop_error, named
from reconciler.loops.sending import Loop
from reconciler.loops.watches import reflectors_of
from reconciler.settings import BadSettings, Settings, misspelt_variables, read_settings
from reconciler.state.cache import Cache
from reconciler.state.journal import Journal
from reconciler.state.replica import Replica
from reconciler.web.access import REVIEW_NEEDS
from reconciler.web.address import new_identity
from reconciler.web.admission.server import serve_webhooks
from reconciler.web.app import web_app
from reconciler.web.metrics import Metrics
from reconciler.web.server import CannotListen, listening
from reconciler.web.site import Site

log = structlog.get_logger()

_FIRST_CONTACT_SECONDS = 10.0
_UNHEALTHY_SECONDS = 60.0  # how long a dead loop shows in the probes before we exit by ourselves


class CannotStart(Exception):
    """The daemon cannot start. The text says what was tried and what to do."""


def main() -> int:
    """Run the daemon, and return the exit code."""
    configure_logs("info")
    garbage.tune_collector()
    code = 1
    try:
        settings = read_settings()
        configure_logs(settings.log_level)
        for name, meant in misspelt_variables().items():
            log.warning("unknown environment variable", name=name, did_you_mean=meant)
        code = anyio.run(_run_until_signalled, settings, backend_options={"use_uvloop": True})
    except* (BadSettings, CannotStart, CannotListen, NoCredentials) as group:
        for error in _leaves(group):
            log.error("cannot start", cause=str(error))
    return code


async def _run_until_signalled(settings: Settings) -> int:
    asyncio.get_running_loop().set_exception_handler(log_event_loop_error)
    identity = new_identity(settings.bind_address, settings.http_port)
    replica = Replica(identity, CLOCK.now(), Cache(settings))
    site = Site(replica, Journal(replica, CLOCK.now), settings)
    metrics = Metrics(site)
    replica.observe = metrics.observe
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with AsyncExitStack() as stack:
            connection = await stack.enter_async_context(connect())
            reviews = await stack.enter_async_context(
                connection.client(connections=4, observe=metrics.count_request, timeout=5)
            )
            app, address = web_app(site, metrics, reviews), str(settings.bind_address)
            await stack.enter_async_context(listening(app, address, settings.http_port))
            tasks = await stack.enter_async_context(anyio.create_task_group())
            tasks.start_soon(_run_loops_or_fail, site, metrics, connection, tasks.cancel_scope)
            received = await anext(signals)
            log.info("stopping", signal=received.name)
            tasks.cancel_scope.cancel()
    return 0 if replica.dead_loop is None else 1


async def _run_loops_or_fail(
    site: Site, metrics: Metrics, connection: Connection, daemon: anyio.CancelScope
) -> None:
    """Run the loops. When one dies all stop, so the Lease passes to a replica that is whole."""
    replica, suspects = site.replica, set[str]()
    while replica.dead_loop is None:
        try:
            await _run_loops(site, metrics, connection, suspects)
        except* LoopDied as group:
            death = next(_leaves(group))
            fault = _innermost(death).__cause__
            fault = next(_leaves(fault)) if fault else None
            if isinstance(fault, CacheFault) and fault.uid not in suspects:
                log.critical(
                    "listing again, with this object set aside", object=str(fault), exc_info=fault
                )
                suspects.add(fault.uid)
                replica.tally["faults"] += 1
                replica.ready, replica.cache = False, Cache(site.settings)
                site.journal = Journal(replica, CLOCK.now)
            else:
                replica.dead_loop = str(_innermost(death))
                log.critical("loop died", loop=replica.dead_loop, exc_info=death)
    await anyio.sleep(_UNHEALTHY_SECONDS)
    daemon.cancel()


async def _run_loops(
    site: Site, metrics: Metrics, connection: Connection, suspects: set[str]
) -> None:
    replica, settings = site.replica, site.settings
    client = partial(connection.client, observe=metrics.count_request)
    access = AccessCheck(replica, _needs(settings))

    def observe_closely(verb: str, outcome: str) -> None:
        metrics.count_request(verb, outcome)
        if outcome == "refused":
            access.suspect()

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        reads = await enter(client(observe=observe_closely))
        await _check_access(reads, connection, settings)
        await check_clock(reads)
        lease = await enter(client(connections=2, observe=observe_closely))
        elector = Elector(
            lease,
            settings.namespace,
            settings.scheduler_name,
            replica.identity,
            settings.lease_seconds,
        )
        replica.lease_holder = lambda: elector.holder
        busy = 2 * settings.concurrent_writes
        writes = await enter(client(connections=busy, may_write=elector.may_write))
        status = await enter(client(connections=24, may_write=elector.may_write))
        engine = Engine(replica, settings.namespace, settings.config_prefix, suspects)
        reflectors, config, configured = reflectors_of(engine, reads), engine.config, anyio.Event()
        site.config_maps = config.config_maps
        config.applied.subscribe(configured.set)
        config.applied.subscribe(partial(_follow_log_level, site))

        loops = await enter(anyio.create_task_group())
        engine.forbidden.subscribe(access.suspect)
        loops.start_soon(named, "access check", access.run, reads)
        loops.start_soon(named, "clock check", keep_checking_clock, reads)
        discovery = Discovery(engine, reads)
        loops.start_soon(named, "discovery", discovery.run)
        search = AutoscalerSearch(engine, reads)
        loops.start_soon(named, "autoscaler search", search.run)
        for kind, reflector in reflectors.items():
            if kind is PODS:  # last, so that each pod is placed in its queue only once
                await reflectors[CONFIG_MAPS].synced.wait()
                loops.start_soon(named, config.name, Loop(engine, config, reads).run)
                await configured.wait()
                await reflectors[NAMESPACES].synced.wait()
                await reflectors[NODES].synced.wait()  # they say which resources exist
            loops.start_soon(named, f"{kind.plural} watch", reflector.run)
        if settings.webhook_cert_dir is not None:
            await loops.start(serve_webhooks, replica, settings, config.config_maps, reads)
        for reflector in reflectors.values():
            await reflector.synced.wait()
        await elector.find_holder()  # a ready replica gets requests that it must pass on
        replica.ready = True
        log.info("ready", nodes=replica.cache.nodes.count, pods=len(replica.cache.pods))
        leader = Leader(engine, settings, reflectors, writes, status, discovery)
        loops.start_soon(named, "timekeeping", metrics.keep_time)
        await discovery.first_lists()
        await search.first_look()
        loops.start_soon(named, "election", elector.run, leader.lead)


def _follow_log_level(site: Site) -> None:
    if "log_level" not in site.settings.model_fields_set:
        configure_logs(site.service.log_level or site.settings.log_level)


def _needs(settings: Settings) -> list[Permission]:
    return permissions.needs(settings.namespace) + (REVIEW_NEEDS if settings.require_token else [])


async def _check_access(api: Api, connection: Connection, settings: Settings) -> None:
    where = f"the API server at {connection.server} (credentials from {connection.source})"
    try:
        with anyio.fail_after(_FIRST_CONTACT_SECONDS):
            missing = await missing_permissions(api, _needs(settings))
            if not missing:
                by_name = {"fieldSelector": f"metadata.name={settings.namespace}"}
                found = await api.get(NAMESPACES.path(), by_name)
    except Refused as error:
        raise CannotStart(f"Refused by {where}: {error}. Renew the credentials.") from error
    except (ApiError, TimeoutError) as error:
        raise CannotStart(
            f"Cannot reach {where}: {str(error) or 'no answer'}. Check that `kubectl get nodes` "
            "works with the same KUBECONFIG, or try `reconciler demo`, which needs no cluster."
        ) from error
    if missing:
        raise CannotStart(
            f"Permissions are missing on {where}: {', '.join(map(str, missing))}. "
            "Grant them to this account with a ClusterRole and a Role."
        )
    if not found["items"]:
        raise CannotStart(
            f"Namespace {settings.namespace}, the home of the Lease and the config, does not exist "
            f"on {where}. Create it, or set RECONCILER_NAMESPACE."
        )


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _innermost(death: BaseException) -> BaseException:
    """Return the loop that died first, since the leader's loops run inside the election's."""
    causes = _leaves(death.__cause__) if death.__cause__ else ()
    inner = next((each for each in causes if isinstance(each, LoopDied)), None)
    return _innermost(inner) if inner else death

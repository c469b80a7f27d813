"""The config loop: every replica applies the ConfigMaps, and the leader says how that went.

The leader also keeps the last good pair in a ConfigMap of its own. Its binaryData key
`sources.json.gz` is a JSON object from each ConfigMap's name to that ConfigMap, cut down to its
data and resourceVersion.
"""

import base64
import gzip
import time
import zlib
from collections.abc import Hashable

import anyio
import anyio.to_thread
import orjson
import structlog

from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError, Refused
from reconciler.kube.events import EventWriter, Subject
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.watch import Mirror
from reconciler.logs import configure_logs
from reconciler.loops.running import serve
from reconciler.loops.watches import Feed
from reconciler.model import keys
from reconciler.model.config.configmaps import Config, ConfigReport, read_config
from reconciler.model.json import Json
from reconciler.settings import Settings
from reconciler.state.agenda import Agenda
from reconciler.state.replica import ConfigVerdict, Replica

log = structlog.get_logger()

Sources = dict[str, Json]
_STORED_KEY = "sources.json.gz"
_RETRY_SECONDS = 2.0
_CHANGED = "changed"


class ConfigKeeper:
    def __init__(self, replica: Replica, settings: Settings, api: Api) -> None:
        self.defaults_name = f"{settings.config_prefix}-defaults"
        self.overrides_name = f"{settings.config_prefix}-configs"
        self.store_name = f"{settings.scheduler_name}-last-good-config"
        self.config_maps: Sources = {}
        self.applied = anyio.Event()  # the ConfigMaps have been judged once
        self.mirror = Mirror(
            api, CONFIG_MAPS, Feed(replica, self._put, self._drop), namespace=settings.namespace
        )
        self._replica, self._settings = replica, settings
        self._good: Sources | None = None
        self._judged: Sources = {}
        self._to_reload: Agenda[str] = Agenda()
        self._to_publish: Agenda[str] = Agenda()
        self._told: Hashable = None

    async def reload(self) -> None:
        await self.mirror.synced.wait()
        self._to_reload.mark(_CHANGED)
        await serve(self._to_reload, self._reload, workers=1)

    async def publish(self, api: Api, events: EventWriter) -> None:
        async def handle(_: str) -> None:
            try:
                await self._store(api)
                await self._tell(events)
            except ApiError as error:
                log.warning("config outcome not written", error=str(error))
                self._to_publish.mark_at(_CHANGED, time.time() + _RETRY_SECONDS)

        self._to_publish.mark(_CHANGED)
        await serve(self._to_publish, handle, workers=1)

    def _put(self, obj: Json) -> None:
        name = obj["metadata"]["name"]
        if name in (self.defaults_name, self.overrides_name, self.store_name):
            self.config_maps[name] = obj
            self._to_reload.mark(_CHANGED)

    def _drop(self, namespace: str, name: str, uid: str) -> None:
        if self.config_maps.pop(name, None):
            self._to_reload.mark(_CHANGED)

    async def _reload(self, _: str) -> None:
        names = (self.defaults_name, self.overrides_name)
        present = {name: self.config_maps[name] for name in names if name in self.config_maps}
        known = [each for each in (self._good, self._stored()) if each is not None]
        good = max(known, key=_newest_version, default=None)
        vanished = tuple(name for name in good or () if name not in present)
        sources = {**(good or {}), **{name: _content(each) for name, each in present.items()}}
        report = await self._read(sources)
        config = report.config
        if config is not None:
            good = sources
        elif good is not None:
            config = (await self._read(good)).config
        self._good, self._judged = good, present
        self._apply(config, ConfigVerdict(report.errors, report.warnings, vanished))
        self._to_publish.mark(_CHANGED)
        self.applied.set()

    async def _read(self, sources: Sources) -> ConfigReport:
        # A file of thousands of queues takes a second, which probes and renewals cannot spare.
        pair = sources.get(self.defaults_name), sources.get(self.overrides_name)
        return await anyio.to_thread.run_sync(read_config, *pair, abandon_on_cancel=True)

    def _apply(self, config: Config | None, verdict: ConfigVerdict) -> None:
        replica, settings = self._replica, self._settings
        in_force = replica.cache.config
        if config is not None and (in_force is None or in_force.checksum != config.checksum):
            replica.cache.configure(config)
            if "log_level" not in settings.model_fields_set:
                configure_logs(config.service.log_level or settings.log_level)
            log.info(
                "config applied", checksum=config.checksum, queues=len(config.partition.queues)
            )
        if verdict != replica.config:
            replica.config = verdict
            for finding in verdict.warnings:
                log.warning("config warning", finding=str(finding))
            if not verdict.valid:
                log.error("config not applied", cause=self._complaint())

    def _complaint(self) -> str:
        verdict, in_force = self._replica.config, self._replica.cache.config
        causes = [f"ConfigMap {name} is gone" for name in verdict.vanished]
        consequence = (
            f"The last good config ({in_force.checksum[:12]}) stays in force"
            if in_force
            else "There is no earlier good config, so nothing is scheduled"
        )
        return f"{consequence}: {'; '.join([*causes, *map(str, verdict.errors)])}"

    def _stored(self) -> Sources | None:
        store = self.config_maps.get(self.store_name)
        if store is None:
            return None
        try:
            packed = base64.b64decode(store["binaryData"][_STORED_KEY])
            sources: Sources = orjson.loads(gzip.decompress(packed))
            _newest_version(sources)
        except (KeyError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error):
            log.error("the stored last good config is unreadable", config_map=self.store_name)
            return None
        return sources

    async def _store(self, api: Api) -> None:
        if self._good is None or self._good == self._stored():
            return
        packed = gzip.compress(orjson.dumps(self._good), mtime=0)
        meta: Json = {
            "name": self.store_name,
            "labels": {keys.INSTANCE: self._settings.scheduler_name},
        }
        body = {"metadata": meta, "binaryData": {_STORED_KEY: base64.b64encode(packed).decode()}}
        namespace = self._settings.namespace
        try:
            if (store := self.config_maps.get(self.store_name)) is None:
                await api.create(CONFIG_MAPS.path(namespace), body)
            else:
                meta["resourceVersion"] = store["metadata"]["resourceVersion"]
                await api.replace(CONFIG_MAPS.path(namespace, self.store_name), body)
        except Refused as refusal:
            if refusal.code != 409:  # else the watch is about to show a newer one
                raise

    async def _tell(self, events: EventWriter) -> None:
        verdict, in_force, judged = self._replica.config, self._replica.cache.config, self._judged
        about = max(judged.values(), key=_version, default=self.config_maps.get(self.store_name))
        news = (verdict, in_force and in_force.checksum, _newest_version(judged))
        if about is None or news == self._told or (verdict.valid and not judged):
            return
        notes = [("ConfigWarning", str(each), True) for each in verdict.warnings[:10]]
        if verdict.valid and in_force:
            queues = len(in_force.partition.queues)
            note = f"In force, with {queues} queue(s) (checksum {in_force.checksum[:12]})"
            notes.append(("ConfigApplied", note, False))
        else:
            notes.append(
                ("ConfigRefused" if verdict.errors else "ConfigGone", self._complaint(), True)
            )
        meta = about["metadata"]
        subject = Subject("v1", "ConfigMap", meta["namespace"], meta["name"], meta["uid"])
        for reason, note, warning in notes:
            await events.write(
                subject, warning=warning, reason=reason, action="Reload", note=note, at=time.time()
            )
        self._told = news


def _content(config_map: Json) -> Json:
    data: Json = {key: config_map[key] for key in ("data", "binaryData") if key in config_map}
    meta = {key: config_map["metadata"][key] for key in ("name", "resourceVersion")}
    return {"metadata": meta, **data}


def _version(config_map: Json) -> int:
    return int(config_map["metadata"]["resourceVersion"])


def _newest_version(sources: Sources) -> int:
    return max(map(_version, sources.values()), default=0)

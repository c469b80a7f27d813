"""The watches that pass the cluster's objects to the engine."""

from dataclasses import dataclass

from reconciler.clock import CLOCK
from reconciler.engine.engine import Engine
from reconciler.engine.informers import OPTIONAL_KINDS, identity_of
from reconciler.engine.kind_groups import AUTOSCALER_KINDS
from reconciler.kube.api import Api
from reconciler.kube.kinds import CONFIG_MAPS, Kind
from reconciler.kube.watch import Reflector, in_slices
from reconciler.model.json import Json


@dataclass(frozen=True, slots=True)
class EngineSink:
    engine: Engine
    kind: Kind
    api_version: str | None = None  # for objects that have to say, which listed ones do not

    def put(self, obj: Json) -> None:
        if self.api_version:
            obj["apiVersion"] = self.api_version
        self.engine.put(self.kind, obj, CLOCK.now())

    def drop(self, obj: Json) -> None:
        self.engine.drop(self.kind, identity_of(obj), obj["metadata"]["uid"], CLOCK.now())

    async def keep_only(self, uids: set[str]) -> None:
        known = self.engine.informers[self.kind].uids

        def check(identity: str) -> None:
            if known[identity] not in uids:
                self.engine.drop(self.kind, identity, known[identity], CLOCK.now())

        await in_slices(check, list(known))


def reflectors_of(engine: Engine, api: Api) -> dict[Kind, Reflector]:
    home = {CONFIG_MAPS: engine.config.namespace}
    return {
        kind: Reflector(api, kind, EngineSink(engine, kind), namespace=home.get(kind))
        for kind in engine.informers
        if kind not in (*OPTIONAL_KINDS, *AUTOSCALER_KINDS)
    }
